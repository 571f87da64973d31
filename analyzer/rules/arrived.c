/* Every rank reached the same call and it never finished: transport-stall, or gpu-stall inside a
 * graph. Nothing within a process can prove either. Where the links say more, links.c speaks. */
#include "model/attempt.h"
#include "model/symbols.h"
#include "report/settings.h"
#include "report/store_file.h"
#include "rules/rules.h"

static bool spans_hosts(const struct group *group)
{
    const struct process *first = ((const struct member *)group->members->pdata[0])->process;
    EACH (struct member, member, group->members) {
        const struct process *process = member->process;
        /* NCCL takes ranks with different NCCL_HOSTIDs for different hosts. */
        if (!same_host(process, first) || g_strcmp0(process_setting(process, "NCCL_HOSTID"),
                                                    process_setting(first, "NCCL_HOSTID")))
            return true;
    }
    return false;
}

static void advise_on_network(struct finding *finding, const struct process *process)
{
    const char *interface = process_setting(process, "NCCL_SOCKET_IFNAME");
    say(finding->fix,
        "Check the links between the hosts%s with `ip -s link` and `ibstat`, and any "
        "firewall. Rerun with NCCL_DEBUG=INFO to see which path NCCL takes.",
        interface ? words(" (NCCL_SOCKET_IFNAME=%s)", interface).text : "");
}

static void advise_on_transport(struct finding *finding, const struct pending_op *pending)
{
    const struct process *process = ((const struct member *)pending->waiters->pdata[0])->process;
    if (spans_hosts(pending->group))
        advise_on_network(finding, process);
    advise_on_stuck_peer_access(finding, process);
    advise_on_own_all_reduce(finding, process->job);
}

/* A rank that is ahead has finished its own part. It did not skip anything, and nor did the rest.
 */
static bool say_who_is_ahead(struct finding *finding, const struct pending_op *pending)
{
    g_autoptr(GPtrArray) ahead = g_ptr_array_new();
    if (pending->kind == NW_SEQUENCE_COLLECTIVE)
        EACH (struct member, member, pending->group->members)
            if (answering_sequence(pending, member)->completed >= pending->need)
                g_ptr_array_add(ahead, member);
    if (ahead->len)
        say(finding->evidence,
            "%s finished that call, which a rank can do before its data has "
            "arrived. Completed counts differ, but no rank skipped a call.",
            name_members(ahead).text);
    return ahead->len;
}

static bool watches_every_stream(const struct pending_op *pending)
{
    EACH (struct member, waiter, pending->waiters)
        if (member_wait(waiter, WAIT_FOR_LAUNCH)->flags & NW_WAIT_SEVERAL_STREAMS)
            return false;
    return true;
}

/* Whether every rank's calls are known in full, and so were compared. */
static bool all_were_compared(const struct pending_op *pending)
{
    EACH (struct member, member, pending->group->members)
        if (!is_traced(member->view) || !member_counts_exact(member))
            return false;
    return pending->kind >= NW_SEQUENCE_SEND ||
           pending->group->ranks_traced == pending->group->size;
}

static void describe_transport(struct finding *finding, const struct pending_op *pending)
{
    const char *call = name_pending_call(pending);
    finding->cause = CAUSE_TRANSPORT_STALL;
    summarize(finding, "all ranks reached the same %s, and it never finished",
              call ? call : "call");
    say_who_is_ahead(finding, pending);
    if (pending->first > 1)
        say(finding->evidence, "Earlier calls completed, so this path used to work");
    advise_on_transport(finding, pending);
    if (all_were_compared(pending))
        say(finding->ruled_out, "a skipped or mismatched call");
    if (!watches_every_stream(pending) || !pending->reached_by_a_stream)
        doubt(finding, POSSIBLE);
    else
        say(finding->ruled_out, "a busy GPU (every stream reached the call)");
}

static bool sees_every_gpu(const struct pending_op *pending)
{
    EACH (struct member, waiter, pending->waiters)
        if (!knows(waiter->view, ASPECT_GPU))
            return false;
    return true;
}

static void advise_on_guessed_gpu(struct finding *finding, const struct process *process)
{
    if (!process_fact(process, "barrier.guessed-gpu"))
        return;
    say(finding->evidence, "PyTorch had to guess the GPU of %s%s", name_process(process).text,
        cite_fact(process, "barrier.guessed-gpu").text);
    say(finding->fix, "Call `torch.cuda.set_device(local_rank)` first, and pass that device to "
                      "init_process_group as `device_id`.");
}

