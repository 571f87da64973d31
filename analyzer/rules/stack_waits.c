/* Ranks whose stacks show them waiting for their peers. A stack shows neither the group nor the
 * call's number, so whoever is at fault is found by elimination, and is at most likely. */
#include "graph/activity.h"
#include "graph/servers.h"
#include "graph/stack_parting.h"
#include "model/own_code.h"
#include "report/places.h"
#include "report/stacks.h"
#include "report/why.h"
#include "rules/rules.h"

#define PLACES_NAMED 3

static const struct endpoint *wait_of(const struct rank *rank)
{
    return open_peer_wait(rank->process);
}

static const struct thread *thread_of(const struct rank *rank)
{
    return leading_thread(snapshot_at(rank->process, NEVER));
}

static const struct frame *site_of(const struct rank *rank)
{
    return thread_of(rank) ? own_python_frame(thread_of(rank)->stack) : NULL;
}

/* "all_reduce at step (train.py:40)" */
static struct nw_words describe_wait(const struct rank *rank)
{
    const char *call = wait_of(rank) ? wait_of(rank)->name : "a call";
    return site_of(rank) ? words("%s at %s", call, name_frame(site_of(rank)).text)
                         : words("%s", call);
}

static int largest_first(const void *a, const void *b)
{
    return ORDER((*(GPtrArray *const *)b)->len, (*(GPtrArray *const *)a)->len);
}

static struct nw_words function_of(const struct rank *rank)
{
    return words("%s", wait_of(rank) && wait_of(rank)->wait.function ? wait_of(rank)->name : "");
}

/* Lists of the ranks that have the same key, the largest first. */
static GPtrArray *sides_by(const GPtrArray *ranks, struct nw_words (*key_of)(const struct rank *))
{
    g_autoptr(GHashTable) index = new_index();
    GPtrArray *sides = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    EACH (struct rank, rank, ranks)
        if (index_add(index, key_of(rank).text, rank))
            g_ptr_array_add(sides, g_ptr_array_ref(index_get(index, key_of(rank).text)));
    g_ptr_array_sort(sides, largest_first);
    return sides;
}

static void say_waiters(struct finding *finding, const struct node *node)
{
    g_autoptr(GPtrArray) sides = sides_by(node->waiters, describe_wait);
    uint64_t watched = node->wait->waited_ns;
    for (guint i = 0; i < MIN(sides->len, PLACES_NAMED); i++) {
        const GPtrArray *side = sides->pdata[i];
        const struct rank *first = side->pdata[0];
        say(finding->evidence, "%s %s in %s%s%s", name_ranks(side).text,
            watched ? "stayed" : plural(side->len, "is", "are"), describe_wait(first).text,
            watched && !i ? words(", for all of the %s watched", nw_duration(watched).text).text
                          : "",
            wait_of(first) ? cite(wait_of(first)->wait.cited).text : "");
    }
    if (sides->len > PLACES_NAMED)
        say(finding->evidence, "Other ranks wait in %u more places", sides->len - PLACES_NAMED);
}

static bool is_starting_up(const struct node *node)
{
    EACH (struct rank, rank, node->waiters)
        if (!wait_of(rank) || wait_of(rank)->wait.seen_in != IN_RENDEZVOUS)
            return false;
    return true;
}

static void advise_on_absence(struct finding *finding, const struct graph *graph,
                              const struct rank *rank, const struct rank *waiter)
{
    const struct thread *thread = thread_of(rank);
    const struct stack *stack = thread ? thread->stack : NULL;
    struct nw_words place = site_of(rank) ? name_frame(site_of(rank)) : words("its stack");
    if (!stack)
        advise_stack_dump(finding, rank->process);
    else if (has_frame_in(stack, "/pdb.py"))
        say(finding->fix, "It is at a debugger's prompt. Remove the breakpoint at %s.", place.text);
    else if (awaits_next_step(rank->process, NEVER))
        say(finding->fix, "It went back to its queue in mid-step, as after an exception that was "
                          "caught. Read its log for that.");
    else if (stack->block == NW_BLOCK_FILE_LOCK && thread->holder)
        say(finding->fix, "See why the lock's holder keeps it. On %s: `ps -fp %u`",
            rank->process->host, thread->holder);
    else if (site_of(rank))
        advise_on_place(finding, graph, rank, waiter, NULL);
    else
        say(finding->fix,
            "Look at %s for why it stays there, and for a branch that only this rank takes.",
            place.text);
}

