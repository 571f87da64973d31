#include "model/merge.h"

#include "model/failures.h"
#include "model/hosts.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SHIFT(by, ...) shift_each(by, (uint64_t *[]){__VA_ARGS__, NULL})
#define SWAP(type, a, b) \
    do {                 \
        type kept = (a); \
        (a) = (b);       \
        (b) = kept;      \
    } while (0)

/* The processes of a run, by what other sources may call them. */
struct directory {
    GHashTable *by_rank;
    GHashTable *by_pid;
};

static void enter(struct directory *directory, struct process *process)
{
    if (process->stated_rank >= 0)
        g_hash_table_insert(directory->by_rank, GINT_TO_POINTER(process->stated_rank), process);
    if (process->pid)
        index_add(directory->by_pid, words("%u", process->pid).text, process);
}

static struct directory directory_of(const GPtrArray *processes)
{
    struct directory directory = {g_hash_table_new(NULL, NULL), new_index()};
    EACH (struct process, process, processes)
        enter(&directory, process);
    return directory;
}

static void directory_free(struct directory directory)
{
    g_hash_table_unref(directory.by_rank);
    g_hash_table_unref(directory.by_pid);
}

static struct process *with_its_rank(const struct directory *directory, const struct process *view)
{
    return g_hash_table_lookup(directory->by_rank, GINT_TO_POINTER(view->stated_rank));
}

/* Pids repeat across hosts. One source may name a host and another give its address, so where no
 * name agrees, a pid that only one process has will do. */
