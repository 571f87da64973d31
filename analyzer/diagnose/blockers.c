/* Finds the ranks that one meeting waits for. */
#include "diagnose/wait_graph.h"

/* Several heartbeats: a loaded machine can delay a few. */
#define SILENCE (3 * (int64_t)NW_SECOND / 4)

/* From furthest behind to least. Only the furthest are to blame: the others may be waiting for
 * them somewhere that the shim can't see. */
enum lag {
    LAG_GONE,
    LAG_LATE,
    LAG_HOST,
    LAG_GPU,
    LAG_UNSEEN,        /* its copy is from before the wait */
    LAG_DONE_AND_GONE, /* a kernel finishes before its process has sent all of its data */
    LAG_ARRIVED,
    LAG_DONE,
};

const struct lane *answering_lane(const struct meeting *meeting, const struct member *peer)
{
    static const enum nw_lane_kind answers[NW_LANE_LIMIT] = {
        [NW_LANE_COLLECTIVE] = NW_LANE_COLLECTIVE,
        [NW_LANE_SETUP] = NW_LANE_SETUP,
        [NW_LANE_SEND] = NW_LANE_RECV,
        [NW_LANE_RECV] = NW_LANE_SEND,
        [NW_LANE_WAIT_SIGNAL] = NW_LANE_SIGNAL,
    };
    const struct member *waiter = meeting->waiters->pdata[0];
    return member_lane(peer, answers[meeting->kind], waiter->entry.rank);
}

int64_t judged_at(const struct wait_graph *graph, const struct meeting *meeting)
{
    int64_t failed_at = meeting->stall.failed_at;
    return MIN(failed_at != NEVER ? failed_at : graph->timeline.first_stall,
               graph->timeline.first_departure);
}

static int64_t slack_for(const struct meeting *meeting, const struct process *process)
{
    return clock_slack(process, ((const struct member *)meeting->waiters->pdata[0])->process);
}

static bool is_gone(const struct wait_graph *graph, const struct meeting *meeting,
                    const struct process *process)
{
    const struct process *waiter = ((const struct member *)meeting->waiters->pdata[0])->process;
    if (is_old_copy(process, NEVER))
        return false;
    if (!clocks_comparable(process, waiter))
        return !process->live && !was_stalled(process) && (process->info.ending || waiter->live);
    int64_t slack = slack_for(meeting, process) + (process->info.ending ? 0 : SILENCE);
    int64_t judged = judged_at(graph, meeting);
    int64_t seen = process_last_seen(process);
    /* A running job's traces are read one after another, so a short silence needs more to it. */
    bool surely = !process->live || seen < meeting->stall.since / 2 + judged / 2;
    return seen + slack < judged && surely && !(process->info.gaps & NW_GAP_NO_WATCHDOG) &&
           !was_stalled(process);
}

/* Only a copy from well into the wait shows that the rank had not simply yet to come. */
static bool is_unseen(const struct meeting *meeting, const struct process *process)
{
    uint64_t deadline = process->info.deadlines_ns[NW_DEADLINE_COLLECTIVE];
    int64_t enough =
        (int64_t)MIN(MIN(deadline ? deadline : NW_DEFAULT_DEADLINE, meeting->stall.waited_ns) / 2,
                     INT64_MAX / 4);
    return is_old_copy(process, meeting->stall.since + enough) ||
           (!process->clock_aligned && is_old_copy(process, NEVER));
}

static bool came_late(const struct meeting *meeting, const struct member *peer, uint64_t came_ns)
{
    return came_ns && meeting->stall.gravity >= STALLED && meeting->stall.aligned &&
           peer->process->clock_aligned &&
           world_time(peer->process, came_ns) - slack_for(meeting, peer->process) >
               meeting->stall.left_at;
}

static enum lag lag_of(const struct wait_graph *graph, struct meeting *meeting,
                       const struct member *peer)
{
    const struct nw_comm *entry = &peer->entry;
    const struct lane *lane = answering_lane(meeting, peer);
    bool creating = meeting->kind == NW_LANE_NONE;
    meeting->sketchy |= entry->flags & NW_COMM_UNTRACKED || lane->approximate;
    bool gone = is_gone(graph, meeting, peer->process);
    if (creating ? entry->ready_ns != 0 : lane->completed >= meeting->need)
        return (gone || exited_cleanly(peer->process)) && entry->state != NW_COMM_DESTROYED
                   ? LAG_DONE_AND_GONE
                   : LAG_DONE;
    if (gone)
        return LAG_GONE;
    if (is_unseen(meeting, peer->process) && !creating && lane->started < meeting->need)
        return LAG_UNSEEN;
    if (came_late(meeting, peer, creating ? entry->created_ns : lane->front_ns))
        return LAG_LATE;
    if (creating)
        return LAG_ARRIVED;

    bool in_open_group = lane->enqueued < meeting->need && !entry->waits[NW_WAIT_HOST].since_ns;
    if (lane->issued < meeting->need || in_open_group)
        return LAG_HOST;
    return meeting->reached_by_a_stream && meeting->kind != NW_LANE_SETUP &&
                   lane->started < meeting->need
               ? LAG_GPU
               : LAG_ARRIVED;
}

