#include "model/events.h"

#include "ncclwatch/cuda_abi.h"

static void *launch_key(uint32_t comm, uint64_t launch)
{
    return GSIZE_TO_POINTER((uint64_t)comm << 44 ^ launch);
}

static uint64_t time_until_end(const struct process *process, uint64_t since_ns)
{
    return MAX(MAX(process->info.heartbeat_ns, process->info.ended_ns), since_ns) - since_ns;
}

static void judge_call(struct event *event, const struct process *process)
{
    const struct nw_op *op = event->op;
    const struct nw_comm *comm = event->member ? &event->member->entry : NULL;
    bool is_tracked = comm && op->launch && !(comm->flags & NW_COMM_UNTRACKED);
    event->is_open = op->result == NW_RESULT_OPEN;
    if (event->is_open) {
        event->state = "not-returned";
        event->host_ns = time_until_end(process, op->entered_ns);
    } else if (nw_nccl_failed(op->result)) {
        event->state = "failed";
    } else if (!is_tracked) {
        event->state = op->captured ? "captured" : "returned";
    } else {
        event->is_open = op->launch > comm->launches.completed;
        event->state = !event->is_open                        ? "completed"
                       : op->launch <= comm->launches.started ? "started"
                                                              : "enqueued";
    }
}

/* A launch's time goes to the last call in it. */
static void add_calls(GArray *events, const struct process *process, const GArray *ops, guint most,
                      GHashTable *timings)
{
    for (guint i = ops->len; i-- > ops->len - MIN(most, ops->len);) {
        const struct nw_op *op = &g_array_index(ops, struct nw_op, i);
        struct event event = {EVENT_CALL, op->entered_ns, op->host_ns, .op = op,
                              .member = process_member(process, op->comm)};
        void *timing;
        if (op->launch &&
            g_hash_table_steal_extended(timings, launch_key(op->comm, op->launch), NULL, &timing))
            event.gpu_ns = ((const struct nw_timing *)timing)->gpu_ns;
        judge_call(&event, process);
        g_array_append_val(events, event);
    }
}

static void add_endpoint(GArray *events, const struct process *process,
                         const struct nw_endpoint *entry)
{
    struct event event = {EVENT_STARTUP, entry->first_ns, entry->spent_ns, .endpoint = entry};
    event.is_open = entry->flags & NW_ENDPOINT_PENDING;
    bool failed = entry->failed_ns > entry->succeeded_ns;
    event.state = failed ? "failed" : event.is_open ? "not-returned" : "returned";
    if (event.is_open)
        event.host_ns = time_until_end(process, entry->first_ns);
    else if (failed)
        event.host_ns = MAX(entry->failed_ns, entry->first_ns) - entry->first_ns;
    if (entry->id && entry->first_ns)
        g_array_append_val(events, event);
}

static int by_time(const void *a, const void *b)
{
    const struct event *first = a;
    const struct event *second = b;
    if (first->time_ns == second->time_ns && first->op && second->op)
        return ORDER(first->op->sequence, second->op->sequence);
    return ORDER(first->time_ns, second->time_ns);
}

GArray *list_events(const struct process *process, const struct trace *trace, guint most_calls)
{
    GArray *events = g_array_new(false, false, sizeof(struct event));
    g_autoptr(GHashTable) timings = g_hash_table_new(NULL, NULL);
    EACH_ENTRY (struct nw_timing, timing, trace->sections[NW_SECTION_TIMINGS])
        g_hash_table_insert(timings, launch_key(timing->comm, timing->launch), timing);
    add_calls(events, process, trace->sections[NW_SECTION_SETUP], G_MAXUINT, timings);
    add_calls(events, process, trace->sections[NW_SECTION_OPS], most_calls, timings);
    EACH_ENTRY (const struct nw_endpoint, entry, trace->sections[NW_SECTION_ENDPOINTS])
        add_endpoint(events, process, entry);
    EACH_ENTRY (const struct nw_incident, incident, trace->sections[NW_SECTION_INCIDENTS]) {
        struct event event = {EVENT_INCIDENT, incident->time_ns, .incident = incident,
                              .member = process_member(process, incident->comm)};
        g_array_append_val(events, event);
    }
    g_array_sort(events, by_time);
    return events;
}

static char *describe_incident(const struct nw_incident *incident)
{
    const struct nw_gpu_fault *fault = nw_gpu_fault(incident->result);
    struct nw_words call = nw_describe_call(&incident->args);
    struct nw_words waited = nw_duration(incident->waited_ns);
    switch (incident->kind) {
    case NW_INCIDENT_STALL:
        return g_strdup_printf("STALL after %s in %s", waited.text,
                               incident->text[0] ? incident->text : call.text);
    case NW_INCIDENT_RECOVERY:
        return g_strdup_printf("RECOVERED after %s", waited.text);
    case NW_INCIDENT_NCCL_ERROR:
        return g_strdup_printf("ERROR %u from %s: %s", incident->result, call.text, incident->text);
    case NW_INCIDENT_CUDA_ERROR:
        return g_strdup_printf("ERROR %u from the CUDA driver: %s", incident->result,
                               fault ? fault->words : "a query failed");
    default:
        return g_strdup_printf("incident %u", incident->kind);
    }
}

char *describe_event(const struct event *event)
{
    const struct nw_endpoint *entry = event->endpoint;
    if (event->op)
        return g_strdup(nw_describe_call(&event->op->args).text);
    if (event->incident)
        return describe_incident(event->incident);
    g_autofree char *what = plain_copy(nw_describe_endpoint(entry).text);
    return g_strdup_printf("%s, by %s%s%s", what, entry->library,
                           entry->attempts > 1 ? words(", %u times", entry->attempts).text : "",
                           entry->failed_ns > entry->succeeded_ns
                               ? words(": %s", nw_describe_error(entry->error).text).text
                               : "");
}

const struct rank *event_rank(const struct process *process, const struct event *event)
{
    if (event->member && event->member->rank)
        return event->member->rank;
    return process->ranks->len ? process->ranks->pdata[0] : NULL;
}
