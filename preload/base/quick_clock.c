#include "base/quick_clock.h"

#define LONGEST_READING 4096 /* ticks; else the thread was interrupted */
#define SHORTEST_BASELINE (8 * NW_MILLISECOND)
#define SLOWEST_NS_A_TICK 2
#define STEADY_WITHIN 500 /* one part in this many */

/* 0 for a counter that went back, or is too slow to bound the error. */
static uint64_t rate_between(struct nw_reading from, struct nw_reading to)
{
    if (to.ticks <= from.ticks)
        return 0;
    double rate = (double)(to.ns - from.ns) / (double)(to.ticks - from.ticks);
    return rate > SLOWEST_NS_A_TICK ? 0 : (uint64_t)(rate * (1 << NW_TICK_FRACTION_BITS));
}

void nw_quick_clock_set(struct nw_quick_clock *clock, uint64_t ticks_before, struct nw_reading now)
{
    if (now.ticks - ticks_before > LONGEST_READING)
        return;
    clock->last = now;
    if (now.ns - clock->baseline.ns < SHORTEST_BASELINE)
        return;
    uint64_t rate = rate_between(clock->baseline, now);
    uint64_t change = rate > clock->ns_a_tick ? rate - clock->ns_a_tick : clock->ns_a_tick - rate;
    clock->trusted_ticks = change * STEADY_WITHIN < rate ? NW_QUICK_TICKS : 0;
    clock->ns_a_tick = rate;
    clock->baseline = now;
}

__attribute__((hot, noinline)) uint64_t nw_quick_clock_read(struct nw_quick_clock *clock)
{
    uint64_t ticks_before = nw_ticks();
    uint64_t ns = nw_now();
    nw_quick_clock_set(clock, ticks_before, (struct nw_reading){nw_ticks(), ns});
    return ns;
}