/* An absent rank that waits for a lock that another absent rank holds is a victim too. */
static void drop_lock_waiters(GPtrArray *absent)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(NULL, NULL);
    EACH (struct rank, rank, absent)
        if (!thread_of(rank) || thread_of(rank)->stack->block != NW_BLOCK_FILE_LOCK)
            g_hash_table_insert(holders, GUINT_TO_POINTER(rank->process->pid), rank->process);
    for (guint i = absent->len; i-- > 0;) {
        const struct rank *rank = absent->pdata[i];
        const struct thread *thread = thread_of(rank);
        const struct process *holder =
            thread && thread->holder && thread->stack->block == NW_BLOCK_FILE_LOCK
                ? g_hash_table_lookup(holders, GUINT_TO_POINTER(thread->holder))
                : NULL;
        if (holder && holder->host == rank->process->host)
            g_ptr_array_remove_index(absent, i);
    }
}

static void describe_absent(struct finding *finding, const struct graph *graph,
                            const struct node *node, GPtrArray *absent)
{
    drop_lock_waiters(absent);
    const struct rank *first = absent->pdata[0];
    const struct process *process = first->process;
    bool was_watched = node->wait->waited_ns;
    bool runs = process->busy_ns || (thread_of(first) && thread_of(first)->stack->state == 'R');
    blame_ranks(finding, absent);
    finding->cause =
        is_starting_up(node) && !process->started_up_ns ? CAUSE_MISSING_AT_INIT : CAUSE_RANK_ABSENT;
    summarize(finding, "%s never got to %s, where the others wait", name_ranks(absent).text,
              node->wait->function ? node->wait->function : "the call");
    if (!was_watched)
        say(finding->evidence,
            "%s was elsewhere%s. One look can't tell whether it is stuck or slow.",
            name_rank(first).text, cite_fact(process, "stacks").text);
    else if (runs)
        say(finding->evidence,
            "%s used the CPU, with no sign of progress: it spins, or may only be slow",
            name_rank(first).text);
    else if (may_be_working(process, NEVER))
        say(finding->evidence, "%s showed too little sign of work to call it slow",
            name_rank(first).text);
    else
        say(finding->evidence, "%s showed no sign of work in that time", name_rank(first).text);
    if (node->wait->seen_in == IN_UNKNOWN || (!was_watched && runs) ||
        (absent->len > node->waiters->len && !is_starting_up(node)))
        doubt(finding, POSSIBLE);
    if (absent->len > node->waiters->len && !is_starting_up(node))
        say(finding->evidence, "Most ranks are absent, so it may be %s that made one call too many",
            name_ranks(node->waiters).text);
    advise_on_absence(finding, graph, first, node->waiters->pdata[0]);
}

static void describe_gone(struct finding *finding, const GPtrArray *gone)
{
    const struct process *first = ((const struct rank *)gone->pdata[0])->process;
    blame_ranks(finding, gone);
    describe_departure(finding, INT64_MIN, false);
    if (first->pid || first->end.kind != END_KILLED)
        return;
    summarize(finding, "%s is gone, and the others wait for it", name_ranks(gone).text);
    say(finding->evidence,
        "It joined the group, and %s has no such process now. It was killed, or it exited.",
        first->host);
    g_ptr_array_insert(finding->fix, 0, g_strdup("Read the end of its log."));
}

static void describe_idle(struct finding *finding, const struct rank *sender)
{
    g_autofree char *state = describe_state(thread_of(sender));
    finding->cause = CAUSE_IDLE;
    blame(finding, sender);
    summarize(finding, "%s is waiting for input, and the others for it", name_rank(sender).text);
    say(finding->evidence, "%s is %s", name_rank(sender).text, state);
    say(finding->fix, "Nothing, if no request is pending. If one is, look at what feeds %s.",
        name_rank(sender).text);
}

