#include "sources/live/motion.h"

#include "sources/live/memory.h"
#include "sources/live/mpi.h"
#include "sources/live/python.h"
#include "sources/live/unwind.h"
#include "sources/stacks/waits.h"

#define MOST_FOLLOWED 32
#define WALK_EVERY (10 * NW_MILLISECOND)
/* A healthy rank on a GPU may leave its sync only for as long as it takes to launch one step. */
#define GLANCE_EVERY_US 50

struct follower {
    uint32_t tid, own_tid;
    struct nw_python_stack first;
    uint64_t position;
    size_t steady; /* how many of its outermost frames have not changed */
    bool moved, communicated, sleeps;
};

/* What a Python function means for a thread that is in it. */
struct code {
    bool communicates;
    enum nw_task_kind task;
};

struct motion {
    uint32_t pid;
    GArray *followers;
    GHashTable *stacks_seen;
    GHashTable *code_seen;
    void *first_in_task[NW_TASK_LIMIT]; /* the main thread's first stack there, in this slice */
    enum nw_task_kind task;
    /* For a program that has no Python: from where its main thread had called CUDA or NCCL. */
    uintptr_t first_call_site;
    bool call_site_changed;
    /* The same for MPI. */
    bool follows_mpi;
    uintptr_t first_mpi_site;
    bool mpi_site_changed;
};

static void add_follower(struct motion *motion, const struct task_counters *task)
{
    struct follower follower = {task->id, .own_tid = task->own_id};
    if (task->is_child || motion->followers->len >= MOST_FOLLOWED)
        return;
    follower.moved = !nw_walk_python(task->own_id, &follower.first);
    follower.position = nw_python_position(task->own_id);
    follower.steady = follower.moved ? 0 : follower.first.count;
    if (follower.first.count || follower.moved)
        g_array_append_val(motion->followers, follower);
}

/* 0 if it is in neither. */
static uintptr_t gpu_call_site(void)
{
    const struct mapping *stack = mapping_named("[stack]");
    g_autoptr(GArray) frames = unwind_from_gpu_library(stack ? stack->end : 0, true);
    return frames->len > 1 ? g_array_index(frames, struct native_frame, 1).pc : 0;
}

static void follow_mpi_site(struct motion *motion)
{
    const struct mapping *stack = mapping_named("[stack]");
    uintptr_t site = last_mpi_call_site(stack ? stack->end : 0);
    if (!motion->first_mpi_site)
        motion->first_mpi_site = site;
    motion->mpi_site_changed = site && site != motion->first_mpi_site;
}

struct motion *start_following(uint32_t pid, const struct counters *counters)
{
    struct motion *motion =
        NEW(struct motion, pid, new_array(struct follower), g_hash_table_new(NULL, NULL),
            g_hash_table_new_full(NULL, NULL, NULL, g_free),
            .first_call_site = nw_python_version() ? 0 : gpu_call_site(),
            .follows_mpi = !nw_python_version() && has_mpi());
    g_autoptr(GArray) tids = list_proc_numbers("%u/task", pid);
    add_follower(motion, counters_of(counters, pid));
    EACH_ENTRY (uint32_t, tid, tids)
        if (*tid != pid && counters_of(counters, *tid)->id)
            add_follower(motion, counters_of(counters, *tid));
    return motion;
}

/* Its names are read from the process only once for each code object. */
static const struct code *code_of(struct motion *motion, struct nw_python_place frame)
{
    struct code *code = g_hash_table_lookup(motion->code_seen, (void *)frame.code);
    if (code)
        return code;
    char file[512];
    char function[64];
    nw_python_file_of(frame, file, sizeof file);
    nw_python_function_of(frame, function, sizeof function);
    code = NEW(struct code, is_communicating_function(file, function),
               nw_task_of(file, function, true));
    g_hash_table_insert(motion->code_seen, (void *)frame.code, code);
    return code;
}

static bool is_communicating(struct motion *motion, const struct nw_python_stack *stack,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (code_of(motion, stack->frames[i])->communicates)
            return true;
    return false;
}

static void compare_with_first(struct motion *motion, struct follower *follower,
                               const struct nw_python_stack *stack)
{
    const struct nw_python_stack *first = &follower->first;
    size_t same = 0;
    while (same < MIN(follower->steady, stack->count) &&
           memcmp(&first->frames[first->count - 1 - same], &stack->frames[stack->count - 1 - same],
                  sizeof *stack->frames) == 0)
        same++;
    follower->steady = same;
    follower->moved |= same != first->count || same != stack->count;
    /* Only a call that it entered or left meanwhile shows that it gets through such calls. */
    if (follower->moved && !follower->communicated)
        follower->communicated = is_communicating(motion, stack, stack->count - same);
}

