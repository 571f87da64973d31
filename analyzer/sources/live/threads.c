#include "sources/live/threads.h"

#include <stdlib.h>

#include "model/symbols.h"
#include "sources/live/mpi.h"
#include "sources/live/proc.h"
#include "sources/live/python.h"
#include "sources/live/sockets.h"
#include "sources/live/unwind.h"

#define ATTEMPTS 4

/* "running", "-1 SP PC", or "NUMBER ARGUMENT*6 SP PC". False unless the thread is parked. */
static bool read_parking(const struct live_thread *thread, struct nw_parking *parking)
{
    g_autoptr(GString) text = read_proc("%u/task/%u/syscall", thread->pid, thread->tid);
    char *at;
    *parking = (struct nw_parking){.call = strtol(text->str, &at, 10)};
    for (size_t i = 0; parking->call >= 0 && i < G_N_ELEMENTS(parking->arguments); i++)
        parking->arguments[i] = strtoull(at, &at, 16);
    parking->sp = strtoull(at, &at, 16);
    parking->pc = strtoull(at, &at, 16);
    return parking->sp != 0;
}

static void describe_descriptor(const struct live_thread *thread, int fd, const GArray *sockets,
                                json_object *record)
{
    g_autofree char *target = read_proc_link("%u/task/%u/fd/%d", thread->pid, thread->tid, fd);
    set_text(record, "object", target[0] ? target : NULL);
    bool is_input = number_field(record, "block") == NW_BLOCK_INPUT;
    if (is_input && g_strcmp0(text_field(record, "state"), "D") == 0) /* a disk, and no sender */
        set_number(record, "block", NW_BLOCK_OTHER);
    EACH_ENTRY (const struct tcp_socket, each, sockets) {
        if (each->inode != number_after(target, "socket:["))
            continue;
        bool dialled = !has_listener(sockets, each->local.port);
        const char *what = dialled                     ? "its connection to"
                           : each->state == TCP_LISTEN ? "its listener at"
                                                       : "a client of";
        set_text(
            record, "object",
            words("%s %s", what, nw_describe_address(dialled ? &each->remote : &each->local).text)
                .text);
        if (dialled && is_input)
            set_number(record, "block", NW_BLOCK_REPLY);
    }
}

/* A holder's line, "1: FLOCK ADVISORY WRITE 77 ...", is followed by its waiters', which begin
 * "1: -> FLOCK". */
static uint32_t find_lock_holder(uint32_t waiter)
{
    g_auto(GStrv) lines = read_proc_lines("locks");
    long holder = 0;
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = split_words(*line);
        if (g_strv_length(fields) < 6)
            continue;
        if (strcmp(fields[1], "->") != 0)
            holder = strtol(fields[4], NULL, 10);
        else if (strtoul(fields[5], NULL, 10) == waiter)
            return (uint32_t)MAX(holder, 0);
    }
    return 0;
}

static void describe_parking(const struct live_thread *thread, const struct nw_parking *parking,
                             const GArray *sockets, json_object *record)
{
    char path[512];
    struct nw_blocking call = nw_classify_parking(parking);
    set_number(record, "block", call.block);
    set_text(record, "call",
             call.name           ? call.name
             : parking->call < 0 ? "a page fault"
                                 : words("system call %ld", parking->call).text);
    if (call.operand == NW_ON_DESCRIPTOR) {
        describe_descriptor(thread, (int)call.value, sockets, record);
    } else if (call.operand == NW_ON_PATH) {
        read_c_string(call.value, path, sizeof path);
        set_text(record, "object", path);
    } else if (call.operand == NW_ON_PID) {
        set_text(record, "object", words("pid %d", (int)call.value).text);
    } else if (call.operand == NW_ON_FUTEX && nw_is_gil(call.value)) {
        set_number(record, "block", NW_BLOCK_GIL);
    } else if (call.operand == NW_ON_FUTEX) {
        uint32_t owner = nw_mutex_owner(parking);
        if (owner && thread->tid == thread->own_tid && read_stat(thread->pid, owner).state)
            set_number(record, "holder", owner);
    }
}

