/* Gives a job its ranks, and their job-wide numbers. */
#include "common/pool.h"
#include "model/attempt.h"
#include "model/hosts.h"
#include "model/launch.h"
#include "model/prefetch.h"

static struct pool rank_pool = {.item_size = sizeof(struct rank)};

static void rank_free(void *data)
{
    struct rank *rank = data;
    g_ptr_array_unref(rank->members);
    pool_free(&rank_pool, rank);
}

/* Takes `members`. */
static struct rank *add_rank(struct process *process, int device, GPtrArray *members)
{
    GPtrArray *all = process->job->ranks;
    struct rank *rank =
        pool_copy(&rank_pool, &MAKE(struct rank, process, device, UNKNOWN_RANK, all->len, members));
    g_ptr_array_add(all, rank);
    g_ptr_array_add(process->ranks, rank);
    return rank;
}

/* A process that has several places in one communicator is a rank for each GPU. One that only has
 * communicators on several GPUs is one rank. */
static bool has_a_rank_for_each_gpu(const struct process *process)
{
    if (!is_traced(process))
        return true;
    bool has_several = false;
    int device = -1;
    EACH (struct member, member, process->members) {
        has_several |= device >= 0 && member->device >= 0 && member->device != device;
        device = member->device >= 0 ? member->device : device;
    }
    g_autoptr(GHashTable) groups = has_several ? g_hash_table_new(NULL, NULL) : NULL;
    EACH (struct member, member, process->members)
        if (has_several && member->group && !g_hash_table_add(groups, member->group))
            return true;
    return false;
}

/* A member whose GPU is unknown belongs to the process's first rank. */
static struct rank *rank_for(struct member *member, bool by_gpu)
{
    int device = is_traced(member->view) || !is_traced(member->process) ? member->device : -1;
    EACH (struct rank, rank, member->process->ranks) {
        if (rank->device < 0)
            rank->device = device;
        if (rank->device == device || device < 0 || !by_gpu)
            return rank;
    }
    return member->group ? add_rank(member->process, device, g_ptr_array_new())
                         : NULL; /* graphs alone make no rank */
}

/* Launchers and helpers come to the store too, and inherit a RANK without being ranks. */
static bool is_rank_to_be(const struct process *process, bool job_has_groups)
{
    if (!is_traced(process) && (process->is_rank || process->stated_rank >= 0))
        return true;
    const struct process *parent = process->parent;
    bool inherits_its_rank = parent && parent->launcher_rank == process->launcher_rank &&
                             !was_started_by_a_fellow_rank(process);
    bool meets_other_ranks = process->is_rank && !inherits_its_rank;
    if ((is_helper(process) && !meets_other_ranks) || process->starts_ranks ||
        process_uses(process, "launcher"))
        return false;
    if (process->launcher_rank < 0)
        return !job_has_groups && dials_a_store(process);
    return !inherits_its_rank || !parent->members->len;
}

static void create_ranks(struct job *job)
{
    job->ranks = g_ptr_array_new_with_free_func(rank_free);
    EACH_PREFETCHED (struct process, process, job->processes, prefetch_members) {
        bool by_gpu = has_a_rank_for_each_gpu(process);
        /* The usual process is one rank from its first member on, and so needs no second list. */
        if (!by_gpu && process->members->len &&
            ((struct member *)process->members->pdata[0])->group)
            add_rank(process, -1, g_ptr_array_ref(process->members));
        EACH (struct member, member, process->members) {
            member->rank = rank_for(member, by_gpu);
            if (member->rank && member->rank->members != process->members)
                g_ptr_array_add(member->rank->members, member);
        }
        if (!process->ranks->len && is_rank_to_be(process, job->groups->len))
            add_rank(process, -1, g_ptr_array_new());
    }
}

static struct group *widest_group(const struct job *job)
{
    struct group *widest = NULL;
    EACH (struct group, group, job->groups)
        if (!widest || group->size > widest->size ||
            (group->size == widest->size && group->ranks_traced > widest->ranks_traced))
            widest = group;
    return widest;
}

/* Kubeflow's RANK counts pods, and a script may start several workers in each. */
static bool may_share_its_rank(const struct process *process)
{
    return !process_setting(process, "RANK") || was_started_by_a_fellow_rank(process) ||
           (!is_set_by_program(process, "RANK") && !process_uses(process, "torchrun") &&
            (process_uses(process, "spawned") || process->flags & NW_PROCESS_FORKED ||
             (awaited_size(process) && awaited_size(process) != process->launcher_size)));
}