/* With the nccl2 backend, a rank that comes after its peers' timeout fails in that call, and only
 * then dumps. The times may be from different hosts' clocks. */
static bool describe_late_arrival(struct finding *finding, const struct pending_op *pending)
{
    const struct wait *first = NULL;
    EACH (struct member, waiter, pending->waiters) {
        const struct wait *wait = member_wait(waiter, WAIT_FOR_LAUNCH);
        if (!process_fact(waiter->view, DUMPS_ALONE) || !wait->expired_ns)
            return false;
        first = first && first->expired_ns <= wait->expired_ns ? first : wait;
    }
    g_autoptr(GPtrArray) late = g_ptr_array_new();
    EACH (struct member, waiter, pending->waiters)
        if (member_wait(waiter, WAIT_FOR_LAUNCH)->since_ns >= first->expired_ns)
            g_ptr_array_add(late, waiter);
    if (!late->len)
        return false;
    const struct wait *example = member_wait(late->pdata[0], WAIT_FOR_LAUNCH);
    finding->cause = CAUSE_RANK_ABSENT;
    blame_members(finding, late);
    summarize(finding, "%s made the call only after its peers' timeout", name_members(late).text);
    say(finding->evidence, "By its host's clock, %s came %s after the first rank%s",
        name_process(((const struct member *)late->pdata[0])->process).text,
        nw_duration(example->since_ns - first->since_ns).text, cite(example->cited).text);
    say(finding->fix, "Find what it did before that call. If that may take so long, as with a "
                      "checkpoint, raise the timeout.");
    return true;
}

/* Dumps and logs show that a call was enqueued, and not whether any GPU has started it. */
static void describe_enqueued(struct finding *finding, const struct pending_op *pending)
{
    const struct member *waiter = pending->waiters->pdata[0];
    const char *call = name_pending_call(pending);
    doubt(finding, POSSIBLE);
    if (say_who_is_ahead(finding, pending)) {
        finding->cause = CAUSE_TRANSPORT_STALL;
        summarize(finding, "%s never finished a call that its peers finished",
                  name_members(pending->waiters).text);
        advise_on_transport(finding, pending);
        return;
    }
    if (describe_late_arrival(finding, pending))
        return;
    if (pending->group->members->len == 1) {
        summarize(finding, "%s timed out in %s, and nothing shows where its peers were",
                  name_members(pending->waiters).text, call ? call : "a call");
        say(finding->fix,
            "Add the other ranks' logs: the rank that reports a timeout is seldom at fault.");
        advise_on_flight_recorder(finding);
        advise_on_next_hang(finding);
        return;
    }
    summarize(finding, "every rank seen made the same %s, and it never finished",
              call ? call : "call");
    if (pending->first == 1) {
        finding->cause = CAUSE_TRANSPORT_STALL;
        say(finding->evidence, "It is the group's first call, so no data has ever passed that way");
        advise_on_guessed_gpu(finding, waiter->process);
        advise_on_transport(finding, pending);
    }
    say(finding->evidence, "A stuck kernel on one GPU, a broken link and a skipped call that "
                           "bypasses PyTorch all look like this");
    if (waiter->process->attempt && !waiter->process->attempt->size)
        say(finding->fix, "If the job has more ranks than these, look at those first.");
    say(finding->fix, "Rerun under `ncclwatch run -- COMMAND`, which tells these apart.%s",
        process_fact(waiter->view, DUMPS_ALONE)
            ? ""
            : " With TORCH_NCCL_ENABLE_TIMING=1, dumps show whose GPU never started the call "
              "(not with PyTorch's nccl2 backend).");
}

static void describe_on_host(struct finding *finding, const struct pending_op *pending)
{
    const char *call = name_pending_call(pending);
    finding->cause = CAUSE_TRANSPORT_STALL;
    if (pending->direct) {
        summarize(finding, "a send and its receive both wait, and nothing arrives");
        say(finding->fix, "Check that the send and the receive have the same tag.");
        doubt(finding, POSSIBLE);
    } else {
        summarize(finding, "all ranks reached the same %s, and it never finished",
                  call ? call : "call");
        say(finding->fix, "Check that every rank passes the same sizes.");
    }
    say(finding->fix, "Check the links between the hosts with `ip -s link`, and any firewall.");
}

