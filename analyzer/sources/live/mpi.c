#include "sources/live/mpi.h"

#include <fcntl.h>
#include <unistd.h>

#include "model/own_code.h"
#include "ncclwatch/digest.h"

#define MOST_PAGES_SEARCHED (1 << 20)
#define MOST_BYTES_READ (64 << 20)
#define PAGE_IS_PRESENT (UINT64_C(1) << 63) /* in /proc/PID/pagemap */

bool has_mpi(void)
{
    EACH_ENTRY (const struct mapping, mapping, all_mappings())
        if (is_mpi_library(mapping->path))
            return true;
    return false;
}

/* Open MPI's, MPICH's and UCX's. UCX also uses System V's, which have no name of their own. */
static bool is_mpi_segment(const char *path)
{
    static const char *const prefixes[] = {"vader_segment.", "sm_segment.", "mpich_", "ucx_shm_"};
    if (g_str_has_prefix(path, "/dev/") && !g_str_has_prefix(path, "/dev/shm/"))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(base_name(path), prefixes[i]))
            return true;
    return g_str_has_prefix(path, "/SYSV");
}

/* Reading a page that nobody has used would allocate it, and could fill the job's /dev/shm. */
static GArray *list_used_pages(uint32_t pid, size_t page_size)
{
    GArray *used = new_array(uintptr_t);
    int pagemap = open(words("/proc/%u/pagemap", pid).text, O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return used;
    size_t left = MOST_PAGES_SEARCHED;
    EACH_ENTRY (const struct mapping, mapping, all_mappings()) {
        if (!is_mpi_segment(mapping->path))
            continue;
        size_t count = MIN((mapping->end - mapping->start) / page_size, left);
        g_autofree uint64_t *entries = g_new(uint64_t, count);
        ssize_t got = pread(pagemap, entries, count * sizeof *entries,
                            (off_t)(mapping->start / page_size * sizeof *entries));
        for (size_t i = 0; got > 0 && i < (size_t)got / sizeof *entries; i++)
            if (entries[i] & PAGE_IS_PRESENT)
                APPEND(used, uintptr_t, mapping->start + i * page_size);
        left -= count;
    }
    close(pagemap);
    return used;
}

uint64_t digest_mpi_segments(uint32_t pid)
{
    size_t page_size = (size_t)getpagesize();
    g_autoptr(GArray) pages = list_used_pages(pid, page_size);
    uint64_t *page = g_malloc(page_size);
    g_array_set_size(pages, MIN(pages->len, MOST_BYTES_READ / page_size));
    uint64_t digest = 0;
    EACH_ENTRY (const uintptr_t, start, pages)
        if (read_uncached(page, *start, page_size))
            for (size_t i = 0; i < page_size / sizeof *page; i++)
                digest = nw_mix(digest, page[i]);
    g_free(page);
    return digest;
}
