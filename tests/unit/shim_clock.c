#include "base/quick_clock.h"
#include "unit.h"

#define STEP_NS (10 * NW_MILLISECOND)
#define STEP_TICKS (2 * STEP_NS)

static void advance(struct nw_quick_clock *clock, uint64_t ticks, uint64_t ns)
{
    struct nw_reading now = {clock->last.ticks + ticks, clock->last.ns + ns};
    nw_quick_clock_set(clock, now.ticks - 100, now);
}

static struct nw_quick_clock steady(void)
{
    struct nw_quick_clock clock = {0};
    advance(&clock, STEP_TICKS, STEP_NS);
    assert_int_equal(clock.trusted_ticks, 0);
    advance(&clock, STEP_TICKS, STEP_NS);
    assert_int_equal(clock.trusted_ticks, NW_QUICK_TICKS);
    assert_int_equal(clock.ns_a_tick, 1 << (NW_TICK_FRACTION_BITS - 1));
    return clock;
}

TEST(a_counter_that_stops_jumps_or_goes_back_is_not_used)
{
    const uint64_t faults[] = {0, STEP_TICKS * 3, STEP_TICKS / 2, -STEP_TICKS};
    for (size_t i = 0; i < NW_COUNT(faults); i++) {
        struct nw_quick_clock clock = steady();
        advance(&clock, faults[i], STEP_NS);
        assert_int_equal(clock.trusted_ticks, 0);
    }
}

TEST(a_slow_counter_is_not_used)
{
    struct nw_quick_clock clock = {0};
    for (int i = 0; i < 3; i++)
        advance(&clock, STEP_NS / 40, STEP_NS);
    assert_int_equal(clock.trusted_ticks, 0);
}

TEST(an_interrupted_reading_is_dropped)
{
    struct nw_quick_clock clock = steady();
    struct nw_reading last = clock.last;
    nw_quick_clock_set(&clock, last.ticks, (struct nw_reading){last.ticks + 100000, last.ns + 50});
    assert_int_equal(clock.last.ticks, last.ticks);
}

/* A stall at any point only widens the two readings around it. */
TEST(it_follows_the_real_clock_and_never_goes_back)
{
    const uint64_t slack = 10000;
    struct nw_quick_clock clock = {0};
    uint64_t told = 0;
    for (uint64_t end = nw_now() + 10 * STEP_NS; told < end;) {
        uint64_t before = nw_now();
        uint64_t now = nw_quick_now(&clock);
        assert_in_range(now, before - slack, nw_now() + slack);
        assert_true(now >= told);
        told = now;
    }
}

RUN_TESTS(cmocka_unit_test(a_counter_that_stops_jumps_or_goes_back_is_not_used),
          cmocka_unit_test(a_slow_counter_is_not_used),
          cmocka_unit_test(an_interrupted_reading_is_dropped),
          cmocka_unit_test(it_follows_the_real_clock_and_never_goes_back))