/* Workers can inherit one RANK from a launcher, or each node's from a scheduler, and then it says
 * nothing. Only in RANK itself is a repeated number taken for a mistake. */
static bool launcher_ranks_are_real(const struct job *job)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    EACH_PREFETCHED (struct rank, rank, job->ranks, prefetch_ranks_process) {
        const struct process *process = rank->process;
        bool is_new = g_hash_table_add(seen, GINT_TO_POINTER(process->launcher_rank));
        if (process->launcher_rank < 0 || process->ranks->len > 1 ||
            (!is_new && may_share_its_rank(process)))
            return false;
    }
    return g_hash_table_size(seen) > 1 || job->ranks->len == 1;
}

/* Whether the ranks outside the communicator can go by their launcher's numbers. */
static bool agrees_with_launcher(const struct group *group)
{
    EACH (struct member, member, group->members)
        if (member->group_rank != member->process->launcher_rank)
            return false;
    return true;
}

/* A source's word for a rank's number counts before what the groups suggest. */
static void take_stated_numbers(struct job *job)
{
    job->ranks_expected = MAX(job->ranks_expected, job->attempt->size);
    EACH (struct rank, rank, job->ranks) {
        if (rank->process->stated_rank >= 0 && rank->process->ranks->len == 1)
            rank->number = rank->process->stated_rank;
        else if (rank->number < 0 && !is_traced(rank->process))
            rank->number = rank->process->launcher_rank;
        if (!is_traced(rank->process))
            job->ranks_expected = MAX(job->ranks_expected, rank->number + 1);
    }
}

static bool may_be_whole_job(const struct group *group, const struct attempt *attempt)
{
    return group->size >= attempt->size && !attempt->lacks_ranks;
}

void assign_ranks(struct job *job)
{
    create_ranks(job);
    struct group *widest = widest_group(job);
    bool real = launcher_ranks_are_real(job);
    bool has_store = false;
    int launcher_size = 0;
    int awaited = 0;
    EACH_PREFETCHED (struct rank, rank, job->ranks, prefetch_ranks_process) {
        launcher_size = MAX(launcher_size, rank->process->launcher_size);
        awaited = MAX(awaited, rank->process->started_up_ns ? 0 : awaited_size(rank->process));
        has_store |= dials_a_store(rank->process);
    }
    job->ranks_expected = MAX(widest ? widest->size : 0, (int)job->ranks->len);
    if (real && has_store)
        job->ranks_expected = MAX(job->ranks_expected, launcher_size);
    job->ranks_expected = MAX(job->ranks_expected, awaited);

    /* Ranks within a subgroup differ from those in the job, so they are used only where nothing
     * better is known. */
    bool spans_job = widest && widest->size >= MAX(job->ranks_expected, launcher_size);
    if (real && (!spans_job || agrees_with_launcher(widest))) {
        EACH (struct rank, rank, job->ranks)
            rank->number = rank->process->launcher_rank;
    } else if (widest &&
               (has_traces(job) || (spans_job && may_be_whole_job(widest, job->attempt)))) {
        EACH (struct member, member, widest->members)
            member->rank->number = member->group_rank;
    }

    if (job->attempt)
        take_stated_numbers(job);

    job->ranks_by_number = g_hash_table_new(NULL, NULL);
    EACH (struct rank, rank, job->ranks)
        if (rank->number >= 0)
            g_hash_table_insert(job->ranks_by_number, GINT_TO_POINTER(rank->number), rank);
    job->only_untraced = UNKNOWN_RANK;
    if ((int)g_hash_table_size(job->ranks_by_number) == job->ranks_expected - 1)
        for (int number = 0; number < job->ranks_expected; number++)
            if (!job_rank(job, number))
                job->only_untraced = number;
}

struct rank *job_rank(const struct job *job, int number)
{
    return g_hash_table_lookup(job->ranks_by_number, GINT_TO_POINTER(number));
}

struct member *rank_member(const struct rank *rank, const struct group *group)
{
    EACH (struct member, member, rank->members)
        if (group && member->group == group)
            return member;
    return NULL;
}