/* Every rank that was seen is waiting, so the suspects are the others. */
static void describe_unseen(struct finding *finding, const struct node *node, const struct job *job)
{
    for (int number = 0; number < job->ranks_expected; number++) {
        const struct rank *rank = job_rank(job, number);
        if (rank && !knows(rank->process, ASPECT_WAITS))
            blame(finding, rank);
        else if (!rank && g_hash_table_size(job->ranks_by_number) == job->ranks->len)
            blame_untraced(finding, number);
    }
    bool are_few = finding->culprits->len && finding->culprits->len <= node->waiters->len;
    struct nw_words who =
        finding->culprits->len ? name_culprits(finding->culprits) : words("the others");
    finding->cause = is_starting_up(node) && are_few ? CAUSE_MISSING_AT_INIT : CAUSE_UNKNOWN;
    doubt(finding, POSSIBLE);
    summarize(finding, "every rank that was seen is waiting; nothing was seen of %s", who.text);
    if (!are_few)
        g_array_set_size(finding->culprits, 0);
    if (is_starting_up(node))
        say(finding->fix, "Check that the launcher started %s, and read that log.", who.text);
    say(finding->fix,
        "On each of the job's hosts, run `ncclwatch inspect --save HOST.tar.gz`. Then "
        "give all those files to `ncclwatch report`.");
}

