/* Hangs that the evidence does not explain: the suspects have no trace or an old one, or there are
 * no suspects. */
#include "report/failures.h"
#include "rules/rules.h"

#define MISSED_COPIES 10

struct suspects {
    GArray *culprits;
    GHashTable *numbers;
    const struct pending_op *first;
};

static void add_suspects(struct suspects *suspects, const struct pending_op *pending,
                         const struct job *job)
{
    g_autoptr(GArray) missing = untraced_members(pending->group, job);
    suspects->first = suspects->first ? suspects->first : pending;
    EACH_ENTRY (const struct untraced, member, missing) {
        struct culprit culprit = {member->number, member->group_rank, NULL, 0};
        bool is_awaited = pending->kind < NW_SEQUENCE_SEND || member->group_rank == pending->peer;
        if (pending->group != suspects->first->group || pending->group->kind >= GROUP_STORE)
            culprit.group_rank = UNKNOWN_RANK;
        if (is_awaited && (member->number >= 0 ? g_hash_table_add(suspects->numbers,
                                                                  GINT_TO_POINTER(member->number))
                                               : pending == suspects->first))
            g_array_append_val(suspects->culprits, culprit);
    }
}

static void describe(struct finding *finding, const struct pending_op *pending)
{
    struct nw_words who = name_culprits(finding->culprits);
    const struct member *waiter = pending->waiters->pdata[0];
    say_who_waits(finding, pending);
    if (pending->kind == NW_SEQUENCE_NONE) {
        summarize(finding, "%s never joined the communicator", who.text);
        say(finding->evidence, "Nothing shows %s calling init", who.text);
        say(finding->fix,
            "Check that the launcher started %d ranks. If it did, %s failed or got stuck before "
            "NCCL's init: run `ncclwatch inspect` on its host, or add its log to this report.",
            pending->group->size, who.text);
    } else if (is_traced(waiter->view)) {
        summarize(finding, "every traced rank has arrived; the %s %s, untraced",
                  plural(finding->culprits->len, "suspect is", "suspects are"), who.text);
    } else {
        summarize(finding, "the suspect is %s, of whose calls there is no record", who.text);
    }
    say(finding->fix,
        is_traced(waiter->view)
            ? "If it ran on another host or without LD_PRELOAD, get its trace and report "
              "on all of them together."
            : "If it ran on another host, add that host's files. If it left none, it was "
              "probably dead or frozen: read the end of its log, and `dmesg -T` on its host.");
    if (finding->culprits->len > pending->waiters->len)
        doubt(finding, POSSIBLE); /* more likely, these are one host's traces of many */
}

static void find_culprits_processes(struct finding *finding, const struct job *job)
{
    EACH_ENTRY (struct culprit, culprit, finding->culprits) {
        const struct rank *rank = job_rank(job, culprit->rank);
        culprit->process = rank ? rank->process : NULL;
        culprit->pid = rank ? rank->process->pid : 0;
    }
}

/* With the nccl2 backend, a rank that is alive and in no call leaves no dump, just as a dead one.
 * A log may tell which it was. */
static void describe_missing_dump(struct finding *finding, const struct pending_op *pending,
                                  const struct job *job)
{
    struct nw_words who = name_culprits(finding->culprits);
    int dumps = 0;
    EACH (struct rank, rank, job->ranks)
        dumps += process_fact(rank->process, DUMPS_ALONE) != NULL;
    find_culprits_processes(finding, job);
    say_who_waits(finding, pending);
    say(finding->evidence, "With PyTorch's nccl2 backend, a rank dumps only when a call of its own "
                           "times out or fails");
    if (culprits_were_ended(finding)) {
        summarize(finding, "%s never made the call that the others waited for", who.text);
        /* Where other dumps are missing too, it may itself have waited for one of those ranks. */
        describe_silent_absence(finding, dumps + 1 == job->ranks_expected ? (guint)dumps : 1);
    } else {
        summarize(finding, "the suspect is %s, from which there is no dump", who.text);
        say(finding->fix,
            "If it ran on another host, add that host's files. Else it was busy elsewhere, took "
            "another branch, or was dead or frozen: read the end of its log.");
    }
    advise_on_next_hang(finding);
}

