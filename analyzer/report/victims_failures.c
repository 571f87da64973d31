/* The words for a job whose logs hold only its victims' failures. These say what the victims do
 * show, and what would name the cause. */
#include "report/failures.h"

#include "common/paths.h"

#define SUBGROUPS_SHOWN 2

/* The suspects are the ranks that the failure names. Else, where most ranks report one, they are
 * the few that report nothing. */
static bool blame_suspects(struct finding *finding, const struct reported *reported)
{
    const struct job *job = reported->process->job;
    if (reported->failure->ranks) {
        blame_listed(finding, job, reported->failure->ranks);
        return true;
    }
    if (process_fact(reported->process, LINES_WERE_FOLDED))
        return false;
    int size = job->ranks_expected;
    guint speakers = 0;
    EACH (struct rank, rank, job->ranks) {
        size = MAX(size, rank->number + 1);
        speakers += rank->number >= 0 && rank->process->failures->len;
    }
    size = MAX(size, (int)reported->failure->expected);
    if (!speakers || size > 2 * (int)speakers)
        return false;
    for (int number = 0; number < size; number++)
        if (!job_rank(job, number) || !job_rank(job, number)->process->failures->len)
            blame_rank_number(finding, job, number);
    if (finding->culprits->len)
        say(finding->evidence, "The logs hold no error from %s",
            name_culprits(finding->culprits).text);
    return finding->culprits->len;
}

void blame_awaited_ranks(struct finding *finding, const struct reported *reported)
{
    EACH (struct rank, rank, reported->process->job->ranks) {
        const struct failure *failure = leading_failure(rank->process);
        if (failure && !is_a_wait(failure->kind))
            return;
    }
    blame_suspects(finding, reported);
}

bool culprits_were_ended(const struct finding *finding)
{
    EACH_ENTRY (const struct culprit, culprit, finding->culprits)
        if (!culprit->process || !culprit->process->end.by_parent ||
            culprit->process->failures->len)
            return false;
    return finding->culprits->len;
}

void describe_silent_absence(struct finding *finding, guint waiters)
{
    const struct process *first = g_array_index(finding->culprits, struct culprit, 0).process;
    finding->cause = CAUSE_RANK_ABSENT;
    /* The launcher may have ended it just before its own timeout. */
    finding->confidence = finding->culprits->len == 1 && waiters > 1 ? LIKELY : POSSIBLE;
    say(finding->evidence, "%s reported no timeout, and was alive until the launcher ended it%s",
        name_culprits(finding->culprits).text, cite(first->end.cited).text);
    say(finding->fix, "Look for a branch that only it takes, or data that ends sooner there. If it "
                      "was only slow, as with a checkpoint, raise the timeout.");
}

void describe_fabric(struct finding *finding, const struct reported *reported)
{
    const struct failure *failure = reported->failure;
    finding->place = g_strdup_printf("the RDMA path from %s to %s, or the process there",
                                     has_host(reported->process) ? reported->host : reported->who,
                                     failure->name ? failure->name : "a peer");
    summarize(finding, "an InfiniBand or RoCE %s failed on %s",
              failure->code ? "transfer" : "connection", reported->who);
    say(finding->fix,
        "Read the peer's log first. If it was alive, check the ports with `ibstat`, and "
        "test the path with `ib_write_bw`. On RoCE, check NCCL_IB_GID_INDEX against `show_gids`.");
    advise_without_rdma(finding, reported->process);
}

void describe_absent_peers(struct finding *finding, const struct reported *reported)
{
    blame_listed(finding, reported->process->job, reported->failure->ranks);
    summarize(finding, "%s never made the call that the others waited in",
              name_culprits(finding->culprits).text);
    say(finding->fix,
        "Read its log for an error or an early return, and look for a branch that only "
        "it takes. If it is only slow, raise the timeout.");
    advise_on_next_hang(finding);
}

