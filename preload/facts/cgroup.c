#include "facts/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "record/recorder.h"

#define LONGEST_FOLDER 512
#define NO_LIMIT (UINT64_C(1) << 60) /* version 1 writes "none" as a huge number */

static char own_folder[LONGEST_FOLDER];
static char limited_folder[LONGEST_FOLDER]; /* it, or the ancestor with the lowest limit */

static const char *read_in(const char *folder, const char *name, char *text, size_t size)
{
    char path[LONGEST_FOLDER + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    nw_read_file(path, text, size);
    return text;
}

static bool try_folder(const char *mount, const char *path, const char *file)
{
    char text[8];
    snprintf(own_folder, sizeof own_folder, "%s%s", mount, path);
    if (!read_in(own_folder, file, text, sizeof text)[0])
        own_folder[0] = '\0';
    return own_folder[0];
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
    char text[256];
    if (!read_in(folder, "memory.events", text, sizeof text)[0])
        read_in(folder, "memory.oom_control", text, sizeof text);
    return nw_number_after(text, "\noom_kill ");
}

static void find_limit(void)
{
    char folder[LONGEST_FOLDER];
    char text[32];
    uint64_t lowest = NO_LIMIT;
    nw_copy_text(folder, sizeof folder, own_folder);
    for (; nw_starts_with(folder, "/sys/fs/cgroup"); *strrchr(folder, '/') = '\0') {
        if (!read_in(folder, "memory.max", text, sizeof text)[0])
            read_in(folder, "memory.limit_in_bytes", text, sizeof text);
        uint64_t limit = nw_number_after(text, "");
        if (limit && limit < lowest) {
            nw_self->memory_limit = lowest = limit;
            nw_copy_text(limited_folder, sizeof limited_folder, folder);
        }
    }
}

void nw_record_cgroup(void)
{
    own_folder[0] = limited_folder[0] = '\0';
    nw_each_line("/proc/self/cgroup", find_folder, NULL);
    if (!own_folder[0])
        return;
    nw_self->memory_kills = nw_memory_kills_in(own_folder);
    nw_record_fact(NW_CGROUP_FACT, own_folder);
    find_limit();
}

/* Without the page cache, which fills any limit and gives way. */
static void sample_use(void)
{
    char text[4096] = "\n";
    read_in(limited_folder, "memory.stat", text + 1, sizeof text - 1);
    uint64_t use = nw_number_after(text, "\ntotal_rss ") + nw_number_after(text, "\ntotal_shmem ");
    if (!use)
        use = nw_number_after(text, "\nanon ") + nw_number_after(text, "\nshmem ");
    uint64_t before = NW_SWAP(nw_self->memory_use, use);
    NW_STORE(nw_self->memory_rise, before && use > before ? use - before : 0);
}

bool nw_sample_cgroup(void)
{
    uint64_t kills = own_folder[0] ? nw_memory_kills_in(own_folder) : 0;
    if (kills > NW_LOAD(nw_self->memory_kills)) {
        NW_STORE(nw_self->memory_kill_ns, nw_now());
        NW_STORE(nw_self->memory_kills, kills);
    }
    if (!limited_folder[0])
        return false;
    sample_use();
    return NW_LOAD(nw_self->memory_use) + 4 * NW_LOAD(nw_self->memory_rise) >
           nw_self->memory_limit / 2;
}