/* In a log, a rank that waits reports a timeout, and one that never made the call says nothing. But
 * so does one whose lines were left out, or that was ended before its own timeout. */
static void describe_silence(struct finding *finding, const struct pending_op *pending)
{
    const struct process *waiter = ((const struct member *)pending->waiters->pdata[0])->process;
    const char *call = nw_call_name(pending->args.call);
    struct nw_words who = name_culprits(finding->culprits);
    find_culprits_processes(finding, waiter->job);
    say_who_waits(finding, pending);
    if (finding->culprits->len > pending->waiters->len || process_fact(waiter, LINES_WERE_FOLDED)) {
        g_array_set_size(finding->culprits, 0);
        summarize(finding, "%s timed out in %s, and the logs don't show where the others were",
                  name_members(pending->waiters).text, call);
        say(finding->fix, "Add the other ranks' logs. If they do have no timeout, look for a call "
                          "that only these ranks make.");
    } else if (culprits_were_ended(finding)) {
        summarize(finding, "%s never called %s", who.text, call);
        describe_silent_absence(finding, pending->waiters->len);
    } else {
        summarize(finding, "the suspect is %s, from which the logs hold no timeout", who.text);
        say(finding->fix,
            "Read its own log: it had died, was still busy, as with data or a checkpoint, "
            "or took another branch. If that log is elsewhere, add it.");
    }
    if (pending->first == 1 && !culprits_were_ended(finding))
        say(finding->fix, "It is the group's first call. If all ranks do time out in it, try "
                          "`NCCL_P2P_DISABLE=1`, or across hosts set `NCCL_SOCKET_IFNAME`.");
    advise_on_flight_recorder(finding);
    advise_on_next_hang(finding);
}

/* The others have published many times since, so its host is down, or cut off from the folder. */
static bool has_stopped_publishing(const struct process *process)
{
    int64_t age = process->job->last_seen - process_last_seen(process);
    return process->clock_aligned && age > (int64_t)usual_deadline(process) / 2 &&
           age / MISSED_COPIES > (int64_t)process->copy_interval_ns;
}

void rule_old_copies(const struct graph *graph, GPtrArray *candidates)
{
    g_autoptr(GPtrArray) unseen = g_ptr_array_new();
    const struct node *node = NULL;
    EACH (struct node, each, graph->of_kind[NODE_UNSEEN]) {
        if (each->via && each->via->pending && !each->follows && is_traced(each->process)) {
            node = node ? node : each;
            g_ptr_array_add(unseen, each->rank);
        }
    }
    if (!node)
        return;
    const struct pending_op *pending = node->via->pending;
    const struct process *first = ((const struct rank *)unseen->pdata[0])->process;
    struct finding *finding = propose(candidates, TIER_GUESS, node->via, CAUSE_UNKNOWN, POSSIBLE);
    summarize(finding, "the job is stalled, and the copies of some traces are too old to say why");
    say_who_waits(finding, pending);
    say(finding->evidence, "The last copy from %s predates that wait", name_ranks(unseen).text);
    EACH (struct rank, rank, unseen)
        if (has_stopped_publishing(rank->process))
            blame(finding, rank);
    say(finding->fix,
        "Run the report again in %s, when each will have published. If that changes nothing, check "
        "that %s is up, and fetch its live traces from %s.",
        nw_duration(first->copy_interval_ns / NW_POLLS_A_COPY + NW_SECOND).text, first->host,
        process_fact(first, "folder") ? process_fact(first, "folder") : "its local disk");
}

