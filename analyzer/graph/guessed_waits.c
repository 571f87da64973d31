/* Waits that don't say whom they wait for. Each kind is one node, with edges to the ranks that
 * could have joined it and have not. */
#include "graph/build.h"
#include "graph/startup.h"
#include "model/prefetch.h"

static struct node *add_wait(struct graph *graph, enum node_kind kind,
                             const struct process *process, const struct wait *wait)
{
    return add_node(graph,
                    MAKE(struct node, kind, .process = process, .wait = wait,
                         .waiters = g_ptr_array_new(), .stall = wait ? wait->stall : NO_STALL));
}

bool has_left(const struct graph *graph, const struct process *process)
{
    bool before_the_stall = process_last_seen(process) <
                            MIN(graph->first_stall, graph->job->last_seen) - (int64_t)NW_SECOND;
    enum end_kind end = process->end.kind;
    return (end == END_EXITED || end == END_STOPPED || (end == END_KILLED && before_the_stall)) &&
           !process->end.by_parent && !dialled_store_in_vain(process);
}

/* Where only stacks show the waits: it has none to show, or it passes through such calls itself. */
static bool may_be_on_its_way(const struct process *process)
{
    EACH (struct wait, wait, process->waits)
        if (wait->seen_in && wait->stall.severity == BRIEF)
            return true;
    return !knows(process, ASPECT_WAITS);
}

void add_peer_wait(struct graph *graph)
{
    const struct job *job = graph->job;
    if (!has_waits(job, WAIT_AT_ENDPOINT))
        return;
    const struct endpoint *failed = failed_peer_wait(job);
    const struct endpoint *wait = failed;
    EACH (struct rank, rank, job->ranks)
        wait = wait ? wait : open_peer_wait(rank->process);
    if (!wait)
        return;
    struct node *node = add_wait(graph, NODE_PEER_WAIT, wait->process, &wait->wait);
    /* In gloo, every rank has been to the store. There, a rank that never came explains the rest.
     */
    bool lacks_ranks = failed && job->ranks_expected > (int)job->ranks->len &&
                       wait->caller != NW_FROM_GLOO && !wait->wait.seen_in;
    EACH (struct rank, rank, job->ranks) {
        const struct process *process = rank->process;
        if (is_old_copy(process, node->stall.since + (int64_t)wait->wait.waited_ns / 2))
            continue;
        if (wait->wait.seen_in && !has_left(graph, process) && may_be_on_its_way(process))
            continue;
        if (open_peer_wait(process) || was_cut_off(process) ||
            graph->pending_ops_of_rank[rank->index]->len)
            g_ptr_array_add(node->waiters, rank);
        else if (!lacks_ranks)
            add_edge(node,
                     rank_node(graph, has_left(graph, process) ? NODE_GONE : NODE_HOST, rank));
    }
    bool size_is_known = job->ranks->len && ((struct rank *)job->ranks->pdata[0])->number >= 0;
    if (failed && !node->awaits->len &&
        (!size_is_known || job->ranks_expected != (int)job->ranks->len))
        add_edge(node, add_node(graph, (struct node){.kind = NODE_UNTRACED}));
}

/* An all-reduce outside NCCL runs among the ranks of the smallest group that they share. */
GPtrArray *peers_outside_gpu_work(const GPtrArray *stuck)
{
    GPtrArray *peers = g_ptr_array_new();
    const struct group *smallest = NULL;
    EACH (struct member, member, ((const struct rank *)stuck->pdata[0])->members) {
        const struct group *group = member->group;
        bool holds_all = group && group->kind == GROUP_NCCL && group->size > 1 &&
                         (!smallest || group->size < smallest->size);
        EACH (struct rank, rank, stuck)
            holds_all = holds_all && rank_member(rank, group);
        smallest = holds_all ? group : smallest;
    }
    if (smallest)
        EACH (struct member, member, smallest->members)
            if ((gpu_holdup(member->rank).severity < LASTING || waits_in_nccl(member->rank)) &&
                !is_old_copy(member->process, gpu_holdup(stuck->pdata[0]).since))
                g_ptr_array_add(peers, member->rank);
    return peers;
}

