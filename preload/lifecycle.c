#include "lifecycle.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/system.h"
#include "gpu/graphs.h"
#include "gpu/poller.h"
#include "gpu/replay.h"
#include "hooks/loader.h"
#include "hooks/nccl_library.h"
#include "nccl/caller.h"
#include "nccl/keys.h"
#include "record/identity.h"
#include "record/trace_file.h"
#include "watchdog/messenger.h"
#include "watchdog/watchdog.h"

enum state {
    DORMANT,
    STARTING,
    ACTIVE,
    OFF,
};

static uint32_t state;
static uint32_t early_gaps;
static void (*next_exit)(int);

bool nw_disabled(void)
{
    return NW_LOAD(state) == OFF;
}

bool nw_active(void)
{
    return NW_LOAD(state) == ACTIVE;
}

void nw_note_gap(enum nw_gap gap)
{
    NW_SET_BITS(early_gaps, gap);
    if (nw_active())
        nw_record_gap(gap);
}

static void record_exit(int status)
{
    /* A vfork child shares this memory, and calls _exit when its exec fails. */
    if (!nw_active() || nw_self->pid != (uint32_t)getpid())
        return;
    nw_poller_stop();
    nw_watchdog_flush();
    if (NW_LOAD(nw_self->ending) == NW_ENDING_DEADLINE)
        return;
    nw_self->exit_status = status & 0xff;
    nw_self->ended_ns = nw_now();
    NW_STORE(nw_self->ending, NW_ENDING_EXIT);
}

static void at_exit(int status, void *unused)
{
    (void)unused;
    int saved_errno = errno;
    record_exit(status);
    errno = saved_errno;
}

/* Python's multiprocessing workers leave through this, without exit handlers. */
NW_EXPORT void _exit(int status) // NOLINT(bugprone-reserved-identifier): it is libc's, wrapped
{
    record_exit(status);
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

NW_EXPORT void _Exit(int status) // NOLINT(bugprone-reserved-identifier): it is libc's, wrapped
{
    _exit(status);
}

/* The child shares the parent's trace and has none of its threads. It starts afresh. */
static void after_fork(void)
{
    nw_libraries_after_fork();
    if (state == ACTIVE)
        nw_trace_file_detach(nw_trace, nw_settings.trace_size);
    if (state != OFF)
        state = DORMANT;
    nw_caller_forget();
}

static void start_threads(bool on_disk)
{
    int error = nw_messenger_start();
    if (!error)
        error = nw_poller_start();
    if (!error)
        error = nw_watchdog_start(on_disk);
    if (error) {
        nw_record_gap(NW_GAP_NO_WATCHDOG);
        nw_say("can't start a thread: %s. Calls are recorded, but have no deadline.",
               strerror(error));
    }
}

static bool start(void)
{
    if (nw_settings_disabled())
        return false;
    nw_settings_load();

    bool on_disk;
    struct nw_process process = {.gaps = NW_LOAD(early_gaps)};
    nw_identify_process(&process);
    void *memory =
        nw_trace_file_map(nw_settings.directory, process.host, nw_settings.trace_size, &on_disk);
    if (!memory)
        return false;
    nw_recorder_start(memory, nw_settings.trace_size);
    *nw_self = process;
    nw_record_process_facts();
    if (!nw_comms_start() || !nw_callers_start()) {
        nw_say("out of memory; nothing is recorded");
        return false;
    }
    nw_keys_start();
    nw_graphs_start();
    nw_replays_start();
    nw_recorder_publish();
    start_threads(on_disk);
    on_exit(at_exit, NULL);
    return true;
}

bool nw_activate(void)
{
    if (nw_active())
        return true;
    if (NW_REPLACE(state, DORMANT, STARTING)) {
        NW_STORE(state, start() ? ACTIVE : OFF);
        nw_wake(&state);
    }
    while (NW_LOAD(state) == STARTING)
        nw_sleep_while(&state, STARTING, 0);
    return nw_active();
}

/* Children may start in another folder. This is done here because only now is there no other
 * thread that could be reading the environment. */
static void export_directory(void)
{
    char path[PATH_MAX];
    const char *given = nw_environment("NCCLWATCH_DIR");
    /* libc's own setenv: bash exports one that doesn't work before its main has run. */
    int (*set)(const char *, const char *, int) = nw_lookup(RTLD_NEXT, "setenv");
    if (set && !(given && given[0] == '/') && nw_settings_directory(path))
        set("NCCLWATCH_DIR", path, 1);
}

__attribute__((constructor)) static void load(void)
{
    int saved_errno = errno;
    nw_next_dlsym();
    next_exit = nw_lookup(RTLD_NEXT, "_exit");
    pthread_atfork(NULL, NULL, after_fork);
    if (nw_settings_disabled())
        NW_REPLACE(state, DORMANT, OFF);
    else
        export_directory();
    errno = saved_errno;
}
