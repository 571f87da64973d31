#include "facts/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "record/recorder.h"

#define LONGEST_FOLDER 512

static char own_folder[LONGEST_FOLDER];

static bool try_folder(const char *mount, const char *path, const char *file)
{
    char full[LONGEST_FOLDER + 32];
    snprintf(full, sizeof full, "%s%.*s/%s", mount, LONGEST_FOLDER - 32, path, file);
    if (syscall(SYS_faccessat, AT_FDCWD, full, R_OK) != 0)
        return false;
    *strrchr(full, '/') = '\0';
    nw_copy_text(own_folder, sizeof own_folder, full);
    return true;
}

/* "4:memory:/path" in version 1, "0::/path" in version 2. A container may see its own cgroup
 * mounted as the root, whatever the path says. */
static bool find_folder(char *line, void *unused)
{
    (void)unused;
    const char *old = strstr(line, ":memory:");
    const char *mount = old ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    const char *file = old ? "memory.oom_control" : "memory.events";
    if (!old && !nw_starts_with(line, "0::"))
        return true;
    const char *path = strchr(line, '/');
    return !(path && path[1] && try_folder(mount, path, file)) && !try_folder(mount, "", file);
}

uint64_t nw_memory_kills_in(const char *folder)
{
    char text[LONGEST_FOLDER + 32];
    snprintf(text, sizeof text, "%s/memory.events", folder);
    nw_read_file(text, text, sizeof text);
    if (!text[0]) {
        snprintf(text, sizeof text, "%s/memory.oom_control", folder);
        nw_read_file(text, text, sizeof text);
    }
    return nw_number_after(text, "\noom_kill ");
}

void nw_record_cgroup(void)
{
    own_folder[0] = '\0';
    nw_each_line("/proc/self/cgroup", find_folder, NULL);
    if (!own_folder[0])
        return;
    nw_self->memory_kills = nw_memory_kills_in(own_folder);
    nw_record_fact(NW_CGROUP_FACT, own_folder);
}

void nw_sample_cgroup(void)
{
    uint64_t kills = own_folder[0] ? nw_memory_kills_in(own_folder) : 0;
    if (kills <= NW_LOAD(nw_self->memory_kills))
        return;
    NW_STORE(nw_self->memory_kill_ns, nw_now());
    NW_STORE(nw_self->memory_kills, kills);
}
