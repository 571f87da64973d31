#include "graph/startup.h"

#include "model/queues.h"

/* Python takes seconds to exit after an exception, and a launcher to kill what is left. */
#define SOON (30 * NW_SECOND)

static bool has_nccl_error_after(const struct process *process, uint64_t ns, uint64_t within)
{
    struct error error;
    return first_error_of(process, &error) && error.incident->time_ns - ns < within;
}

bool failed_soon_after(const struct process *process, uint64_t ns)
{
    uint64_t end = MAX(process->heartbeat_ns, process->ended_ns);
    return (has_ended(process) && !exited_cleanly(process) && end < ns + SOON) ||
           has_nccl_error_after(process, ns, SOON);
}

/* In every run, the CUDA driver and SGLang's reader of loads look for a segment that may be absent.
 */
static bool is_a_probe(const struct endpoint *endpoint)
{
    return endpoint->kind == NW_ENDPOINT_SEGMENT && endpoint->error == ENOENT &&
           (g_str_has_prefix(endpoint->library, "libcuda") ||
            strstr(endpoint->name, "sglang_loads_"));
}

bool is_unrecovered(const struct endpoint *endpoint)
{
    return endpoint->failed_ns > endpoint->succeeded_ns && is_unanswered(endpoint) &&
           !is_a_probe(endpoint) && !exited_cleanly(endpoint->process) &&
           !moved_on_from(endpoint, endpoint->failed_ns);
}

bool has_network_trouble(const struct process *process)
{
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
        if ((endpoint->kind == NW_ENDPOINT_LOOKUP || endpoint->kind == NW_ENDPOINT_CONNECT) &&
            (is_unrecovered(endpoint) ||
             (is_unanswered(endpoint) && endpoint->wait.stall.severity >= LASTING)))
            return true;
    return false;
}

/* PyTorch's client dials again each time, with ever longer pauses, until its timeout. */
static bool keeps_being_cut(const struct endpoint *client)
{
    return client->cuts > 2 && client->cut_ns > client->succeeded_ns &&
           !exited_cleanly(client->process) && !moved_on_from(client, client->cut_ns);
}

/* A listener that is out of descriptors drops its clients, and may well go on by itself. */
static bool dropped_a_client(const struct endpoint *limit)
{
    EACH (struct process, process, limit->process->job->processes)
        EACH_ENTRY (const struct endpoint, client, process->endpoints)
            if (client->counterpart && client->counterpart->process == limit->process &&
                (is_cut_off(client) || keeps_being_cut(client) ||
                 (was_stalled(process) && !process->started_up_ns)))
                return true;
    return false;
}

/* NCCL's health service binds and dials in the background, and its failures harm nobody. */
static bool holds_up_nccl(const struct endpoint *endpoint)
{
    if (has_nccl_error_after(endpoint->process, endpoint->failed_ns,
                             endpoint->kind == NW_ENDPOINT_LISTEN ? NW_SECOND : SOON))
        return true;
    EACH (struct member, member, endpoint->process->members)
        if (endpoint->kind != NW_ENDPOINT_LISTEN && member->kind == GROUP_NCCL &&
            member_wait(member, WAIT_IN_CALL)->stall.severity >= LASTING)
            return true;
    return false;
}

/* Once a job has stalled and its ranks are being killed, everything fails. */
static bool follows_a_stall(const struct graph *graph, const struct endpoint *endpoint)
{
    const struct process *process = endpoint->process;
    uint64_t began = endpoint->wait.since_ns ? endpoint->wait.since_ns : endpoint->failed_ns;
    return process->started_up_ns && process->clock_aligned &&
           job_time(process, began) > graph->hung_since;
}

/* Whether the failure is the last thing that the process, or the one that it helps, did. */
static bool ended_the_process(const struct endpoint *endpoint, bool job_stalled)
{
    const struct process *process = endpoint->process;
    if (endpoint->kind == NW_ENDPOINT_SEGMENT) /* a data loader hands its error to its parent */
        return failed_soon_after(process, endpoint->failed_ns) ||
               (is_helper(process) && process->parent &&
                failed_soon_after(process->parent, endpoint->failed_ns));
    /* Clients dial their store again when its owner has finished, or has crashed. */
    if (is_store_client(endpoint) && endpoint->successes && process->started_up_ns)
        return false;
    bool gave_up_starting = endpoint->caller != NW_FROM_OTHER && !endpoint->successes &&
                            !process->started_up_ns && (process->ending || job_stalled);
    return gave_up_starting || failed_soon_after(process, endpoint->failed_ns);
}

/* A client of ZeroMQ's may dial long before its server is up, so the time alone is no sign. */
bool misses_its_listener(const struct graph *graph, const struct endpoint *dial)
{
    const struct process *process = dial->process;
    const struct endpoint *listener = dial->counterpart;
    if (dial->kind != NW_ENDPOINT_CONNECT || !g_str_has_prefix(dial->library, "libzmq") ||
        dial->successes || !is_listening(listener) || listener->closed_ns ||
        exited_cleanly(process) || !listener->process->live)
        return false;
    /* A process that only dials stays dormant, and records no deadlines. */
    uint64_t deadline = listener->process->init_deadline_ns;
    uint64_t up_for_long = listener->succeeded_ns + deadline;
    return deadline && dial->failed_ns > dial->first_ns + deadline &&
           listener->process->heartbeat_ns > up_for_long &&
           wall_time(process, dial->failed_ns) > wall_time(listener->process, up_for_long) &&
           graph->job->last_work < wall_time(process, dial->first_ns + deadline);
}

