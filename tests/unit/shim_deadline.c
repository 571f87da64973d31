#include "watchdog/deadline.h"

#include "record/waits.h"
#include "unit.h"

#define LIMIT 100

static struct nw_wait open_at(uint64_t now, uint32_t flags)
{
    struct nw_wait wait = {0};
    nw_wait_open(&wait, &(struct nw_subject){0}, flags, now);
    return wait;
}

#define CHECK(wait, ...) \
    nw_deadline_check(wait, &(struct nw_moment){.limit_ns = LIMIT, __VA_ARGS__})

TEST(a_stall_expires_once_and_recovers_once)
{
    struct nw_wait wait = open_at(1000, 0);
    assert_int_equal(CHECK(&wait, .now = 1099), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 1100), NW_EXPIRED);
    assert_int_equal(CHECK(&wait, .now = 5000), NW_NO_NEWS);
    assert_int_equal(wait.expired_ns, 1100);
    nw_wait_close(&wait);
    assert_int_equal(CHECK(&wait, .now = 5010), NW_RECOVERED);
    assert_int_equal(CHECK(&wait, .now = 9000), NW_NO_NEWS);
}

TEST(progress_restarts_the_clock)
{
    struct nw_wait wait = open_at(1000, 0);
    assert_int_equal(CHECK(&wait, .now = 1090), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 1170, .progress_ns = 1080), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 1180, .progress_ns = 1080), NW_EXPIRED);
    assert_int_equal(CHECK(&wait, .now = 1200, .progress_ns = 1190), NW_RECOVERED);
}

TEST(suspension_pauses_the_clock)
{
    struct nw_wait wait = open_at(1000, 0);
    assert_int_equal(CHECK(&wait, .now = 1060), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 9000, .resumed_ns = 9000), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 9039, .resumed_ns = 9000), NW_NO_NEWS);
    assert_int_equal(CHECK(&wait, .now = 9040, .resumed_ns = 9000), NW_EXPIRED);
}

TEST(a_polled_wait_lasts_only_as_far_as_it_was_seen)
{
    struct nw_wait wait = open_at(1000, NW_WAIT_POLLED);
    assert_int_equal(CHECK(&wait, .now = 5000), NW_NO_NEWS);
    wait.seen_ns = 5005;
    assert_int_equal(CHECK(&wait, .now = 5010), NW_EXPIRED);
}

TEST(no_deadline_never_expires)
{
    struct nw_wait wait = open_at(1000, 0);
    assert_int_equal(nw_deadline_check(&wait, &(struct nw_moment){.now = 1 << 30}), NW_NO_NEWS);
    assert_int_equal(wait.waited_ns, (1 << 30) - 1000);
}

TEST(a_stall_that_broke_stays_as_evidence)
{
    struct nw_wait wait = open_at(1000, 0);
    assert_int_equal(CHECK(&wait, .now = 1100), NW_EXPIRED);
    nw_wait_break(&wait, 1150);
    nw_wait_close(&wait);
    nw_wait_open(&wait, &(struct nw_subject){0}, 0, 1200);
    assert_int_equal(CHECK(&wait, .now = 2000), NW_NO_NEWS);
    assert_int_equal(wait.since_ns, 1000);
    assert_int_equal(wait.waited_ns, 100);
}

RUN_TESTS(cmocka_unit_test(a_stall_expires_once_and_recovers_once),
          cmocka_unit_test(progress_restarts_the_clock),
          cmocka_unit_test(suspension_pauses_the_clock),
          cmocka_unit_test(a_polled_wait_lasts_only_as_far_as_it_was_seen),
          cmocka_unit_test(no_deadline_never_expires),
          cmocka_unit_test(a_stall_that_broke_stays_as_evidence))
