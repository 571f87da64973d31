/* Gathers processes, and sorts them into jobs. */
#include "model/model.h"

#include "common/heap.h"
#include "common/progress.h"
#include "model/attempt.h"
#include "model/hosts.h"
#include "model/liveness.h"
#include "model/prefetch.h"
#include "model/queues.h"

#define MANY_PROCESSES 256

static void job_free(void *data)
{
    struct job *job = data;
    FREE_LISTS(job->processes, job->ranks, job->services, job->groups, job->waits);
    g_hash_table_unref(job->ranks_by_number);
    g_free(job);
}

static guint hash_identity(const void *item)
{
    const struct process *process = item;
    return (guint)nw_mix(nw_mix((uintptr_t)process->boot_id, process->pid), process->opened_ns);
}

static gboolean same_identity(const void *a, const void *b)
{
    const struct process *first = a;
    const struct process *second = b;
    return first->boot_id == second->boot_id && first->pid_namespace == second->pid_namespace &&
           first->pid == second->pid && first->opened_ns == second->opened_ns;
}

struct model *model_new(void)
{
    struct model *model = g_new(struct model, 1);
    model->processes = g_ptr_array_new_with_free_func(process_free);
    model->attempts = g_ptr_array_new_with_free_func(attempt_free);
    model->queues = g_ptr_array_new_with_free_func(queue_free);
    model->groups = g_ptr_array_new();
    model->jobs = g_ptr_array_new_with_free_func(job_free);
    model->by_identity = g_hash_table_new(hash_identity, same_identity);
    return model;
}

void model_free(struct model *model)
{
    FREE_LISTS(model->jobs, model->groups, model->processes, model->attempts, model->queues);
    g_hash_table_unref(model->by_identity);
    g_free(model);
}

/* The latest copy counts, and a whole one before a cut one. */
static bool supersedes(const struct process *process, const struct process *known)
{
    uint64_t mine = MAX(process->heartbeat_ns, process->ended_ns);
    uint64_t theirs = MAX(known->heartbeat_ns, known->ended_ns);
    if (mine != theirs || known->cut != process->cut)
        return mine != theirs ? mine > theirs : known->cut;
    return process_fact(known, COLLECTED_FACT) != NULL; /* it may have ended since */
}

void model_add(struct model *model, struct process *process)
{
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(model->by_identity, process));
    struct process *known = place ? model->processes->pdata[place - 1] : NULL;
    if (known && !supersedes(process, known)) {
        process_free(process);
        return;
    }
    if (model->processes->len >= MANY_PROCESSES)
        prefer_huge_pages();
    if (!known) {
        g_ptr_array_add(model->processes, process);
        place = model->processes->len;
    }
    model->processes->pdata[place - 1] = process;
    g_hash_table_replace(model->by_identity, process, GUINT_TO_POINTER(place));
    if (known)
        process_free(known);
}

struct process *linked_leader(struct process *process)
{
    while (process->linked && process->linked->linked)
        process = process->linked = process->linked->linked;
    return process->linked ? process->linked : process;
}

void link_processes(struct process *a, struct process *b)
{
    if (linked_leader(a) != linked_leader(b))
        linked_leader(b)->linked = linked_leader(a);
}

static struct job *job_of(struct model *model, struct process *process)
{
    struct process *head = linked_leader(process);
    if (!head->job) {
        head->job = g_new0(struct job, 1);
        head->job->processes = g_ptr_array_new();
        head->job->services = g_ptr_array_new();
        head->job->groups = g_ptr_array_new();
        head->job->waits = g_ptr_array_new();
        g_ptr_array_add(model->jobs, head->job);
    }
    return head->job;
}

/* What processes are sorted by. Comparing the processes themselves would miss the cache each time.
 */
struct start {
    int trust;
    unsigned stated_rank; /* 0 for a trace */
    const char *boot_id;
    uint64_t opened_ns;
    uint32_t pid;
    struct process *process;
};

