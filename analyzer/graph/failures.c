/* Adds the job's failures. Once a job has hung, its timeouts and its launcher make everything fail,
 * so a later failure counts only if no hang could have caused it. */
#include "graph/build.h"
#include "graph/departures.h"
#include "graph/startup.h"

static bool is_part_of_a_hang(const struct graph *graph, const struct process *process)
{
    g_autoptr(GPtrArray) nodes = nodes_of_process(graph, process);
    if (open_peer_wait(process) && only_node(graph, NODE_PEER_WAIT))
        g_ptr_array_add(nodes, only_node(graph, NODE_PEER_WAIT));
    EACH (struct node, node, nodes)
        if (node->reached && !is_benign(node))
            return true;
    return !nodes->len && was_stalled(process);
}

/* When a stalled rank first gave up by itself, as opposed to being killed. */
static int64_t first_timeout(const struct job *job)
{
    int64_t first = NEVER;
    EACH (struct wait, wait, job->waits) {
        const struct process *process = wait->process;
        if (wait->stall.severity >= STALLED && wait->stall.left_at < first &&
            !process->end.by_parent &&
            (wait->broken_ns || process->ending || process->end.signal == SIGABRT))
            first = wait->stall.left_at;
    }
    return first;
}

static struct node *unfinished_mismatch_of(const struct graph *graph, const struct process *process)
{
    EACH (struct node, node, graph->of_kind[NODE_MISMATCH])
        EACH (struct member, member, process->members)
            if (!node->mismatch->completed && member->group == node->group)
                return node;
    return NULL;
}

static struct node *add_failure(struct graph *graph, enum node_kind kind,
                                const struct process *process, const struct endpoint *endpoint,
                                uint64_t ns)
{
    struct node *node =
        add_node(graph, MAKE(struct node, kind, .process = process, .endpoint = endpoint,
                             .stall.since = job_time(process, ns), .leads_to = LEADS_TO_FAULT));
    if (unfinished_mismatch_of(graph, process))
        add_consequence(unfinished_mismatch_of(graph, process), node);
    return node;
}

/* What a failed process was doing says nothing more. */
static void add_own_consequences(const struct graph *graph, struct node *failure,
                                 const struct process *process)
{
    g_autoptr(GPtrArray) nodes = nodes_of_process(graph, process);
    EACH (struct node, node, nodes)
        if (node->rank && node != failure)
            add_consequence(failure, node);
}

/* Old releases of NCCL call a lost peer a system error. */
static bool may_follow_from_a_peer(const struct error *error)
{
    return is_remote_error(error) || (error->incident->kind == NW_INCIDENT_NCCL_ERROR &&
                                      error->incident->result == NW_NCCL_SYSTEM_ERROR);
}

static int64_t left_at(const struct member *member)
{
    if (member->teardown_ns)
        return job_time(member->process, member->teardown_ns);
    return member->process->live || is_old_copy(member->process, NEVER)
               ? NEVER
               : process_last_seen(member->process);
}

/* The peers that went first, if that was before the error. A system error may also be a local
 * fault, after which the launcher kills the peers at once, so they must have gone well before. */
static void find_leavers(const struct error *error, GPtrArray *leavers)
{
    if (!may_follow_from_a_peer(error) || !error->member || !error->member->group)
        return;
    const GPtrArray *peers = error->member->group->members;
    int64_t first = NEVER;
    EACH (struct member, peer, peers) {
        bool is_dated = peer->teardown_ns || peer->process->ending;
        int64_t slack = clock_slack(peer->process, error->process);
        int64_t limit = is_remote_error(error) || is_dated ? error->time + slack
                                                           : error->time - slack - TOGETHER;
        struct error own;
        if (left_at(peer) < limit && !first_error_of(peer->process, &own)) {
            g_ptr_array_add(leavers, peer);
            first = MIN(first, left_at(peer));
        }
    }
    for (guint i = leavers->len; i-- > 0;)
        if (left_at(leavers->pdata[i]) > first + TOGETHER)
            g_ptr_array_remove_index(leavers, i);
}

/* A local error comes before a remote one whatever the clocks say, since it can cause it. */
static int earliest_first(const void *a, const void *b)
{
    const struct error *first = a;
    const struct error *second = b;
    int by_kind = ORDER(is_remote_error(first), is_remote_error(second));
    return by_kind ? by_kind : ORDER(first->time, second->time);
}

/* An error ends the job, and so explains every wait, except for one that began well before it and
 * leads to a rank that is well. */
