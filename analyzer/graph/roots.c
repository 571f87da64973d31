/* Groups the roots, and tells the ones that are working or idle from the ones at fault. */
#include "graph/activity.h"
#include "graph/build.h"
#include "graph/servers.h"
#include "graph/startup.h"
#include "model/own_code.h"

static bool only_listens(const struct pending_op *pending, const struct member *sender)
{
    bool is_broadcast = nw_call_action(pending->args.call) == NW_BROADCAST &&
                        pending->args.peer == sender->group_rank;
    return (pending->kind == NW_SEQUENCE_RECV || is_broadcast) &&
           answering_sequence(pending, sender)->issued < pending->need;
}

static bool all_waiters_listen(const struct node *root)
{
    EACH (struct node, waiting, root->awaited_by) {
        const struct member *sender = rank_member(root->rank, waiting->group);
        if (waiting->pending && !(waiting->pending->direct && waiting->pending->may_idle) &&
            (!sender || !only_listens(waiting->pending, sender)))
            return false;
    }
    return true;
}

/* A rank that has nothing for its listeners may wait for input, or be at work with other ranks. */
static bool has_nothing_to_send(const struct graph *graph, const struct stall *stall,
                                const struct process *process)
{
    uint64_t lately = MIN(usual_deadline(process), stall->waited_ns) / 2;
    int64_t last = job_time(process, last_communication(process));
    return awaits_input(process, graph->as_of) || awaits_next_step(process, graph->as_of) ||
           last > MIN(graph->as_of, process_last_seen(process)) - (int64_t)MIN(lately, NEVER / 4);
}

static void find_idle_sender(const struct graph *graph, struct roots *roots)
{
    const struct rank *sender = NULL;
    if (roots->pending->may_idle) {
        EACH (struct node, node, roots->nodes)
            if (all_waiters_listen(node) &&
                has_nothing_to_send(graph, &roots->pending->stall, node->process))
                roots->idle = node->rank;
        return;
    }
    EACH (struct node, node, roots->nodes) {
        if (!awaits_input(node->rank->process, graph->as_of))
            return;
        sender = all_waiters_listen(node) ? node->rank : sender;
    }
    /* Not idle: this worker is back at vLLM's queue while its peers still run the step. */
    if (!sender || awaits_next_step(sender->process, graph->as_of))
        return;
    const struct member *member = rank_member(sender, roots->pending->group);
    *(left_a_step_midway(member, &roots->pending->args) ? &roots->mid_step : &roots->idle) = sender;
}

static bool is_listening_call(const char *function)
{
    static const char *const prefixes[] = {"broadcast", "recv",      "MPI_Bcast",
                                           "MPI_Recv",  "MPI_Probe", "MPI_Mprobe"};
    for (size_t i = 0; function && i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(function, prefixes[i]))
            return true;
    return false;
}

/* The same for waits that only stacks show: the waiters are all in a receive or a broadcast. */
static bool stacks_show_idle_sender(const struct graph *graph, const struct node *wait)
{
    EACH (struct rank, rank, wait->waiters) {
        const struct endpoint *own = open_peer_wait(rank->process);
        if (!own || !is_listening_call(own->wait.function))
            return false;
    }
    EACH (struct node, node, wait->awaits) {
        const struct thread *thread =
            node->kind == NODE_HOST ? awaits_input(node->process, graph->as_of) : NULL;
        /* MPICH's MPI_Finalize reads from a socket, as an idle server does. */
        if (!thread || has_frame_in(thread->stack, "/pdb.py") || is_inside_mpi(thread->stack) ||
            awaits_next_step(node->process, graph->as_of))
            return false;
    }
    return true;
}

/* JAX's processes may wait for a key, or at their exit, while the others work on or wait for input.
 */
static bool jax_ranks_only_listen(const struct graph *graph, const struct node *wait)
{
    EACH (struct rank, rank, wait->waiters) {
        const struct endpoint *own = open_peer_wait(rank->process);
        if (!is_jax_wait(own) || !(own->wait.flags & NW_WAIT_MAY_IDLE))
            return false;
    }
    EACH (struct node, node, wait->awaits)
        if (node->kind == NODE_HOST && has_nothing_to_send(graph, &wait->stall, node->process))
            return wait->waiters->len;
    return false;
}

/* Where one of several absent ranks is working, the others may be waiting for that work. */
static bool any_is_working(const struct graph *graph, const GPtrArray *nodes, bool counts_calls)
{
    EACH (struct node, node, nodes)
        if ((node->kind == NODE_HOST || node->kind == NODE_LATE) && !node->awaits->len &&
            is_working(counts_calls ? work_of_root(graph, node->rank)
                                    : work_before(node->process, graph->as_of)))
            return true;
    return false;
}

static void group_roots(struct graph *graph)
{
    g_autoptr(GHashTable) index = g_hash_table_new(NULL, NULL);
    EACH (struct node, node, graph->reached) {
        if (node->kind > NODE_LATE || node->awaits->len || node->follows || !node->via ||
            node->via->kind != NODE_PENDING_OP)
            continue;
        void *key = GSIZE_TO_POINTER((gsize)node->via->index * NODE_KINDS + node->kind);
        struct roots *roots = g_hash_table_lookup(index, key);
        if (!roots) {
            roots = NEW(struct roots, node->kind, node->via->pending, .nodes = g_ptr_array_new(),
                        .ranks = g_ptr_array_new());
            g_hash_table_insert(index, key, roots);
            g_ptr_array_add(graph->roots, roots);
        }
        g_ptr_array_add(roots->nodes, node);
        g_ptr_array_add(roots->ranks, node->rank);
    }
}

void find_roots(struct graph *graph)
{
    struct node *working = NULL;
    group_roots(graph);
    EACH (struct roots, roots, graph->roots) {
        if (roots->kind == NODE_HOST && !any_is_working(graph, roots->nodes, false))
            find_idle_sender(graph, roots);
        bool works = !roots->idle && any_is_working(graph, roots->nodes, true);
        working = works ? roots->nodes->pdata[0] : working;
        EACH (struct node, node, roots->nodes)
            mark(node, works ? LEADS_TO_WORK : roots->idle ? LEADS_TO_IDLE : LEADS_TO_FAULT);
    }
    for (enum node_kind kind = NODE_PEER_WAIT; kind <= NODE_TEARDOWN; kind++) {
        struct node *wait = only_node(graph, kind);
        if (!wait || !wait->reached)
            continue;
        bool works = any_is_working(graph, wait->awaits, true);
        bool idles = kind == NODE_PEER_WAIT &&
                     (stacks_show_idle_sender(graph, wait) || jax_ranks_only_listen(graph, wait));
        EACH (struct node, node, wait->awaits)
            if (node->rank && !node->awaits->len && !node->leads_to)
                mark(node, works ? LEADS_TO_WORK : idles ? LEADS_TO_IDLE : LEADS_TO_FAULT);
    }
    /* A rank of which nothing is known may be waiting for the working one too. */
    EACH (struct node, node, graph->reached) {
        if (node->kind != NODE_UNSEEN && node->kind != NODE_UNTRACED)
            continue;
        mark(node, LEADS_TO_UNSEEN);
        if (working)
            add_consequence(working, node);
    }
}
