#include "record/copy.h"

#include <string.h>
#include <sys/uio.h>

#include "base/base.h"

static int write_parts(int fd, struct iovec *parts, size_t count)
{
    while (count) {
        long written = syscall(SYS_writev, fd, parts, count);
        if (written < 0)
            return errno;
        for (; count && (size_t)written >= parts->iov_len; count--)
            written -= (long)parts++->iov_len;
        if (count)
            *parts =
                (struct iovec){(char *)parts->iov_base + written, parts->iov_len - (size_t)written};
    }
    return 0;
}

/* The next as they lie in the trace, which is in order of worth. */
static const struct nw_section *section_after(const struct nw_header *header, uint64_t offset)
{
    const struct nw_section *next = NULL;
    for (uint32_t i = 0; i < header->section_count && i < NW_MAX_SECTIONS; i++)
        if (header->sections[i].offset > offset &&
            (!next || header->sections[i].offset < next->offset))
            next = &header->sections[i];
    return next;
}

int nw_write_copy(int fd, const struct nw_header *trace, uint64_t size, uint64_t interval_ns)
{
    struct nw_header original;
    NW_COPY(original, *trace);
    struct nw_header copy = original;
    struct iovec parts[NW_MAX_SECTIONS + 1] = {{&copy, sizeof copy}};
    size_t count = 1;
    uint64_t offset = sizeof copy;
    copy.copy_interval_ms = (uint32_t)(interval_ns / NW_MILLISECOND);
    for (const struct nw_section *section = section_after(&original, 0); section;
         section = section_after(&original, section->offset)) {
        uint64_t bytes = (section->used < section->capacity ? section->used : section->capacity) *
                         section->entry_size;
        if (bytes && (section->offset > size || bytes > size - section->offset))
            return EINVAL;
        parts[count++] = (struct iovec){(char *)trace + section->offset, bytes};
        copy.sections[section - original.sections].offset = offset;
        offset += bytes;
    }
    return write_parts(fd, parts, count);
}