static bool is_separate(const struct graph *graph, const struct node *node, int64_t time)
{
    const struct stall *wait = node->rank && node->via ? &node->via->stall : &node->stall;
    bool is_a_rank =
        (node->kind == NODE_HOST || node->kind == NODE_GPU) && node->via && node->via->pending;
    return (is_a_rank && wait->aligned && wait->since < time - (int64_t)NW_SECOND) ||
           (time >= graph->hung_since && wait->since < time);
}

static void add_first_error(struct graph *graph, int64_t timeout)
{
    EACH (struct process, process, graph->job->processes) {
        struct error error;
        if (first_error_of(process, &error) && error.time <= timeout &&
            (error.time < graph->hung_since ||
             !(may_follow_from_a_peer(&error) || is_part_of_a_hang(graph, process))))
            g_array_append_val(graph->errors, error);
    }
    if (!graph->errors->len)
        return;
    g_array_sort(graph->errors, earliest_first);
    const struct error *first = &g_array_index(graph->errors, struct error, 0);
    struct node *error =
        add_failure(graph, NODE_ERROR, first->process, NULL, first->incident->time_ns);
    error->group = first->member ? first->member->group : NULL;
    find_leavers(first, graph->leavers);
    EACH (struct member, leaver, graph->leavers)
        if (unfinished_mismatch_of(graph, leaver->process))
            add_consequence(unfinished_mismatch_of(graph, leaver->process), error);
    EACH (struct node, node, graph->nodes)
        if (node->kind < NODE_ENDPOINT && !node->awaits->len &&
            !is_separate(graph, node, first->time))
            add_consequence(error, node);
    EACH_ENTRY (const struct error, each, graph->errors)
        add_own_consequences(graph, error, each->process);
}

static void add_first_cut(struct graph *graph, int64_t timeout)
{
    const struct endpoint *first = NULL;
    const struct node *peer_wait = only_node(graph, NODE_PEER_WAIT);
    if (graph->hung_since != NEVER || (peer_wait && peer_wait->reached && peer_wait->awaits->len))
        return;
    EACH (struct process, process, graph->job->processes)
        EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
            if (is_cut_off(endpoint) && job_time(process, endpoint->cut_ns) < timeout &&
                (!first ||
                 job_time(process, endpoint->cut_ns) < job_time(first->process, first->cut_ns)))
                first = endpoint;
    struct node *cut =
        first ? add_failure(graph, NODE_CUT, first->process, first, first->cut_ns) : NULL;
    if (cut && only_node(graph, NODE_ERROR))
        add_consequence(only_node(graph, NODE_ERROR), cut);
}

static bool death_counts(const struct graph *graph, const struct process *process, int64_t timeout)
{
    if (!is_traced(process) && process->failures->len)
        return false; /* first_failure.c weighs what was reported of it */
    const struct process_end *end = &process->end;
    bool is_dead = end->kind == END_EXITED || end->kind == END_KILLED || is_unresponsive(process);
    if (!has_departed_badly(process) || !is_dead || is_casualty(process) ||
        is_part_of_a_hang(graph, process))
        return false;
    /* A timeout ends in an exit, an abort or a launcher's kill, and never in these. */
    if ((is_crash(end->signal) && end->signal != SIGABRT) || end->memory_kill)
        return process_last_seen(process) < timeout;
    int64_t time = end->signal == SIGABRT ? process_last_seen(process) : gone_by(process);
    return time < MIN(timeout, graph->hung_since);
}

/* Those that nobody waits for. Any other failure, and any death that a stall leads to, says more.
 */
static void add_deaths(struct graph *graph, int64_t timeout)
{
    struct node *first = only_node(graph, NODE_ERROR);
    EACH (struct node, gone, graph->of_kind[NODE_GONE])
        first = !first && gone->reached ? gone : first;
    EACH (struct rank, rank, graph->job->ranks) {
        if (!death_counts(graph, rank->process, timeout))
            continue;
        struct node *gone = rank_node(graph, NODE_GONE, rank);
        struct node *cause = first ? first : unfinished_mismatch_of(graph, rank->process);
        gone->stall.since = process_last_seen(rank->process);
        g_ptr_array_add(graph->deaths, gone);
        add_own_consequences(graph, gone, rank->process);
        if (cause)
            add_consequence(cause, gone);
    }
}

void add_failures(struct graph *graph)
{
    int64_t timeout = first_timeout(graph->job);
    add_first_error(graph, timeout);
    add_first_cut(graph, timeout);
    add_deaths(graph, timeout);
    EACH (struct process, process, graph->job->processes)
        EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
            if (is_fatal(graph, endpoint))
                add_failure(graph, NODE_ENDPOINT, process, endpoint, endpoint->failed_ns);
}