void describe_rendezvous(struct finding *finding, const struct reported *reported)
{
    const struct failure *failure = reported->failure;
    const struct job *job = reported->process->job;
    if (failure->kind == FAILURE_NO_UNIQUE_ID) {
        /* A group's ranks are the job's where they agree for the one that says so. */
        if (failure->group_rank > 0 && (!reported->process->ranks->len ||
                                        reported->process->stated_rank == failure->group_rank))
            blame_rank_number(finding, job, 0);
        else
            finding->place = g_strdup("the first rank of that group");
        doubt(finding, reported->process->ranks->len ? LIKELY : POSSIBLE);
        summarize(finding, "the group's first rank never came to make the communicator");
        say(finding->fix,
            "Read that rank's log: it had failed, or was busy for longer than the timeout, "
            "as with a download or preprocessing. In that case raise `timeout` in "
            "init_process_group.");
        advise_on_next_hang(finding);
        return;
    }
    blame_suspects(finding, reported);
    if (failure->ranks && failure->library == NW_FROM_TORCH)
        say(finding->evidence, "That key is one that %s sets as it joins",
            name_culprits(finding->culprits).text);
    if (failure->arrived < failure->expected)
        summarize(finding, "only %u of %u came to the rendezvous", failure->arrived,
                  failure->expected);
    else
        summarize(finding, "%s waited%s for the others at the rendezvous", reported->who,
                  failure->ends_the_log || failure->was_interrupted ? "" : " in vain");
    if (process_uses(reported->process, "lightning"))
        say(finding->fix, "Under Slurm, start it with srun, and make --nodes and --ntasks-per-node "
                          "equal to Lightning's num_nodes and devices.");
    if (!failure->expected || finding->culprits->len)
        doubt(finding, POSSIBLE);
    finding->place = g_strdup("the ranks or nodes that never came; the log does not say which");
    say(finding->fix,
        "Check that every node was started, with the same world size, address and port, "
        "and a rank of its own. Then report on all nodes' logs together.");
    say(finding->fix,
        "If a node did start, test its way to the master with `nc -vz ADDRESS PORT`.");
}

static const char *place_of(const struct process *process)
{
    const struct failure *failure = leading_failure(process);
    return failure->file ? intern_text(words("%s:%u", base_name(failure->file), failure->line).text)
                         : NULL;
}

/* Ranks with different roles stand at different lines too, so the odd ones are only suspects. */
static bool describe_odd_places(struct finding *finding, const struct reported *reported)
{
    g_autoptr(GArray) places = new_array(int);
    EACH (struct process, process, reported->processes) {
        if (!place_of(process) || process->stated_rank < 0)
            return false;
        APPEND(places, int, (int)g_quark_from_string(place_of(process)));
    }
    struct vote vote = count_values(places);
    const struct process *usual = NULL, *odd = NULL;
    for (guint i = 0; i < places->len; i++) {
        bool is_usual = g_array_index(places, int, i) == vote.value;
        *(is_usual ? &usual : &odd) = reported->processes->pdata[i];
        if (!is_usual && vote.is_majority)
            blame_process(finding, odd);
    }
    if (!usual || !odd)
        return false;
    finding->cause = CAUSE_CALL_MISMATCH;
    summarize(finding, "%s timed out at different lines", reported->who);
    say(finding->evidence, "%s waited at %s%s, and %s at %s%s", name_process(odd).text,
        place_of(odd), cite(leading_failure(odd)->cited).text, name_process(usual).text,
        place_of(usual), cite(leading_failure(usual)->cited).text);
    say(finding->fix,
        "Look for a branch that only some ranks take, or data that ends sooner on one. A rerun "
        "with `TORCH_DISTRIBUTED_DEBUG=DETAIL` raises at the first call that differs.");
    return true;
}

static bool all_wait_in_subgroups(const struct reported *reported)
{
    EACH (struct process, process, reported->processes)
        if (!leading_failure(process)->subgroup)
            return false;
    return true;
}

/* The nccl2 backend's timeouts name a group, and nothing else of the call. */
static void say_subgroups(struct finding *finding, const struct reported *reported)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    EACH (struct process, first, reported->processes) {
        const struct failure *failure = leading_failure(first);
        if (!failure->subgroup || g_hash_table_size(seen) == SUBGROUPS_SHOWN ||
            !g_hash_table_add(seen, (void *)failure->subgroup))
            continue;
        g_autoptr(GPtrArray) waiters = g_ptr_array_new();
        EACH (struct process, process, reported->processes)
            if (g_strcmp0(leading_failure(process)->subgroup, failure->subgroup) == 0)
                g_ptr_array_add(waiters, process);
        say(finding->evidence, "%s timed out in process group %s, not in the default group%s",
            name_processes(waiters).text, failure->subgroup, cite(failure->cited).text);
    }
}