static void describe_graph(struct finding *finding, const struct job *job,
                           const struct pending_op *pending)
{
    finding->cause = CAUSE_GPU_STALL;
    summarize(finding, "all ranks launched the same CUDA graph, and it never finished");
    say(finding->evidence,
        "Inside a graph, a stuck kernel on one rank looks like a stuck transport");
    advise_without_graphs(finding, job);
    advise_on_own_all_reduce(finding, job);
    if (all_were_compared(pending))
        say(finding->ruled_out, "a skipped launch or a mismatch");
}

static const char *find_nvls_function(const struct stack *stack)
{
    for (const struct frame *frame = stack->native; frame; frame = frame->caller) {
        const GArray *places = places_of(frame);
        EACH_ENTRY (const struct place, place, places)
            if (place->function &&
                (strstr(place->function, "cuMulticast") || strstr(place->function, "ncclNvls")))
                return place->function;
    }
    return NULL;
}

/* On one host, no network lies between the ranks, and NVLS is the fabric that init sets up. */
static void advise_on_setup(struct finding *finding, const struct pending_op *pending)
{
    const struct process *process = ((const struct member *)pending->waiters->pdata[0])->process;
    const struct snapshot *snapshot = snapshot_at(process, NEVER);
    const char *function = NULL;
    for (guint i = 0; snapshot && !function && i < snapshot->threads->len; i++)
        function = find_nvls_function(g_array_index(snapshot->threads, struct thread, i).stack);
    if (function)
        say(finding->evidence, "%s is in %s, which sets up NVLS", name_process(process).text,
            function);
    bool may_be_nvls = nccl_number(process, "NCCL_NVLS_ENABLE", 2) != 0;
    if (!function && (spans_hosts(pending->group) || !may_be_nvls))
        advise_on_network(finding, process);
    if (function || may_be_nvls)
        advise_on_nvls(finding, process);
}

static void describe_setup(struct finding *finding, const struct pending_op *pending)
{
    const char *call = name_pending_call(pending);
    summarize(finding, "all ranks entered %s, and it never returned", call ? call : "the call");
    advise_on_setup(finding, pending);
    if (pending->group->ranks_traced == pending->group->size)
        say(finding->ruled_out, "a missing rank");
}

/* A rank that has started a graph may not have got to this call within it. */
static bool any_is_in_a_graph(const struct pending_op *pending)
{
    const GPtrArray *parties =
        pending->kind == NW_SEQUENCE_COLLECTIVE ? pending->group->members : pending->waiters;
    EACH (struct member, party, parties) {
        const struct sequence *sequence = member_sequence(party, pending->kind, pending->peer);
        if (sequence->front.call == NW_ID_cuGraphLaunch && sequence->completed < pending->need)
            return true;
    }
    return false;
}

/* Not counting those that may only be waiting for the nearest. */
static guint count_separate(const struct graph *graph)
{
    g_autoptr(GPtrArray) nearest = list_of(graph->stuck_ops->pdata[0]);
    g_autoptr(GPtrArray) behind = nodes_leading_to(graph, nearest);
    guint count = graph->stuck_ops->len + 1;
    EACH (struct node, node, behind)
        count -=
            node->kind == NODE_PENDING_OP && !node->awaits->len && !node->leads_to && node->reached;
    return count;
}

void rule_all_arrived(const struct graph *graph, GPtrArray *candidates)
{
    const struct node *links = only_node(graph, NODE_LINKS);
    if (!graph->stuck_ops->len || (links && !links->leads_to))
        return;
    const struct node *nearest = graph->stuck_ops->pdata[0];
    const struct pending_op *pending = nearest->pending;
    struct finding *finding = propose_for_stuck_ops(graph, candidates);

    if (pending->group->kind == GROUP_GLOO && pending->kind == NW_SEQUENCE_NONE &&
        never_met_without_a_tcp_store(graph->job))
        describe_store_file(finding, graph->job);
    else if (pending->group->kind != GROUP_NCCL)
        describe_on_host(finding, pending);
    else if (pending->kind == NW_SEQUENCE_NONE || pending->kind == NW_SEQUENCE_SETUP)
        describe_setup(finding, pending);
    else if (any_is_in_a_graph(pending))
        describe_graph(finding, graph->job, pending);
    else if (!sees_every_gpu(pending))
        describe_enqueued(finding, pending);
    else
        describe_transport(finding, pending);
    if (pending->group->kind == GROUP_NCCL)
        say_differences(finding);
    guint others = count_separate(graph) - 1;
    if (others)
        say(finding->evidence, "%u other %s stuck in the same way", others,
            plural(others, "call is", "calls are"));
}