void add_gpu_work(struct graph *graph)
{
    struct node *work = NULL;
    EACH_PREFETCHED (struct rank, rank, graph->job->ranks, prefetch_ranks_waits) {
        if (gpu_holdup(rank).severity < STALLED)
            continue;
        struct node *gpu = rank_node(graph, NODE_GPU, rank);
        gpu->stall = gpu_holdup(rank);
        start_at(graph, gpu);
        if (gpu->awaits->len || (gpu->via && gpu->via->kind == NODE_PENDING_OP))
            continue;
        work = work ? work : add_wait(graph, NODE_GPU_WORK, rank->process, NULL);
        work->stall = worst_stall(work->stall, gpu->stall);
        g_ptr_array_add(work->waiters, rank);
        add_edge(gpu, work);
    }
    if (!work)
        return;
    /* Where most of the peers are not stuck, the work is likelier to be stuck by itself. */
    g_autoptr(GPtrArray) peers = peers_outside_gpu_work(work->waiters);
    if (peers->len <= work->waiters->len)
        EACH (struct rank, rank, peers)
            add_edge(work, rank_node(graph, NODE_HOST, rank));
    start_at(graph, work);
}

/* A rank that is stuck in ending one group never begins on the next, so only the first counts. */
void add_teardown(struct graph *graph)
{
    struct node *node = NULL;
    if (!has_waits(graph->job, WAIT_IN_TEARDOWN))
        return;
    EACH (struct group, group, graph->job->groups) {
        EACH (struct member, member, group->members) {
            const struct wait *wait = member_wait(member, WAIT_IN_TEARDOWN);
            if (wait->stall.severity < STALLED)
                continue;
            node = node ? node : add_wait(graph, NODE_TEARDOWN, member->process, wait);
            g_ptr_array_add(node->waiters, member->rank);
        }
        if (!node)
            continue;
        node->group = group;
        EACH (struct member, member, group->members)
            if (graph->pending_ops_of_rank[member->rank->index]->len || !member->teardown_ns)
                add_edge(node, rank_node(graph, NODE_HOST, member->rank));
        start_at(graph, node);
        return;
    }
}

static bool is_in_a_pending_op(const struct graph *graph, const struct process *process)
{
    EACH (struct rank, rank, process->ranks)
        if (graph->pending_ops_of_rank[rank->index]->len)
            return true;
    return false;
}

void add_other_waits(struct graph *graph)
{
    EACH_PREFETCHED (struct process, process, graph->job->processes, prefetch_ranks) {
        if (is_in_a_pending_op(graph, process) || !was_stalled(process))
            continue;
        g_autoptr(GPtrArray) nodes = nodes_of_process(graph, process);
        EACH (struct wait, wait, process->waits) {
            bool is_for_peers = wait->endpoint && wait->endpoint->kind == NW_ENDPOINT_WAITER;
            const struct node *peers = only_node(graph, NODE_PEER_WAIT);
            if (wait->stall.severity >= STALLED && !nodes->len && wait->kind != WAIT_IN_TEARDOWN &&
                !(wait->flags & NW_WAIT_MAY_IDLE && (process->live || !wait->member)) &&
                !(is_for_peers && peers && peers->reached)) {
                struct node *node = add_wait(graph, NODE_OTHER_WAIT, process, wait);
                g_ptr_array_extend(node->waiters, process->ranks, NULL, NULL);
                start_at(graph, node);
            }
        }
    }
}

GPtrArray *suspects_of(const struct graph *graph, const struct node *node)
{
    GPtrArray *ranks = g_ptr_array_new();
    EACH (struct node, awaited, node->awaits)
        if (awaited->rank && awaited->leads_to != LEADS_TO_IDLE &&
            !graph->pending_ops_of_rank[awaited->rank->index]->len)
            g_ptr_array_add(ranks, awaited->rank);
    return ranks;
}