static int by_start(const void *a, const void *b)
{
    const struct start *first = a;
    const struct start *second = b;
    if (first->trust != second->trust)
        return ORDER(second->trust, first->trust);
    if (first->stated_rank != second->stated_rank)
        return ORDER(first->stated_rank, second->stated_rank);
    if (first->boot_id != second->boot_id)
        return strcmp(first->boot_id, second->boot_id);
    return first->opened_ns != second->opened_ns ? ORDER(first->opened_ns, second->opened_ns)
                                                 : ORDER(first->pid, second->pid);
}

static void sort_by_start(GPtrArray *processes)
{
    g_autoptr(GArray) starts =
        g_array_sized_new(false, false, sizeof(struct start), processes->len);
    EACH (struct process, process, processes)
        APPEND(starts, struct start, process->source->trust,
               is_traced(process) ? 0 : (unsigned)process->stated_rank, process->boot_id,
               process->opened_ns, process->pid, process);
    g_array_sort(starts, by_start);
    for (guint i = 0; i < starts->len; i++)
        processes->pdata[i] = g_array_index(starts, struct start, i).process;
}

/* The label comes from a rank, since the launcher may have started before the test did. */
static void find_label(struct job *job)
{
    const struct process *process =
        job->ranks->len ? ((struct rank *)job->ranks->pdata[0])->process : job->processes->pdata[0];
    const char *run = process_fact(process, "run");
    const char *test = process_fact(process, "test");
    job->label = run ? run : test;
    job->is_test = test != NULL;
}

/* A trace that just stops leaves open how its process ended, and another source may know. */
static void complete_end(struct process *process)
{
    if (!process->views || !is_traced(process) || process->end.certain ||
        (process->end.kind != END_SILENT && process->end.kind != END_KILLED))
        return;
    EACH (struct process, view, process->views) {
        if (knows(view, ASPECT_END) && view->end.certain && view->end.kind == END_KILLED) {
            bool memory_kill = process->end.memory_kill;
            process->end = view->end;
            process->end.memory_kill |= memory_kill;
            return;
        }
    }
}

static bool clocks_agree(const struct attempt *run)
{
    EACH (struct attempt, part, run->merged)
        if (part->clocks_agree)
            return true;
    return false;
}

static int64_t last_work_of(const struct process *process)
{
    uint64_t last = MAX(process->started_up_ns, process->traffic_ns);
    EACH (struct member, member, process->members)
        last = MAX(last, member->progress_ns);
    return last ? wall_time(process, last) : 0;
}

static void finish_job(struct job *job)
{
    const struct process *first = job->processes->pdata[0];
    g_snprintf(job->id, sizeof job->id, "%012" PRIx64,
               nw_mix(nw_mix(g_str_hash(first->boot_id), first->pid), first->opened_ns) >> 16);
    assign_ranks(job);
    align_clocks(job);
    find_label(job);
    job->began = INT64_MAX;
    job->last_seen = INT64_MIN;
    EACH_PREFETCHED (struct process, process, job->processes, prefetch_process) {
        process->clock_aligned |= !is_traced(process) && clocks_agree(process->attempt);
        job->live |= process->live && (!is_helper(process) || !job->ranks->len);
        if (process->ranks->len || !job->ranks->len)
            job->began = MIN(job->began, job_time(process, process->opened_ns));
        job->last_seen = MAX(job->last_seen, process_last_seen(process));
    }
    /* A process whose heartbeat keeps pace with a running peer's is running too, whatever its wall
     * clock says. */
    EACH (struct process, process, job->processes)
        if (job->live && is_traced(process) && !process->live && process->clock_aligned &&
            process_last_seen(process) >
                job->last_seen - (int64_t)(3 * NW_SECOND + 2 * process->copy_interval_ns))
            process->live = process_liveness(process) != ENDED;
    find_ends(job);
    EACH_PREFETCHED (struct process, process, job->processes, prefetch_members_waits) {
        complete_end(process);
        judge_waits(process);
        job->last_work = MAX(job->last_work, last_work_of(process));
    }
    discount_waits_at_exit(job);
}