static void *signature(const struct nw_python_stack *stack)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < stack->count; i++)
        hash = nw_mix(nw_mix(hash, stack->frames[i].code),
                      i ? stack->frames[i].offset : nw_python_line_of(stack->frames[0]));
    return GSIZE_TO_POINTER(hash);
}

/* The outermost frame that has a task names it. */
static enum nw_task_kind task_of(struct motion *motion, const struct nw_python_stack *stack)
{
    for (size_t i = stack->count; i-- > 0;) {
        enum nw_task_kind task = code_of(motion, stack->frames[i])->task;
        if (task && (task != NW_TASK_MODEL || !i))
            return task;
    }
    return NW_TASK_NONE;
}

/* A thread moves through a task once it has been seen at two places in it. */
static void note_task(struct motion *motion, const struct nw_python_stack *stack, void *place)
{
    enum nw_task_kind task = task_of(motion, stack);
    if (!motion->first_in_task[task])
        motion->first_in_task[task] = place;
    else if (task && motion->first_in_task[task] != place)
        motion->task = task;
}

enum nw_task_kind last_task(const struct motion *motion)
{
    return motion->task;
}

static void walk_all(struct motion *motion, GPtrArray *main_samples)
{
    struct nw_python_stack stack;
    refresh_memory();
    if (!nw_python_version() && !motion->call_site_changed)
        motion->call_site_changed = gpu_call_site() != motion->first_call_site;
    if (motion->follows_mpi && !motion->mpi_site_changed)
        follow_mpi_site(motion);
    EACH_ENTRY (struct follower, follower, motion->followers) {
        if (!nw_walk_python(follower->own_tid, &stack)) {
            follower->moved = true;
            continue;
        }
        compare_with_first(motion, follower, &stack);
        if (follower->tid != motion->pid)
            continue;
        void *place = signature(&stack);
        g_ptr_array_add(main_samples, place);
        note_task(motion, &stack, place);
    }
}

/* False if no thread needs it. */
static bool glance(struct motion *motion)
{
    bool is_needed = false;
    refresh_memory();
    EACH_ENTRY (struct follower, follower, motion->followers) {
        if (follower->moved || follower->sleeps)
            continue;
        follower->moved = nw_python_position(follower->own_tid) != follower->position;
        is_needed = true;
    }
    return is_needed;
}

unsigned follow_until(struct motion *motion, uint64_t end_ns)
{
    g_autoptr(GPtrArray) samples = g_ptr_array_new();
    memset((void *)motion->first_in_task, 0, sizeof motion->first_in_task);
    motion->task = NW_TASK_NONE;
    for (uint64_t now, next_walk = 0; (now = now_ns()) < end_ns;) {
        if (now >= next_walk) {
            walk_all(motion, samples);
            /* At uneven times, or a job with a matching rhythm would always be in one place. */
            next_walk = now + (uint64_t)g_random_int_range(WALK_EVERY / 2, WALK_EVERY * 3 / 2);
        }
        g_usleep(glance(motion) ? GLANCE_EVERY_US : (MIN(next_walk, end_ns) - now) / 1000);
    }
    bool is_baseline = !g_hash_table_size(motion->stacks_seen);
    guint fresh = 0;
    EACH (void, sample, samples)
        fresh += !g_hash_table_contains(motion->stacks_seen, sample);
    EACH (void, sample, samples)
        g_hash_table_add(motion->stacks_seen, sample);
    return is_baseline || !fresh ? 0 : fresh * 100 / samples->len;
}

void note_sleepers(struct motion *motion, const struct counters *before,
                   const struct counters *after)
{
    EACH_ENTRY (struct follower, follower, motion->followers) {
        const struct task_counters *now = counters_of(after, follower->tid);
        follower->sleeps =
            now->stat.state != 'R' && now->switches == counters_of(before, follower->tid)->switches;
    }
}

void describe_motion(const struct motion *motion, uint32_t tid, json_object *record)
{
    set_number(record, "communicated", tid == motion->pid && motion->call_site_changed);
    set_number(record, "mpi_site_changed", tid == motion->pid && motion->mpi_site_changed);
    EACH_ENTRY (const struct follower, follower, motion->followers) {
        if (follower->tid != tid)
            continue;
        set_number(record, "still", !follower->moved);
        set_number(record, "steady_frames", follower->steady);
        set_number(record, "communicated", follower->communicated);
    }
}
