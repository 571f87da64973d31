#include "sources/live/observe.h"

#include <errno.h>

#include "sources/live/environment.h"
#include "sources/live/memory.h"
#include "sources/live/motion.h"
#include "sources/live/mpi.h"
#include "sources/live/python.h"
#include "sources/live/sockets.h"
#include "sources/live/threads.h"

#define BUSY_PERCENT 4
#define SLICES 5 /* the rules want to see work in more than one */
#define MOST_THREADS 1024

/* Why its memory can't be read, as a word that the reader has advice for. */
static const char *name_refusal(uint32_t pid, int error)
{
    g_autoptr(GString) scope = read_proc("sys/kernel/yama/ptrace_scope");
    g_autoptr(GString) maps = read_proc("%u/maps", pid);
    if (!error || error == ESRCH)
        return NULL;
    if (!maps->len)
        return "owner";
    return scope->len && scope->str[0] != '0' && error == EPERM ? "yama" : "sandbox";
}

/* 'T' also for a process in a frozen cgroup, which /proc shows as asleep. */
static char state_of(uint32_t pid, uint32_t tid)
{
    g_autoptr(GString) place = read_proc("%u/task/%u/wchan", pid, tid);
    bool is_frozen = strstr(place->str, "freezer") || strstr(place->str, "refrigerator");
    return (char)(is_frozen ? 'T' : read_stat(pid, tid).state);
}

static const struct tcp_socket *find_socket(const GArray *sockets, uint64_t inode)
{
    EACH_ENTRY (const struct tcp_socket, each, sockets)
        if (each->inode == inode)
            return each;
    return NULL;
}

static void describe_sockets(const GArray *before, const GArray *after, json_object *record)
{
    EACH_ENTRY (const struct tcp_socket, each, after) {
        json_object *item = add_record(record, "sockets");
        const struct tcp_socket *old =
            each->unsent || each->unread ? find_socket(before, each->inode) : NULL;
        set_number(item, "state", (uint64_t)each->state);
        set_text(item, "local", nw_describe_ip(&each->local).text);
        set_number(item, "local_port", each->local.port);
        set_text(item, "remote", nw_describe_ip(&each->remote).text);
        set_number(item, "remote_port", each->remote.port);
        /* Only what was there at both looks is stuck. */
        set_number(item, "unsent", old && old->unsent == each->unsent ? each->unsent : 0);
        set_number(item, "unread", old && old->unread == each->unread ? each->unread : 0);
        set_number(item, "retransmits", each->retransmits);
    }
}

static void describe_threads(struct live_thread thread, const struct motion *motion,
                             const struct counters *first, const struct counters *last,
                             const GArray *sockets, json_object *record)
{
    g_autoptr(GArray) tids = list_proc_numbers("%u/task", thread.pid);
    set_number(record, "threads_left_out", gain(tids->len, MOST_THREADS));
    g_array_set_size(tids, MIN(tids->len, MOST_THREADS));
    EACH_ENTRY (uint32_t, tid, tids) {
        const struct task_counters *then = counters_of(first, *tid);
        const struct task_counters *now = counters_of(last, *tid);
        if (!now->id)
            continue;
        json_object *item = add_record(record, "threads");
        thread.tid = *tid;
        thread.own_tid = now->own_id;
        describe_thread(&thread, sockets, item);
        describe_motion(motion, *tid, item);
        set_number(item, "wakeups", gain(now->switches, then->switches));
        set_number(item, "cpu_ns", gain(now->stat.cpu_ns, then->stat.cpu_ns));
        set_number(item, "read", gain(now->bytes[0], then->bytes[0]));
        set_number(item, "written", gain(now->bytes[1], then->bytes[1]));
        if (!field(item, "wakeups") && (*tid == thread.pid || field(item, "python")))
            set_number(item, "asleep_ns", time_asleep(thread.pid, *tid));
    }
}

static void describe_settings(uint32_t pid, bool has_memory, json_object *record)
{
    g_auto(GStrv) environment = has_memory ? current_environment() : NULL;
    if (!environment)
        environment = initial_environment(pid);
    describe_environment(pid, environment, record);
    if (!nw_python_version())
        return;
    bool is_readable = nw_python_find_threads();
    struct torch_rank torch = is_readable ? find_torch_rank() : (struct torch_rank){-1, -1};
    set_number(record, "unknown_python", !is_readable);
    set_rank(record, "torch_rank", torch.rank);
    set_rank(record, "torch_size", torch.size);
}

/* A thread that only polls also moves from line to line. */
static bool is_busy(uint32_t tid, const struct counters *before, const struct counters *after)
{
    const struct task_stat *now = &counters_of(after, tid)->stat;
    uint64_t cpu_ns = gain(now->cpu_ns, counters_of(before, tid)->stat.cpu_ns);
    return now->state == 'R' || cpu_ns * 100 >= (after->time_ns - before->time_ns) * BUSY_PERCENT;
}

void observe_process(uint32_t pid, uint64_t interval_ns, json_object *record)
{
    uint32_t alive = living_thread(pid);
    alive = alive ? alive : pid;
    char first_state = state_of(pid, alive);
    int error = open_memory(alive);
    set_text(record, "refused", name_refusal(alive, error));
    if (!error)
        find_python();
    describe_settings(alive, !error, record);

    g_autoptr(GArray) first_sockets = list_sockets(alive);
    bool uses_mpi = !error && has_mpi();
    uint64_t first_messages = uses_mpi ? digest_mpi_segments(alive) : 0;
    g_autoptr(GPtrArray) looks = g_ptr_array_new_with_free_func(counters_free);
    struct counters *first = read_counters(pid);
    struct counters *last = first;
    g_ptr_array_add(looks, first);
    refresh_memory();
    struct motion *motion = start_following(pid, first);
    for (uint64_t slice = 1; slice <= SLICES; slice++) {
        json_object *activity = add_record(record, "activity");
        set_number(activity, "new_stack_share",
                   follow_until(motion, first->time_ns + interval_ns * slice / SLICES));
        struct counters *before = last;
        g_ptr_array_add(looks, last = read_counters(pid));
        describe_activity(pid, before, last, activity);
        if (is_busy(pid, before, last))
            set_number(activity, "task", last_task(motion));
        note_sleepers(motion, before, last);
    }

    g_autoptr(GArray) sockets = list_sockets(alive);
    set_number(record, "mpi_moved_data", uses_mpi && digest_mpi_segments(alive) != first_messages);
    reread_mappings();
    refresh_memory();
    nw_python_find_threads();
    describe_sockets(first_sockets, sockets, record);
    describe_threads((struct live_thread){pid, .has_memory = !error}, motion, first, last, sockets,
                     record);
    alive = living_thread(pid);
    char state = (char)(alive ? state_of(pid, alive) : 'Z');
    struct task_stat end = read_stat(pid, 0);
    bool stopped_just_now = g_ascii_toupper(state) == 'T' && state != first_state;
    bool is_gone = !end.state || end.start_ticks != first->process.start_ticks;
    set_text(record, "state",
             is_gone                      ? "X"
             : stopped_just_now || !state ? "S"
                                          : words("%c", state).text);
    set_number(record, "wait_status", state == 'Z' ? (uint64_t)end.wait_status : 0);
}
