/* nw_now() for one thread's short path, where a reading of the clock costs about 75 ns. For a
 * fraction of a millisecond after each reading it goes by the processor's counter, so a counter
 * that jumps or drifts can put it out by no more than that. */
#ifndef NW_QUICK_CLOCK_H
#define NW_QUICK_CLOCK_H

#include "base/base.h"

#define NW_QUICK_TICKS (UINT64_C(1) << 19)
#define NW_TICK_FRACTION_BITS 24

struct nw_reading {
    uint64_t ticks;
    uint64_t ns;
};

/* Starts as zeros. */
struct nw_quick_clock {
    struct nw_reading last;
    uint64_t trusted_ticks; /* how far from `last`; 0 until the rate is known, and steady */
    uint64_t ns_a_tick;     /* with a fraction */
    uint64_t told_ns;
    struct nw_reading baseline;
};

/* Where there is no such counter, the rate never becomes known. */
static inline uint64_t nw_ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* Takes in a reading of the clock that was made between two of the counter. */
void nw_quick_clock_set(struct nw_quick_clock *clock, uint64_t ticks_before, struct nw_reading now);

uint64_t nw_quick_clock_read(struct nw_quick_clock *clock);

/* Never goes back. */
static inline uint64_t nw_quick_now(struct nw_quick_clock *clock)
{
    uint64_t ticks = nw_ticks() - clock->last.ticks;
    uint64_t now = NW_USUALLY(ticks < clock->trusted_ticks)
                       ? clock->last.ns + (ticks * clock->ns_a_tick >> NW_TICK_FRACTION_BITS)
                       : nw_quick_clock_read(clock);
    return clock->told_ns = now > clock->told_ns ? now : clock->told_ns;
}

#endif
