#include "base/settings.h"

#include <stdlib.h>

#include "unit.h"

TEST(durations_take_every_unit)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } cases[] = {{"90", 90000}, {"1.5s", 1500}, {"500ms", 500}, {"5m", 300000},   {"1h", 3600000},
                 {"0", 0},      {"off", 0},     {".3", 300},    {"2 min", 120000}};
    for (size_t i = 0; i < NW_COUNT(cases); i++) {
        uint64_t ns = 1;
        assert_true(nw_parse_duration(cases[i].text, &ns));
        assert_int_equal(ns, cases[i].ms * NW_MILLISECOND);
    }
}

TEST(bad_durations_leave_the_value_alone)
{
    static const char *const cases[] = {
        "",           "s",       ".",    "-1", "1,5",
        "1e3",        "5 sec s", "0x10", "1d", "99999999999999999999999",
        "9999999999h"};
    for (size_t i = 0; i < NW_COUNT(cases); i++) {
        uint64_t ns = 7;
        assert_false(nw_parse_duration(cases[i], &ns));
        assert_int_equal(ns, 7);
    }
}

TEST(sizes_are_bounded)
{
    uint64_t bytes;
    assert_true(nw_parse_size("1.5m", &bytes));
    assert_int_equal(bytes, 3 << 19);
    assert_true(nw_parse_size("65536", &bytes));
    assert_false(nw_parse_size("63k", &bytes));
    assert_false(nw_parse_size("2g", &bytes));
}

TEST(specific_deadlines_fall_back_on_the_general_one)
{
    setenv("NCCLWATCH_TIMEOUT", " 5M ", 1);
    setenv("NCCLWATCH_P2P_TIMEOUT", "OFF", 1);
    setenv("NCCLWATCH_INIT_TIMEOUT", "  ", 1);
    setenv("NCCLWATCH_COLLECTIVE_TIMEOUT", "soon", 1);
    setenv("NCCLWATCH_ACTION", "\tExit\r", 1);
    nw_settings_load(false);
    assert_int_equal(nw_settings.deadlines_ns[NW_DEADLINE_INIT], 300 * NW_SECOND);
    assert_int_equal(nw_settings.deadlines_ns[NW_DEADLINE_COLLECTIVE], 300 * NW_SECOND);
    assert_int_equal(nw_settings.deadlines_ns[NW_DEADLINE_P2P], 0);
    assert_int_equal(nw_settings.action, NW_ACTION_EXIT);
}

RUN_TESTS(cmocka_unit_test(durations_take_every_unit),
          cmocka_unit_test(bad_durations_leave_the_value_alone),
          cmocka_unit_test(sizes_are_bounded),
          cmocka_unit_test(specific_deadlines_fall_back_on_the_general_one))