static struct process *with_its_pid(const struct directory *directory, const struct process *view)
{
    struct process *found = NULL;
    guint count = 0;
    EACH (struct process, process, index_get(directory->by_pid, words("%u", view->pid).text)) {
        bool both_have_ranks = process->stated_rank >= 0 && view->stated_rank >= 0;
        if (both_have_ranks && process->stated_rank != view->stated_rank)
            continue;
        if (both_have_ranks || same_host(process, view))
            return process;
        if (process != found && !on_different_hosts(process, view)) {
            found = process;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static struct process *look_up(const struct directory *directory, const struct process *view)
{
    struct process *process = with_its_pid(directory, view);
    if (process)
        return process;
    process = with_its_rank(directory, view);
    return process && !(process->pid && view->pid) ? process : NULL;
}

int count_shared_pids(const struct attempt *run, const struct attempt *attempt)
{
    struct directory directory = directory_of(run->views);
    int shared = 0;
    bool conflict = false;
    EACH (struct process, view, attempt->views) {
        const struct process *same_rank = with_its_rank(&directory, view);
        if (with_its_pid(&directory, view))
            shared++;
        else
            conflict |= same_rank && same_rank->pid && view->pid;
    }
    directory_free(directory);
    return conflict ? -1 : shared;
}

static void shift_each(int64_t by, uint64_t **times)
{
    for (; *times; times++)
        if (**times)
            **times = (uint64_t)MAX((int64_t)(**times + (uint64_t)by), 1);
}

static void shift_wait(struct wait *wait, int64_t by)
{
    SHIFT(by, &wait->since_ns, &wait->seen_ns, &wait->broken_ns, &wait->counted_ns,
          &wait->expired_ns);
}

/* Has every time that a source other than traces sets. */
static void shift_times(struct process *view, int64_t by)
{
    SHIFT(by, &view->opened_ns, &view->heartbeat_ns, &view->ended_ns, &view->started_up_ns,
          &view->traffic_ns, &view->sampled_ns, &view->busy_ns, &view->death.reaped_ns,
          &view->memory_kill_ns, &view->refused_gpu_ns);
    EACH (struct member, member, view->members) {
        SHIFT(by, &member->created_ns, &member->ready_ns, &member->launched_ns,
              &member->progress_ns, &member->teardown_ns, &member->polled_ns, &member->frozen_ns);
        for (enum wait_kind kind = 0; kind < MEMBER_WAITS; kind++)
            if (member->own_waits[kind])
                shift_wait(member->own_waits[kind], by);
        EACH_ENTRY (struct sequence, sequence, &member->sequences)
            SHIFT(by, &sequence->front_ns);
    }
    EACH_ENTRY (struct endpoint, endpoint, view->endpoints) {
        SHIFT(by, &endpoint->first_ns, &endpoint->failed_ns, &endpoint->succeeded_ns,
              &endpoint->cut_ns, &endpoint->closed_ns, &endpoint->accepted_ns);
        shift_wait(&endpoint->wait, by);
    }
    EACH_ENTRY (struct wait, wait, view->thread_waits)
        shift_wait(wait, by);
    EACH_ENTRY (struct incident, incident, view->incidents)
        SHIFT(by, &incident->time_ns);
    EACH_ENTRY (struct failure, failure, view->failures)
        SHIFT(by, &failure->time_ns);
    EACH_ENTRY (struct activity, sample, view->activity)
        SHIFT(by, &sample->time_ns);
    for (int kind = 0; kind < SNAPSHOT_KINDS; kind++)
        if (view->snapshots[kind])
            SHIFT(by, &view->snapshots[kind]->taken_ns);
}

static void take_identity(struct process *process, const struct process *view)
{
    if (!has_host(process) || (g_hostname_is_ip_address(process->host) && has_host(view)))
        process->host = view->host;
    process->pid = process->pid ? process->pid : view->pid;
    process->parent_pid = process->parent_pid ? process->parent_pid : view->parent_pid;
    process->stated_rank = process->stated_rank >= 0 ? process->stated_rank : view->stated_rank;
    process->is_rank |= view->is_rank;
    for (guint i = view->facts->len; i >= 2; i -= 2)
        if (!process_fact(process, view->facts->pdata[i - 2]))
            add_fact(process, view->facts->pdata[i - 2], view->facts->pdata[i - 1]);
    if (is_traced(process))
        return;
    if (view->opened_ns && (!process->opened_ns || view->opened_ns < process->opened_ns))
        process->opened_ns = view->opened_ns;
    /* A sign of life counts whoever saw it, unless a better source knows whether it still ran. */
    if (!knows(process, ASPECT_END))
        process->heartbeat_ns = MAX(process->heartbeat_ns, view->heartbeat_ns);
}

static bool adopts(struct process *process, const struct process *view, enum aspect aspect)
{
    if (knows(process, aspect) || !knows(view, aspect))
        return false;
    process->known_from[aspect] = view->known_from[aspect];
    return true;
}

/* The members stay in groups of their own source. */
static void take_calls(struct process *process, struct process *view)
{
    guint count = process->members->len;
    uint32_t offset = count ? ((struct member *)process->members->pdata[count - 1])->id : 0;
    if (adopts(process, view, ASPECT_CALLS)) {
        process->known_from[ASPECT_GPU] = view->known_from[ASPECT_GPU];
        process->has_called_nccl |= view->has_called_nccl;
        process->open_call = view->open_call;
        process->started_up_ns = view->started_up_ns;
        process->collective_deadline_ns = view->collective_deadline_ns;
    }
    EACH (struct member, member, view->members) {
        member->process = process;
        member->id += offset;
        member->parent_id += member->parent_id ? offset : 0;
        member->id_offset += offset;
    }
    g_ptr_array_extend_and_steal(process->members, view->members);
    view->members = g_ptr_array_new();
}

static void take_end(struct process *process, const struct process *view)
{
    process->end = view->end;
    process->live = view->live;
    process->ending = view->ending;
    process->exit_status = view->exit_status;
    process->ended_ns = view->ended_ns;
    process->death = view->death;
    if (!view->live && view->heartbeat_ns)
        process->heartbeat_ns = view->heartbeat_ns;
}

/* The process keeps the view, for its log of calls and for what no aspect has taken. */
static void absorb(struct process *process, struct process *view, bool with_calls)
{
    shift_times(view, -process->wall_offset_ns);
    take_identity(process, view);
    if (with_calls)
        take_calls(process, view);
    else
        EACH_ENTRY (struct incident, incident, view->incidents)
            incident->member = NULL;
    if (adopts(process, view, ASPECT_WAITS)) {
        SWAP(GArray *, process->endpoints, view->endpoints);
        SWAP(GArray *, process->thread_waits, view->thread_waits);
        EACH_ENTRY (struct endpoint, endpoint, process->endpoints)
            endpoint->process = process;
    }
    if (adopts(process, view, ASPECT_ERRORS))
        SWAP(GArray *, process->incidents, view->incidents);
    g_autoptr(GArray) perhaps_shared = process->failures;
    process->failures = g_array_append_vals(g_array_copy(perhaps_shared), view->failures->data,
                                            view->failures->len);
    if (!process->refused_gpu_ns) {
        process->refused_gpu_ns = view->refused_gpu_ns;
        process->refused_gpu_bytes = view->refused_gpu_bytes;
    }
    /* A trace may hold no snapshot at all, and another source's stacks then add to it. */
    bool has_stacks = false;
    for (int kind = 0; kind < SNAPSHOT_KINDS; kind++)
        has_stacks |= process->snapshots[kind] != NULL;
    if (!has_stacks && knows(view, ASPECT_STACKS)) {
        process->known_from[ASPECT_STACKS] = view->known_from[ASPECT_STACKS];
        for (int kind = 0; kind < SNAPSHOT_KINDS; kind++)
            SWAP(struct snapshot *, process->snapshots[kind], view->snapshots[kind]);
    }
    if (adopts(process, view, ASPECT_ACTIVITY)) {
        SWAP(GArray *, process->activity, view->activity);
        process->sampled_ns = view->sampled_ns;
        process->busy_ns = view->busy_ns;
    }
    if (adopts(process, view, ASPECT_END))
        take_end(process, view);
    if (!process->views)
        process->views = g_ptr_array_new_with_free_func(process_free);
    g_ptr_array_add(process->views, view);
}

static int newest_first(const void *a, const void *b)
{
    const struct process *first = *(struct process *const *)a;
    const struct process *second = *(struct process *const *)b;
    return ORDER(MAX(second->heartbeat_ns, second->ended_ns),
                 MAX(first->heartbeat_ns, first->ended_ns));
}

/* Empties the attempt, and returns its views. */
static GPtrArray *take_views(struct attempt *attempt)
{
    GPtrArray *views = attempt->views;
    g_ptr_array_set_free_func(views, NULL);
    attempt->views = g_ptr_array_new_with_free_func(process_free);
    return views;
}

void fold_repeated_views(struct attempt *attempt)
{
    g_autoptr(GPtrArray) views = take_views(attempt);
    struct directory directory = directory_of(attempt->views);
    g_ptr_array_sort(views, newest_first);
    EACH (struct process, view, views) {
        struct process *process = look_up(&directory, view);
        /* One source names a host in one way, so other names are other hosts. */
        if (process && has_host(process) && has_host(view) && process->host != view->host)
            process = NULL;
        if (process)
            absorb(process, view, !process->members->len);
        else
            g_ptr_array_add(attempt->views, process = view);
        enter(&directory, process);
    }
    directory_free(directory);
}

static bool shows_a_waiting_call(const struct process *process)
{
    EACH (struct member, member, process->members)
        for (enum wait_kind kind = 0; kind < MEMBER_WAITS; kind++)
            if (member_wait(member, kind)->since_ns)
                return true;
    return false;
}

/* It is one of the run's processes, and nothing tells which. */
static bool is_nameless(const struct process *view)
{
    return view->members->len && !view->pid && view->stated_rank < 0 &&
           !knows(view, ASPECT_ERRORS) && !knows(view, ASPECT_END);
}

/* Counts are compared only within one source, so a source's calls are kept for all of a run's
 * processes or for none. They add to the better sources' where those lack a process, or could have
 * missed the call that hangs: only traces see every call. */
static bool calls_add_something(const struct attempt *run, const struct attempt *attempt,
                                const struct directory *directory)
{
    EACH (struct process, view, attempt->views) {
        const struct process *process = look_up(directory, view);
        if (view->members->len && !is_nameless(view) && (!process || !knows(process, ASPECT_CALLS)))
            return true;
    }
    EACH (struct process, process, run->views)
        if (is_traced(process) || shows_a_waiting_call(process))
            return false;
    return true;
}

/* A log may know one process by its pid in some lines, and by its rank in others. A source that
 * has both shows that those are one. */
static void join_halves(struct attempt *run, const struct attempt *attempt)
{
    struct directory directory = directory_of(run->views);
    g_autoptr(GHashTable) joined = g_hash_table_new(NULL, NULL);
    EACH (struct process, view, attempt->views) {
        struct process *ranked = with_its_rank(&directory, view);
        struct process *half = ranked && !ranked->pid ? with_its_pid(&directory, view) : NULL;
        if (half && half->stated_rank < 0 && !half->views && !is_traced(half) &&
            g_hash_table_add(joined, half))
            absorb(ranked, half, true);
    }
    directory_free(directory);
    g_autoptr(GPtrArray) views = take_views(run);
    EACH (struct process, view, views)
        if (!g_hash_table_contains(joined, view))
            g_ptr_array_add(run->views, view);
}

void merge_views(struct attempt *run, struct attempt *attempt, int64_t shift)
{
    join_halves(run, attempt);
    struct directory directory = directory_of(run->views);
    bool has_ranks = g_hash_table_size(directory.by_rank) > 0;
    bool with_calls = calls_add_something(run, attempt, &directory);
    g_autoptr(GPtrArray) views = take_views(attempt);
    EACH (struct process, view, views) {
        struct process *process = look_up(&directory, view);
        shift_times(view, shift);
        if (process)
            absorb(process, view, with_calls);
        else if (has_ranks && is_nameless(view))
            process_free(view);
        else
            g_ptr_array_add(run->views, view);
    }
    directory_free(directory);
}