/* Most jobs have a group of all their ranks, after which the others have nothing to add. */
static void link_by_groups(struct model *model)
{
    guint leaders = 0;
    EACH (struct process, process, model->processes)
        leaders += !process->linked;
    EACH (struct group, group, model->groups) {
        struct process *first = ((struct member *)group->members->pdata[0])->process;
        if (leaders == 1)
            return;
        EACH_PREFETCHED (struct member, member, group->members, prefetch_peers) {
            leaders -= linked_leader(first) != linked_leader(member->process);
            link_processes(first, member->process);
        }
    }
}

static void form_jobs(struct model *model)
{
    show_progress("linking %u traces", model->processes->len);
    sort_by_start(model->processes); /* so that file names don't matter */
    EACH_PREFETCHED (struct process, process, model->processes, prefetch_process) {
        read_launcher_rank(process);
        process->run = process_fact(process, "run");
        process->shift = process->wall_offset_ns;
        if (is_traced(process))
            process->live = process_liveness(process) == RUNNING;
        if (process->attempt)
            link_processes(process->attempt->views->pdata[0], process);
    }
    link_rendezvous(model);
    link_queues(model);
    join_groups(model);
    link_by_groups(model);

    EACH (struct process, process, model->processes) {
        process->job = job_of(model, process);
        g_ptr_array_add(process->job->processes, process);
        if (!process->job->attempt)
            process->job->attempt = process->attempt;
    }
    EACH (struct group, group, model->groups)
        g_ptr_array_add(((struct member *)group->members->pdata[0])->process->job->groups, group);
    EACH (struct job, job, model->jobs)
        finish_job(job);
    for (int has_ranks = 0; has_ranks <= 1; has_ranks++) /* those with ranks draw on the others */
        EACH (struct job, job, model->jobs)
            if ((job->ranks->len > 0) == has_ranks)
                find_services(job);
}

static void dissolve_jobs(struct model *model)
{
    g_ptr_array_set_size(model->jobs, 0);
    g_ptr_array_set_size(model->groups, 0);
    EACH (struct process, process, model->processes) {
        g_ptr_array_set_size(process->waits, 0);
        g_ptr_array_set_size(process->ranks, 0);
        g_ptr_array_set_size(process->queues, 0);
        process->linked = NULL;
        process->job = NULL;
        process->clock_aligned = false;
    }
}

/* Other sources know a process by its job and rank, so the traces' jobs are formed first. */
void model_link(struct model *model)
{
    g_hash_table_remove_all(model->by_identity);
    form_jobs(model);
    if (model->attempts->len) {
        merge_attempts(model);
        dissolve_jobs(model);
        form_jobs(model);
    }
    g_assert(shared_arrays_are_empty());
}

bool model_has_input(const struct model *model)
{
    return model->processes->len || model->attempts->len;
}

GPtrArray *job_sources(const struct job *job)
{
    if (!job->attempt)
        return list_of(((const struct process *)job->processes->pdata[0])->source);
    GPtrArray *sources = g_ptr_array_new();
    EACH (struct attempt, part, job->attempt->merged)
        g_ptr_array_add(sources, (void *)part->source);
    return sources;
}

bool has_traces(const struct job *job)
{
    return is_traced(job->processes->pdata[0]);
}

bool has_only_traces(const struct job *job)
{
    return has_traces(job) && (!job->attempt || job->attempt->merged->len == 1);
}

bool was_watched(const struct job *job)
{
    return ((const struct process *)job->processes->pdata[0])->source->trust >= TRUST_LIVE;
}

const char *name_inputs(const struct job *job)
{
    return has_only_traces(job) ? "the traces" : "the inputs";
}
