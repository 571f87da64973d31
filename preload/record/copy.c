#include "record/copy.h"

#include <string.h>

#include "record/recorder.h"

static int write_all(int fd, const char *data, uint64_t size)
{
    while (size) {
        long written = syscall(SYS_write, fd, data, size);
        if (written < 0 && errno != EINTR)
            return errno;
        data += written > 0 ? written : 0;
        size -= written > 0 ? (uint64_t)written : 0;
    }
    return 0;
}

static uint64_t bytes_in_use(const struct nw_section *section)
{
    return (section->used < section->capacity ? section->used : section->capacity) *
           section->entry_size;
}

/* The next section as they lie in the trace, which is in order of worth. */
static enum nw_section_kind section_after(uint64_t offset)
{
    enum nw_section_kind next = 0;
    for (enum nw_section_kind kind = 1; kind < NW_SECTION_LIMIT; kind++)
        if (nw_section(kind)->offset > offset &&
            (!next || nw_section(kind)->offset < nw_section(next)->offset))
            next = kind;
    return next;
}

int nw_write_copy(int fd)
{
    struct nw_header header;
    memcpy(&header, nw_trace, sizeof header);
    uint64_t offset = sizeof header;
    for (enum nw_section_kind kind = section_after(0); kind;
         kind = section_after(nw_section(kind)->offset)) {
        header.sections[kind - 1].offset = offset;
        offset += bytes_in_use(&header.sections[kind - 1]);
    }
    int error = write_all(fd, (const char *)&header, sizeof header);
    for (enum nw_section_kind kind = section_after(0); kind && !error;
         kind = section_after(nw_section(kind)->offset))
        error = write_all(fd, nw_entry(kind, 0), bytes_in_use(&header.sections[kind - 1]));
    return error;
}