static bool all_ranks_seen_report(const struct reported *reported)
{
    return reported->processes->len > 1 &&
           reported->processes->len >= reported->process->job->ranks->len;
}

void describe_timeout(struct finding *finding, const struct reported *reported)
{
    const struct failure *failure = reported->failure;
    if (failure->kind == FAILURE_WATCHDOG_STUCK) {
        summarize(finding, "PyTorch's watchdog thread got stuck in %s", reported->who);
        say(finding->evidence, "That thread blocks on a CUDA call that hangs, or on the GIL");
    } else if (blame_suspects(finding, reported)) {
        summarize(finding, "%s timed out, and the suspect is %s", reported->who,
                  name_culprits(finding->culprits).text);
        if (all_wait_in_subgroups(reported))
            say(finding->evidence,
                "The log does not say whether %s belongs to a group that timed out",
                name_culprits(finding->culprits).text);
        else if (culprits_were_ended(finding))
            describe_silent_absence(finding, reported->processes->len);
    } else if (!describe_odd_places(finding, reported)) {
        summarize(finding, "%s timed out, and the log does not say for whom %s waited",
                  reported->who, plural(reported->processes->len, "it", "they"));
        if (failure->library == NW_FROM_NCCL && all_ranks_seen_report(reported))
            say(finding->fix, "If these are all the ranks, their calls differ in kind, size or "
                              "order, or a GPU or a link is stuck. If not, read the others' logs.");
        else if (failure->library == NW_FROM_GLOO || failure->library == NW_FROM_NCCL)
            say(finding->fix,
                "Look for a rank whose data ends sooner, that takes another branch, or "
                "that is slow, as with a checkpoint. It prints no timeout of its own.");
        if (failure->library && reported->processes->len == 1)
            say(finding->fix,
                "If no other rank timed out, look for a call that only this one makes.");
    }
    say_subgroups(finding, reported);
    advise_on_next_hang(finding);
    if (failure->library == NW_FROM_NCCL)
        advise_on_flight_recorder(finding);
}

void describe_loss(struct finding *finding, const struct reported *reported)
{
    const struct failure *failure = reported->failure;
    if (failure->in_cupy_store) {
        describe_cupy_store(finding, reported);
        return;
    }
    if (describe_gloos_loopback(finding, reported))
        return;
    if (failure->kind == FAILURE_PASSED_ON) {
        summarize(finding, "a worker failed, and its own error is not in this log");
    } else if (failure->kind == FAILURE_LOST_STORE) {
        doubt(finding, POSSIBLE);
        finding->place = g_strdup("the store's owner: rank 0, or the first node's launcher");
        summarize(finding, "%s lost the connection to the store", reported->who);
        if (process_uses(reported->process, "torchrun"))
            say(finding->fix,
                "Jobs with one --rdzv-endpoint share a store, which ends with the first of "
                "them. Give each a port of its own, or `--standalone` on one host.");
    } else if (blame_suspects(finding, reported)) {
        finding->cause = CAUSE_RANK_EXITED;
        summarize(finding, "%s lost a peer, and the suspect is %s", reported->who,
                  name_culprits(finding->culprits).text);
    } else {
        finding->place =
            g_strdup_printf("the peer%s%s, or the network", failure->name ? " at " : "",
                            failure->name ? failure->name : "");
        summarize(finding, "%s lost the connection to a peer", reported->who);
    }
    if (strstr(failure->text, "connectFullMesh"))
        say(finding->fix,
            "Across hosts, gloo often takes an address that the others can't reach. On "
            "each host, set `GLOO_SOCKET_IFNAME`; `ip -br address` lists the interfaces.");
    say(finding->fix,
        "This follows from another process's failure. Report on the whole logs of all "
        "nodes together: `ncclwatch report node-*.log`.");
    say(finding->fix, "A process that was killed prints nothing: look for that with `dmesg -T | "
                      "tail` on each host.");
}