static bool is_between_two(const char *function)
{
    static const char *const parts[] = {"send", "recv", "mpi_wait", "mpi_test", "probe"};
    g_autofree char *lower = g_ascii_strdown(function, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (strstr(lower, parts[i]))
            return true;
    return false;
}

/* The job's source may show how `side` came to be elsewhere than `other`. */
static bool describe_way_apart(struct finding *finding, const struct graph *graph,
                               const GPtrArray *side, const GPtrArray *other)
{
    const struct process *own = ((const struct rank *)side->pdata[0])->process;
    const struct process *theirs = ((const struct rank *)other->pdata[0])->process;
    struct scope handler = find_handler_apart(graph, own, theirs);
    struct scope loop = find_loop_left(graph, own, theirs);
    if (!handler.block && !loop.block)
        return false;
    if (!finding->culprits->len || side->len > other->len)
        doubt(finding, POSSIBLE);
    g_array_set_size(finding->culprits, 0);
    blame_ranks(finding, side);
    if (handler.block) {
        summarize(finding, "%s %s in %s, perhaps after an error, and the others elsewhere",
                  name_ranks(side).text, plural(side->len, "waits", "wait"),
                  name_statement(&handler).text);
        say(finding->fix, "Python prints an uncaught error only after that block. To see it, take "
                          "the collective out of the block, and run the job again.");
        return true;
    }
    summarize(finding, "%s left the loop at %s before the others", name_ranks(side).text,
              name_line(loop.frame->file, loop.block->line).text);
    say(finding->fix,
        "Give every rank the same number of batches, as with a `DistributedSampler`. Look in that "
        "loop for a `break`, a `continue` or an `except` that only some ranks take.");
    return true;
}

/* Ranks in different calls. Those may be in one group, or wait for each other across groups. */
static bool describe_difference(struct finding *finding, const struct graph *graph,
                                const struct node *node)
{
    g_autoptr(GPtrArray) by_call = sides_by(node->waiters, function_of);
    g_autoptr(GPtrArray) by_place = sides_by(node->waiters, describe_wait);
    bool all_are_named = true;
    bool any_is_between_two = false;
    EACH (GPtrArray, side, by_call) {
        all_are_named &= function_of(side->pdata[0]).text[0] != '\0';
        any_is_between_two |= is_between_two(function_of(side->pdata[0]).text);
    }
    if (any_is_between_two) {
        finding->cause = CAUSE_DEADLOCK;
        doubt(finding, by_call->len == 1 ? LIKELY : POSSIBLE);
        summarize(finding, "every rank waits for another, and no data moves");
        say(finding->fix,
            "Check that each send meets its receive, in the same order on both ranks. "
            "Ranks that send to each other need %s.",
            node->wait->seen_in == IN_MPI ? "MPI_Isend, or MPI_Sendrecv"
                                          : "isend, or batch_isend_irecv");
        return true;
    }
    bool calls_differ = by_call->len > 1 && all_are_named;
    const GPtrArray *sides = calls_differ ? by_call : by_place;
    if (sides->len < 2 || (!calls_differ && is_starting_up(node)))
        return false;
    const GPtrArray *most = sides->pdata[0];
    bool has_majority = 2 * most->len > node->waiters->len;
    for (guint i = 1; i < sides->len && has_majority; i++)
        blame_ranks(finding, sides->pdata[i]);
    finding->cause = CAUSE_CALL_MISMATCH;
    doubt(finding, calls_differ ? LIKELY : POSSIBLE);
    if (by_place->len == 2 &&
        (describe_way_apart(finding, graph, by_place->pdata[1], by_place->pdata[0]) ||
         describe_way_apart(finding, graph, by_place->pdata[0], by_place->pdata[1])))
        return true;
    if (has_majority)
        summarize(finding, "%s %s in another call than the others",
                  name_culprits(finding->culprits).text,
                  plural(finding->culprits->len, "is", "are"));
    else
        summarize(finding, "the ranks are in different calls");
    say(finding->fix,
        "Every rank of a group must make the same calls in the same order. Look for a "
        "branch, or a loop count, that differs between these ranks.");
    return true;
}

/* A connection on which data has stopped. Retransmits put the fault on the way, and not at the
 * other end, which would have acknowledged the data or closed its window. */
static bool describe_stuck_data(struct finding *finding, const struct node *node)
{
    EACH (struct rank, rank, node->waiters) {
        EACH_ENTRY (const struct endpoint, connection, rank->process->endpoints) {
            if (!connection->successes || !connection->unsent || !connection->retransmits)
                continue;
            finding->cause = CAUSE_TRANSPORT_STALL;
            summarize(finding, "data from %s does not get to %s", name_rank(rank).text,
                      nw_describe_address(&connection->address).text);
            say(finding->evidence, "%s on that connection went unacknowledged through %u %s",
                name_bytes(connection->unsent).text, connection->retransmits,
                plural(connection->retransmits, "retransmit", "retransmits"));
            say(finding->fix,
                "Check the path from %s to %s: a firewall, a link that is down, or the MTU.",
                rank->process->host, nw_describe_ip(&connection->address).text);
            return true;
        }
    }
    return false;
}

static void describe_all_waiting(struct finding *finding, const struct node *node)
{
    finding->cause = CAUSE_UNKNOWN;
    doubt(finding, POSSIBLE);
    summarize(finding, "every rank waits in the same place, and the stacks don't say why");
    if (is_starting_up(node))
        say(finding->fix, "Check that all ranks have the same MASTER_ADDR, MASTER_PORT and "
                          "WORLD_SIZE, and that every rank was started.");
    else
        say(finding->fix, "The ranks may differ in the call's sizes or group, or in how many calls "
                          "they have made.");
    say(finding->fix, "To record each call, run the job again with `ncclwatch run -- COMMAND`.");
}

/* It may have been one of the waiters, and have given up first. */
static bool describe_recent_end(struct finding *finding, const struct job *job)
{
    EACH (struct rank, rank, job->ranks)
        if (has_ended(rank->process) && !wait_of(rank) && knows(rank->process, ASPECT_ACTIVITY))
            blame(finding, rank);
    if (!finding->culprits->len)
        return false;
    describe_departure(finding, INT64_MIN, false);
    doubt(finding, POSSIBLE);
    if (!g_array_index(finding->culprits, struct culprit, 0).process->end.certain)
        summarize(finding, "%s was killed, or exited", name_culprits(finding->culprits).text);
    say(finding->evidence, "It ended during the inspection, when the others were waiting already");
    return true;
}

static void describe_no_absence(struct finding *finding, const struct node *node,
                                const struct graph *graph)
{
    const struct job *job = graph->job;
    bool lacks_ranks = (int)node->waiters->len < MAX(job->ranks_expected, 2);
    if (describe_stuck_data(finding, node) || describe_recent_end(finding, job))
        return;
    if (lacks_ranks)
        describe_unseen(finding, node, job);
    else if (!describe_difference(finding, graph, node))
        describe_all_waiting(finding, node);
    if (node->wait->seen_in == IN_MPI) /* they may be getting through these calls unseen */
        doubt(finding, POSSIBLE);
}

void rule_stack_wait(const struct graph *graph, GPtrArray *candidates)
{
    const struct node *node = only_node(graph, NODE_PEER_WAIT);
    if (!node || !node->reached || !node->wait->seen_in)
        return;
    g_autoptr(GPtrArray) gone = g_ptr_array_new();
    g_autoptr(GPtrArray) absent = g_ptr_array_new();
    EACH (struct node, awaited, node->awaits)
        if (awaited->rank)
            g_ptr_array_add(awaited->kind == NODE_GONE ? gone : absent, awaited->rank);
    struct finding *finding = propose(candidates, TIER_GUESS, node, CAUSE_UNKNOWN, LIKELY);
    say_waiters(finding, node);
    if (gone->len)
        describe_gone(finding, gone);
    else if (absent->len && node->leads_to == LEADS_TO_IDLE)
        describe_idle(finding, absent->pdata[0]);
    else if (!absent->len)
        describe_no_absence(finding, node, graph);
    else if (!excuse_if_working(finding, graph, absent, NULL))
        describe_absent(finding, graph, node, absent);
}