void rule_untraced(const struct graph *graph, GPtrArray *candidates)
{
    const struct job *job = graph->job;
    g_autoptr(GArray) culprits = g_array_new(false, false, sizeof(struct culprit));
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) groups = g_hash_table_new(NULL, NULL);
    struct suspects suspects = {culprits, numbers, NULL};
    const struct node *first = NULL;
    EACH (struct node, node, graph->reached) {
        if (node->kind != NODE_UNTRACED || !node->pending || node->leads_to & LEADS_TO_FAULT ||
            (node->pending->kind < NW_SEQUENCE_SEND &&
             !g_hash_table_add(groups, node->pending->group)))
            continue;
        first = first ? first : node;
        add_suspects(&suspects, node->pending, job);
    }
    if (!first)
        return;
    bool creating = suspects.first->kind == NW_SEQUENCE_NONE;
    struct finding *finding =
        propose(candidates, is_benign(first) ? TIER_BENIGN : TIER_GUESS, first->via,
                creating ? CAUSE_MISSING_AT_INIT : CAUSE_UNKNOWN, creating ? LIKELY : POSSIBLE);
    if ((int)job->ranks->len < job->ranks_expected)
        last_candidate(candidates)->note =
            g_strdup_printf("Some wait for %s, untraced, which the same cause may hold up",
                            name_culprits(culprits).text);
    g_array_append_vals(finding->culprits, culprits->data, culprits->len);
    const struct member *waiter = suspects.first->waiters->pdata[0];
    if (waiter->view->source->trust == TRUST_LOG && !has_traces(job))
        describe_silence(finding, suspects.first);
    else if (process_fact(waiter->view, DUMPS_ALONE) && !has_traces(job))
        describe_missing_dump(finding, suspects.first, job);
    else
        describe(finding, suspects.first);
}

/* It sorts last, so it stands only where no other finding does, or all of them are benign. */
void rule_unknown(const struct graph *graph, GPtrArray *candidates)
{
    const struct node *longest = NULL;
    EACH (struct node, node, graph->reached)
        if (node->stall.severity >= STALLED && !is_benign(node) &&
            (!longest || node->stall.waited_ns > longest->stall.waited_ns))
            longest = node;
    if (!longest)
        return;
    struct finding *finding = propose(candidates, TIER_GUESS, longest, CAUSE_UNKNOWN, POSSIBLE);
    last_candidate(candidates)->began = NEVER;
    summarize(finding, "a wait passed its deadline, and %s don't say why", name_inputs(graph->job));
    const struct wait *wait = longest->wait;
    if (longest->pending) {
        say_who_waits(finding, longest->pending);
    } else {
        say(finding->evidence, "%s waited %s in %s", name_process(longest->process).text,
            nw_duration(longest->stall.waited_ns).text,
            !wait            ? "a wait for its GPU"
            : wait->endpoint ? describe_endpoint(wait->endpoint).text
                             : nw_describe_call(&wait->call).text);
        advise_stack_dump(finding, longest->process);
    }
    if (longest->process && is_traced(longest->process) && !longest->process->has_called_nccl)
        say(finding->fix, "Read each rank's log from where that wait began.");
    else
        say(finding->fix, has_traces(graph->job)
                              ? "Rerun with NCCL_DEBUG=INFO and a larger NCCLWATCH_SIZE."
                              : "Rerun under `ncclwatch run -- COMMAND`, with NCCL_DEBUG=INFO.");
}

void rule_unrecorded_stall(const struct graph *graph, GPtrArray *candidates)
{
    EACH (struct process, process, graph->job->processes) {
        const struct incident *stall = stall_without_a_wait(process);
        if (!stall)
            continue;
        struct finding *finding = propose(candidates, TIER_GUESS, NULL, CAUSE_UNKNOWN, POSSIBLE);
        uint64_t since_deadline = MAX(process->heartbeat_ns, stall->time_ns) - stall->time_ns;
        last_candidate(candidates)->unrecorded_stall_ns = stall->waited_ns + since_deadline;
        summarize(finding, "a wait passed its deadline, and the trace had no room to record it");
        say(finding->evidence, "%s passed a deadline after %s in %s, and has not recovered",
            name_process(process).text, nw_duration(stall->waited_ns).text, stall->text);
        say(finding->fix, "Rerun with a larger NCCLWATCH_SIZE. Until then, the stacks show where "
                          "each rank is.");
        return;
    }
}
