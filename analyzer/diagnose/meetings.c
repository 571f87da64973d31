/* Turns each member's open waits into meetings. */
#include "diagnose/wait_graph.h"

static struct node *meeting_for(struct wait_graph *graph, GPtrArray *of_comm, struct meeting wanted)
{
    /* A send or a receive has one waiter, so only the others are worth looking for. */
    if (wanted.kind < NW_LANE_SEND)
        EACH (struct node, node, of_comm)
            if (node->meeting->kind == wanted.kind && node->meeting->need == wanted.need)
                return node;
    struct node *node = graph_add_node(graph, NODE_MEETING);
    node->meeting = g_new(struct meeting, 1);
    *node->meeting = wanted;
    node->meeting->waiters = g_ptr_array_new();
    if (wanted.kind < NW_LANE_SEND)
        g_ptr_array_add(of_comm, node);
    return node;
}

static void join(struct wait_graph *graph, GPtrArray *of_comm, struct member *member,
                 struct meeting wanted)
{
    struct node *node = meeting_for(graph, of_comm, wanted);
    struct meeting *meeting = node->meeting;
    meeting->stall = worst_stall(meeting->stall, wanted.stall);
    meeting->reached_by_a_stream |= wanted.reached_by_a_stream;
    meeting->sketchy |= wanted.sketchy;
    if (!meeting->args.call || wanted.first < meeting->first) {
        meeting->first = wanted.first;
        meeting->args = wanted.args;
    }
    g_ptr_array_add(meeting->waiters, member);
    g_ptr_array_add(graph->meetings_of_rank[member->rank->index], node);
}

static bool stands(const struct wait_graph *graph, const struct member *member, struct stall stall)
{
    return stall.gravity >= STANDING &&
           (stall.since <= graph->timeline.first_departure || !member->process->clock_aligned);
}

static void join_for_lane(struct wait_graph *graph, GPtrArray *of_comm, struct member *member,
                          const struct lane *lane)
{
    bool running = MIN(lane->started, lane->enqueued) > lane->completed;
    bool in_call = lane->enqueued == lane->completed && lane->issued > lane->completed;
    if (!running && !in_call) /* done, or queued behind something else */
        return;
    enum nw_wait_kind kind = running ? NW_WAIT_GPU : NW_WAIT_HOST;
    struct meeting wanted = {
        .comm = member->comm,
        .kind = lane->kind,
        .peer = lane->peer,
        .first = lane->completed + 1,
        .need = running ? MIN(lane->started, lane->enqueued) : lane->issued,
        .args = lane->front,
        .stall = judge_wait(member, kind),
        .reached_by_a_stream = lane->started > lane->completed,
        .sketchy = lane->approximate || !member_counts_exact(member) ||
                   member->entry.waits[kind].flags & NW_WAIT_FRONT_LOST,
    };
    if (stands(graph, member, wanted.stall))
        join(graph, of_comm, member, wanted);
}

static void join_for_creation(struct wait_graph *graph, GPtrArray *of_comm, struct member *member)
{
    struct meeting wanted = {
        .comm = member->comm,
        .kind = NW_LANE_NONE,
        .args = member->entry.waits[NW_WAIT_HOST].args,
        .stall = judge_wait(member, NW_WAIT_HOST),
    };
    if (!member->entry.ready_ns && stands(graph, member, wanted.stall))
        join(graph, of_comm, member, wanted);
}

void find_meetings(struct wait_graph *graph)
{
    EACH (struct comm, comm, graph->world->comms) {
        g_autoptr(GPtrArray) of_comm = g_ptr_array_new();
        EACH (struct member, member, comm->members) {
            join_for_creation(graph, of_comm, member);
            EACH_ENTRY (const struct lane, lane, member->lanes)
                join_for_lane(graph, of_comm, member, lane);
        }
    }
}