bool is_fatal(const struct graph *graph, const struct endpoint *endpoint)
{
    enum severity severity = endpoint->wait.stall.severity;
    bool is_watched = endpoint->rendezvous || !(endpoint->wait.flags & NW_WAIT_NO_DEADLINE);
    if (!is_unanswered(endpoint) || !is_watched || follows_a_stall(graph, endpoint))
        return false;
    if (severity >= STALLED || misses_its_listener(graph, endpoint) ||
        (endpoint->kind == NW_ENDPOINT_LIMIT && endpoint->call == NW_ID_accept &&
         dropped_a_client(endpoint)))
        return true;
    if (endpoint->caller == NW_FROM_NCCL && endpoint->kind != NW_ENDPOINT_LIMIT &&
        !holds_up_nccl(endpoint))
        return false;

    bool job_stalled = graph->hung_since != NEVER;
    if (endpoint->failed_ns <= endpoint->succeeded_ns)
        return job_stalled && severity >= LASTING;
    if (moved_on_from(endpoint, endpoint->failed_ns))
        return false;
    bool between_peers = endpoint->caller == NW_FROM_NCCL || endpoint->caller == NW_FROM_GLOO;
    return (between_peers && job_stalled && endpoint->kind == NW_ENDPOINT_CONNECT) ||
           ended_the_process(endpoint, job_stalled);
}

static int most_telling_first(const void *a, const void *b)
{
    const struct endpoint *first = *(struct endpoint *const *)a;
    const struct endpoint *second = *(struct endpoint *const *)b;
    if (first->rendezvous != second->rendezvous)
        return ORDER(second->rendezvous, first->rendezvous);
    /* A name's IPv6 address often fails too, for a reason that is beside the point. */
    return ORDER(nw_is_ipv4(&second->address), nw_is_ipv4(&first->address));
}

GPtrArray *fatal_endpoints(const struct graph *graph, enum nw_endpoint_kind kind)
{
    GPtrArray *fatal = g_ptr_array_new();
    EACH (struct node, node, graph->of_kind[NODE_ENDPOINT])
        if (node->endpoint->kind == kind && !node->follows)
            g_ptr_array_add(fatal, (void *)node->endpoint);
    g_ptr_array_sort(fatal, most_telling_first);
    return fatal;
}

const struct endpoint *open_peer_wait(const struct process *process)
{
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints) {
        const struct wait *wait = &endpoint->wait;
        if (endpoint->kind != NW_ENDPOINT_WAITER || endpoint->wait.stall.severity < LASTING ||
            is_key_wait(endpoint) || is_lock_file_wait(endpoint) || is_queue_wait(endpoint))
            continue;
        if (!(wait->flags & NW_WAIT_POLLED) || wait->seen_ns + NW_SECOND > process->heartbeat_ns ||
            failed_soon_after(process, wait->seen_ns))
            return endpoint;
    }
    return NULL;
}

bool is_cut_off(const struct endpoint *endpoint)
{
    const struct process *process = endpoint->process;
    return endpoint->rendezvous && endpoint->cuts && endpoint->caller != NW_FROM_NCCL &&
           process->ending == NW_ENDING_EXIT && failed_soon_after(process, endpoint->cut_ns) &&
           !worked_after(process, endpoint->cut_ns);
}

bool was_cut_off(const struct process *process)
{
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
        if (is_cut_off(endpoint))
            return true;
    return false;
}

/* An elastic job runs without the nodes that come after it is full. Its store's host is none. */
static bool may_be_a_spare_node(const struct endpoint *wait)
{
    const struct process *process = wait->process;
    const char *nodes = process_fact(process, "flag.nnodes");
    bool hosts_the_store = false;
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
        hosts_the_store |= endpoint->caller == NW_FROM_TORCH && is_listening(endpoint);
    return is_torchrun_wait(wait) && !hosts_the_store &&
           (process->job->ranks->len || (nodes && strchr(nodes, ':')));
}

const struct endpoint *failed_peer_wait(const struct job *job)
{
    if (!has_waits(job, WAIT_AT_ENDPOINT))
        return NULL;
    EACH (struct process, process, job->processes) {
        const struct endpoint *wait = open_peer_wait(process);
        bool may_idle = wait && wait->wait.flags & NW_WAIT_NO_DEADLINE;
        if (wait && !may_be_a_spare_node(wait) &&
            (!may_idle || (wait->error == ETIMEDOUT && process->ranks->len)) &&
            (wait->wait.stall.severity >= STALLED ||
             (process->exit_status && !was_cut_off(process))))
            return wait;
    }
    return NULL;
}

bool dialled_store_in_vain(const struct process *process)
{
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
        if (is_store_client(endpoint) && is_unanswered(endpoint))
            return true;
    return false;
}
