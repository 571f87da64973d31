#include "common/heap.h"

#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)

void prefer_huge_pages(void)
{
    static char *advised;
    char *end = sbrk(0);
    if (!advised) {
        /* Only memory that is still untouched can get one, so the heap must grow in large steps.
         * The last step also serves the linking and the diagnosis. */
        mallopt(M_TOP_PAD, 64 * HUGE_PAGE);
    } else if (end > advised) {
        char *start = advised - (uintptr_t)advised % (uintptr_t)getpagesize();
        madvise(start, (size_t)(end - start), MADV_HUGEPAGE);
    }
    advised = end;
}

void share_one_heap(void)
{
    mallopt(M_ARENA_MAX, 1);
}