static void link_rank(struct wait_graph *graph, struct node *node, struct rank *rank, bool guessed)
{
    bool gone = is_gone(graph, node->meeting, rank->process);
    struct node *blocker = graph_rank_node(graph,
                                           gone                                      ? NODE_GONE
                                           : is_unseen(node->meeting, rank->process) ? NODE_UNSEEN
                                                                                     : NODE_HOST,
                                           rank);
    blocker->guessed |= guessed;
    graph_link(node, blocker);
}

/* A rank that never joined has no entry for the communicator, but may have one for another.
 * Returns how many are left that have no trace. */
static int link_missing_ranks(struct wait_graph *graph, struct node *node, int missing)
{
    const struct comm *comm = node->meeting->comm;
    bool numbered = comm_has_job_ranks(comm, graph->world);
    g_autoptr(GPtrArray) outsiders = g_ptr_array_new();
    EACH (struct rank, rank, graph->world->ranks)
        if (!rank_member(rank, comm) && (numbered || !graph->meetings_of_rank[rank->index]->len))
            g_ptr_array_add(outsiders, rank);
    if (!numbered && (int)outsiders->len != missing)
        return missing;
    EACH (struct rank, rank, outsiders)
        link_rank(graph, node, rank, !numbered);
    return missing - (int)outsiders->len;
}

static void link_other_meetings(struct wait_graph *graph, struct node *node,
                                const GPtrArray *members)
{
    EACH (struct member, member, members) {
        EACH (struct node, other, graph->meetings_of_rank[member->rank->index]) {
            if (other == node)
                continue;
            g_ptr_array_add(node->may_await, other);
            g_ptr_array_add(other->awaited_by, node);
        }
    }
}

/* Returns how many of them have no trace. */
static int gather_peers(const struct meeting *meeting, GPtrArray *peers)
{
    if (meeting->kind == NW_LANE_SIGNAL) /* one-sided */
        return 0;
    if (meeting->kind < NW_LANE_SEND) {
        g_ptr_array_extend(peers, meeting->comm->members, NULL, NULL);
        return meeting->comm->size - meeting->comm->ranks_traced;
    }
    struct member *peer = comm_member(meeting->comm, meeting->peer);
    if (peer)
        g_ptr_array_add(peers, peer);
    return !peer;
}

void find_blockers(struct wait_graph *graph, struct node *node)
{
    static const enum node_kind node_kinds[] = {
        [LAG_GONE] = NODE_GONE, [LAG_LATE] = NODE_LATE,     [LAG_HOST] = NODE_HOST,
        [LAG_GPU] = NODE_GPU,   [LAG_UNSEEN] = NODE_UNSEEN, [LAG_DONE_AND_GONE] = NODE_GONE};
    struct meeting *meeting = node->meeting;
    g_autoptr(GPtrArray) peers = g_ptr_array_new();
    g_autoptr(GPtrArray) furthest = g_ptr_array_new();
    int untraced = gather_peers(meeting, peers);
    enum lag worst = LAG_ARRIVED;
    EACH (struct member, peer, peers) {
        enum lag lag = lag_of(graph, meeting, peer);
        meeting->sketchy |= lag == LAG_UNSEEN;
        if (lag < worst)
            g_ptr_array_set_size(furthest, 0);
        worst = MIN(worst, lag);
        if (lag == worst)
            g_ptr_array_add(furthest, peer);
    }
    if (worst < LAG_ARRIVED)
        EACH (struct member, peer, furthest)
            graph_link(node, graph_rank_node(graph, node_kinds[worst], peer->rank));

    if (untraced > 0 && meeting->kind == NW_LANE_NONE)
        untraced = link_missing_ranks(graph, node, untraced);
    if (untraced > 0 && !node->awaits->len) {
        struct node *suspects = graph_add_node(graph, NODE_UNTRACED);
        suspects->meeting = meeting;
        graph_link(node, suspects);
    }
    if (!node->awaits->len) {
        link_other_meetings(graph, node, furthest);
        if (meeting->kind >= NW_LANE_SEND)
            link_other_meetings(graph, node, meeting->waiters);
    }
}