/* The kernel function that a thread sleeps in needs less permission than its system call does. */
static void describe_kernel_wait(const struct live_thread *thread, json_object *record)
{
    static const struct {
        const char *part;
        enum nw_block block;
    } places[] = {
        {"futex", NW_BLOCK_LOCK},           {"nanosleep", NW_BLOCK_SLEEP},
        {"lock_inode", NW_BLOCK_FILE_LOCK}, {"setlk", NW_BLOCK_FILE_LOCK},
        {"pipe_read", NW_BLOCK_INPUT},      {"do_wait", NW_BLOCK_CHILD},
    };
    g_autoptr(GString) place = read_proc("%u/task/%u/wchan", thread->pid, thread->tid);
    if (place->len < 2 || strstr(place->str, "_stop"))
        return;
    size_t i = 0;
    while (i < G_N_ELEMENTS(places) && !strstr(place->str, places[i].part))
        i++;
    set_text(record, "call", place->str);
    set_number(record, "block", i < G_N_ELEMENTS(places) ? places[i].block : NW_BLOCK_OTHER);
}

static void add_python_frames(const struct nw_python_stack *stack, json_object *record)
{
    char text[1024];
    for (size_t i = 0; i < stack->count; i++) {
        json_object *frame = add_record(record, "python");
        nw_python_function_of(stack->frames[i], text, sizeof text);
        set_text(frame, "function", text);
        nw_python_file_of(stack->frames[i], text, sizeof text);
        set_text(frame, "file", text);
        set_number(frame, "line", nw_python_line_of(stack->frames[i]));
    }
}

static void add_native_frame(const struct native_frame *native, json_object *record)
{
    json_object *frame = add_record(record, "native");
    Dwfl_Module *module = dwfl_addrmodule(inspected_modules(), native->pc);
    const struct mapping *mapping = mapping_at(native->pc);
    GElf_Addr bias = 0;
    set_number(frame, "inferred", native->inferred);
    set_text(frame, "module", mapping && mapping->path[0] ? mapping->path : NULL);
    if (!module || !dwfl_module_getelf(module, &bias))
        return;
    set_number(frame, "address", native->pc - bias);
    set_text(frame, "build_id", build_id_of(module));
}

/* glibc keeps a thread's struct pthread at the top of its stack. */
static uintptr_t stack_top(const struct live_thread *thread)
{
    const struct mapping *first = mapping_named("[stack]");
    return thread->tid == thread->pid && first ? first->end : nw_python_pthread_of(thread->own_tid);
}

/* mpi4py gives up the GIL for a call that can wait. */
static GArray *unwind_running(const struct live_thread *thread, bool holds_gil)
{
    g_autoptr(GArray) in_mpi = has_mpi() && !holds_gil ? unwind_from_mpi(stack_top(thread)) : NULL;
    return in_mpi && in_mpi->len ? g_steal_pointer(&in_mpi)
                                 : unwind_from_gpu_library(stack_top(thread), !holds_gil);
}

/* A parked thread may wake at any moment, so its frames count only if it is still there after. */
static bool take_stacks(const struct live_thread *thread, const GArray *sockets, bool is_last_try,
                        json_object *record)
{
    struct nw_parking before;
    struct nw_parking after;
    struct nw_python_stack python;
    refresh_memory();
    bool is_parked = read_parking(thread, &before) && !is_last_try;
    bool holds_gil = thread->own_tid == nw_python_gil_holder();
    g_autoptr(GArray) native =
        is_parked ? unwind_parked(&before) : unwind_running(thread, holds_gil);
    bool is_whole = nw_walk_python(thread->own_tid, &python);
    if (is_parked &&
        !(read_parking(thread, &after) && after.sp == before.sp && after.pc == before.pc))
        return false;
    if (!is_whole && !is_last_try)
        return false;
    add_python_frames(&python, record);
    EACH_ENTRY (struct native_frame, frame, native)
        add_native_frame(frame, record);
    if (is_parked)
        describe_parking(thread, &before, sockets, record);
    if (holds_gil)
        set_number(record, "flags", number_field(record, "flags") | NW_THREAD_HOLDS_GIL);
    return true;
}

void describe_thread(const struct live_thread *thread, const GArray *sockets, json_object *record)
{
    struct task_stat stat = read_stat(thread->pid, thread->tid);
    set_number(record, "tid", thread->tid);
    set_text(record, "name", stat.name);
    set_text(record, "state", words("%c", stat.state).text);
    set_number(record, "flags", thread->tid == thread->pid ? NW_THREAD_MAIN : 0);
    for (int attempt = 1;
         thread->has_memory && !take_stacks(thread, sockets, attempt == ATTEMPTS, record);)
        attempt++;
    if (!field(record, "call") && stat.state != 'R')
        describe_kernel_wait(thread, record);
    if (number_field(record, "block") == NW_BLOCK_FILE_LOCK)
        set_number(record, "holder", find_lock_holder(thread->pid));
}
