/* rank-layout: the ranks disagree on who is who. NCCL's bootstrap and PyTorch's store both leave
 * such ranks waiting. */
#include "rules/rules.h"

static int size_of(const void *member)
{
    return ((const struct member *)member)->size;
}

static bool blame_sizes(struct finding *finding, const struct group *group)
{
    struct vote vote = count_votes(group->members, size_of);
    if (vote.count == group->members->len)
        return false;
    EACH (struct member, member, group->members) {
        if (vote.is_majority && member->size == vote.value)
            continue;
        blame(finding, member->rank);
        if (finding->culprits->len <= 2)
            say(finding->evidence, "%s gave the size as %d", name_rank(member->rank).text,
                member->size);
    }
    if (vote.is_majority)
        say(finding->evidence, "The other %u gave it as %d", vote.count, vote.value);
    summarize(finding, "the ranks disagree on the size of the communicator");
    return true;
}

static void blame_twins(struct finding *finding, const struct group *group)
{
    struct member **members = (struct member **)group->members->pdata;
    for (guint i = 0; i < group->members->len; i++) {
        int rank = members[i]->group_rank;
        if ((i > 0 && members[i - 1]->group_rank == rank) ||
            (i + 1 < group->members->len && members[i + 1]->group_rank == rank))
            blame(finding, members[i]->rank);
    }
    summarize(finding, "more than one process joined as %s", name_culprits(finding->culprits).text);
}

static bool is_sound(const struct group *group)
{
    EACH (struct member, member, group->members) {
        if (member->size < 0)
            return true;
        if (member->size != group->size)
            return false;
    }
    return group->ranks_traced == (int)group->members->len;
}

void rule_rank_layout(const struct graph *graph, GPtrArray *candidates)
{
    EACH (struct node, node, graph->reached) {
        const struct pending_op *pending = node->pending;
        if (node->kind != NODE_PENDING_OP || pending->kind != NW_SEQUENCE_NONE ||
            is_sound(pending->group))
            continue;
        /* Never proved: NCCL's unique ids can repeat, so two jobs' ranks can look like one job's.
         */
        struct finding *finding = propose(candidates, TIER_SETUP, node, CAUSE_RANK_LAYOUT, LIKELY);
        say_who_waits(finding, pending);
        if (!blame_sizes(finding, pending->group))
            blame_twins(finding, pending->group);
        if (pending->args.call == NW_ID_new_group) {
            summarize(finding, "%s passed new_group different members than the rest did",
                      name_culprits(finding->culprits).text);
            say(finding->fix, NEW_GROUP_ADVICE);
            return;
        }
        say(finding->fix, "Give every process the same world size and a rank of its own. Check the "
                          "launcher's node count, processes per node and node ranks.");
        return;
    }
}

static bool starts_badly(const struct job *job)
{
    EACH (struct rank, rank, job->ranks)
        if (rank->process->exit_status && !rank->process->started_up_ns)
            return true;
    return failed_peer_wait(job) != NULL;
}

static int launcher_size_of(const void *rank)
{
    return ((const struct rank *)rank)->process->launcher_size;
}

void rule_launcher_layout(const struct graph *graph, GPtrArray *candidates)
{
    const struct job *job = graph->job;
    if (!starts_badly(job))
        return;
    g_autoptr(GPtrArray) twins = g_ptr_array_new();
    g_autoptr(GHashTable) repeated = g_hash_table_new(NULL, NULL);
    EACH (struct rank, rank, job->ranks) {
        if (rank->number < 0 || rank->number != rank->process->launcher_rank)
            return;
        if (job_rank(job, rank->number) != rank)
            g_hash_table_add(repeated, GINT_TO_POINTER(rank->number));
    }
    EACH (struct rank, rank, job->ranks)
        if (g_hash_table_contains(repeated, GINT_TO_POINTER(rank->number)))
            g_ptr_array_add(twins, rank);
    struct vote vote = count_votes(job->ranks, launcher_size_of);
    if (vote.count == job->ranks->len && !twins->len)
        return;

    struct finding *finding = propose(candidates, TIER_UNREACHED, NULL, CAUSE_RANK_LAYOUT, LIKELY);
    const GPtrArray *suspects = twins->len ? twins : job->ranks;
    EACH (struct rank, rank, suspects) {
        if (!twins->len && vote.is_majority && launcher_size_of(rank) == vote.value)
            continue;
        blame(finding, rank);
        if (finding->culprits->len <= 3)
            say(finding->evidence, "pid %u on %s was started as rank %d of %d", rank->process->pid,
                rank->process->host, rank->number, launcher_size_of(rank));
    }
    if (twins->len)
        summarize(finding, "more than one process was started as %s",
                  name_culprits(finding->culprits).text);
    else
        summarize(finding, "the ranks disagree on the size of the job");
    if (!twins->len && vote.is_majority)
        say(finding->fix, "The other %u have `WORLD_SIZE=%d`.", vote.count, vote.value);
    say(finding->fix,
        "Give every process the same WORLD_SIZE and a RANK of its own. With torchrun, "
        "check --nnodes, --nproc-per-node and --node-rank on each node.");
}