bool group_has_job_ranks(const struct group *group, const struct job *job)
{
    EACH (struct member, member, group->members)
        if (member->group_rank != member->rank->number)
            return false;
    return group->size == job->ranks_expected;
}

/* Frameworks usually form a group from every Nth rank of the job. Returns N, or 0 if this group is
 * not like that or has only one traced member. */
static int64_t step_between_members(const struct group *group)
{
    const struct member *first = group->members->pdata[0];
    int64_t step = 0;
    EACH (struct member, member, group->members) {
        int64_t places = member->group_rank - first->group_rank;
        int64_t numbers = member->rank->number - first->rank->number;
        step = step || !places ? step : numbers / places;
        if (member->group_rank < 0 || member->rank->number < 0 || numbers != step * places)
            return 0;
    }
    return step;
}

GArray *untraced_members(const struct group *group, const struct job *job)
{
    GArray *missing = g_array_new(false, false, sizeof(struct untraced));
    const struct member *first = group->members->pdata[0];
    int64_t step = group_has_job_ranks(group, job) ? 1 : step_between_members(group);
    for (int place = 0; place < group->size; place++) {
        if (find_member(group, place))
            continue;
        int64_t number = first->rank->number + step * (place - first->group_rank);
        struct untraced member = {place, UNKNOWN_RANK};
        const struct rank *known = job_rank(job, (int)number);
        if (step && number >= 0 && number < job->ranks_expected &&
            !(known && knows(known->process, ASPECT_CALLS)))
            member.number = (int)number;
        else if (group->size - group->ranks_traced == 1 &&
                 (first->ready_ns || group->kind >= GROUP_STORE))
            member.number = job->only_untraced;
        g_array_append_val(missing, member);
    }
    return missing;
}

static int number_fact(const struct process *process, const char *key)
{
    const char *text = process_fact(process, key);
    gint64 number;
    return text && g_ascii_string_to_signed(text, 10, 0, MOST_RANKS, &number, NULL) ? (int)number
                                                                                    : -1;
}

/* Lightning sets no RANK when it starts the ranks itself, so any that they have is their node's.
 * Only the first node's numbers follow from the rest. */
static void read_lightnings_rank(struct process *process)
{
    int node = number_fact(process, "env.NODE_RANK");
    if (node < 0)
        return;
    int local = number_fact(process, "env.LOCAL_RANK");
    int size = number_fact(process, "env.WORLD_SIZE");
    bool has_own_number = process_fact(process, "env.RANK")
                              ? node != 0 || process->launcher_rank != 0
                              : process->launcher_size >= size;
    if (local < 0 || local >= size || has_own_number)
        return;
    process->launcher_rank = node == 0 ? local : UNKNOWN_RANK;
    process->launcher_size = size;
}

void read_launcher_rank(struct process *process)
{
    static const char *const variables[][2] = {
        {"env.RANK", "env.WORLD_SIZE"},
        {"env.OMPI_COMM_WORLD_RANK", "env.OMPI_COMM_WORLD_SIZE"},
        {"env.PMI_RANK", "env.PMI_SIZE"},
        {"env.SLURM_PROCID", "env.SLURM_NTASKS"},
    };
    process->launcher_rank = UNKNOWN_RANK;
    for (size_t i = 0; i < G_N_ELEMENTS(variables) && process->launcher_rank < 0; i++) {
        process->launcher_rank = number_fact(process, variables[i][0]);
        process->launcher_size = number_fact(process, variables[i][1]);
    }
    read_lightnings_rank(process);
}

static unsigned first_number(const struct process *process)
{
    return (unsigned)(process->ranks->len ? ((struct rank *)process->ranks->pdata[0])->number
                                          : UNKNOWN_RANK);
}

static int by_rank(const void *a, const void *b)
{
    return ORDER(first_number(*(struct process *const *)a),
                 first_number(*(struct process *const *)b));
}

GPtrArray *processes_with_ranks(const struct job *job, const GArray *numbers)
{
    GPtrArray *found = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    if (!numbers)
        g_ptr_array_extend(found, job->processes, NULL, NULL);
    for (guint i = 0; numbers && i < numbers->len; i++) {
        const struct rank *rank = job_rank(job, g_array_index(numbers, int, i));
        if (rank && g_hash_table_add(seen, rank->process))
            g_ptr_array_add(found, rank->process);
    }
    g_ptr_array_sort(found, by_rank);
    return found;
}
