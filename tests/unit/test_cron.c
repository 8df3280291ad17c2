#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#undef fail /* ours is the one in error.h */

#include "lib/base/clock.h"
#include "lib/schedule/cron.h"

/* The firings that follow `after`. 1 January 2026 is a Thursday. */
static const struct {
    const char *expression, *after, *firings;
} schedules[] = {
    {"0 20 * ? * * *", "2026-01-01T22:19:59.999", "2026-01-01T22:20,2026-01-01T23:20,2026-01-02T00:20"},
    {"0 20 * ? * * *", "2026-01-01T22:20", "2026-01-01T23:20"},
    /* "*" and "?" */
    {"* * * * * ?", "2026-12-31T23:59:58", "2026-12-31T23:59:59,2027-01-01T00:00:00,2027-01-01T00:00:01"},
    {"* * * * *", "2026-01-01T00:00:30", "2026-01-01T00:01,2026-01-01T00:02"},
    {"0 0 0 13 * ?", "2026-01-01", "2026-01-13,2026-02-13"},
    {"0 0 0 ? * 1", "2026-01-01", "2026-01-04,2026-01-11"},
    /* "," */
    {"0 0 6,18 * * ?", "2026-01-01", "2026-01-01T06:00,2026-01-01T18:00,2026-01-02T06:00"},
    {"0 0 0 1 jul,Dec ?", "2026-01-01", "2026-07-01,2026-12-01,2027-07-01"},
    /* "-" */
    {"0 30 6 ? * 2-6", "2026-01-01T07:00", "2026-01-02T06:30,2026-01-05T06:30"},
    {"30 6 * * 1-5", "2026-01-01T07:00", "2026-01-02T06:30,2026-01-05T06:30"},
    {"0 0 23-1 * * ?", "2026-01-01", "2026-01-01T01:00,2026-01-01T23:00,2026-01-02T00:00"},
    {"0 0 0 1 NOV-FEB ?", "2026-01-01", "2026-02-01,2026-11-01,2026-12-01,2027-01-01"},
    {"0 0 0 ? * SAT-MON", "2026-01-01", "2026-01-03,2026-01-04,2026-01-05,2026-01-10"},
    {"0 0 * * 6-7", "2026-01-01", "2026-01-03,2026-01-04,2026-01-10"},
    {"0 0 * * SAT-SUN", "2026-01-01", "2026-01-03,2026-01-04,2026-01-10"},
    {"0 0 0 1 1 ? 2030-2031", "2026-01-01", "2030-01-01,2031-01-01,never"},
    /* "/" */
    {"5/15 * * * * ?", "2026-01-01T00:00:30", "2026-01-01T00:00:35,2026-01-01T00:00:50,2026-01-01T00:01:05"},
    {"0 /40 * * * ?", "2026-01-01", "2026-01-01T00:40,2026-01-01T01:00"},
    {"0 0 0 */10 * ?", "2026-01-15", "2026-01-21,2026-01-31,2026-02-01"},
    {"0 0 0 1 7/6 ?", "2026-01-01", "2026-07-01,2027-07-01"},
    {"0 22-4/3 * * *", "2026-01-01", "2026-01-01T01:00,2026-01-01T04:00,2026-01-01T22:00"},
    /* "L" */
    {"0 0 0 L * ?", "2028-01-01", "2028-01-31,2028-02-29,2028-03-31,2028-04-30"},
    {"0 0 0 L 2 ?", "2100-01-01", "2100-02-28"},
    {"0 0 0 L-3 * ?", "2026-01-01", "2026-01-28,2026-02-25"},
    {"0 0 0 L-30 * ?", "2026-01-01", "2026-03-01,2026-05-01"},
    {"0 0 0 ? * L", "2026-01-01", "2026-01-03,2026-01-10"},
    {"0 0 0 ? * 6L", "2026-01-01", "2026-01-30,2026-02-27"},
    {"0 0 0 ? * WEDL", "2026-01-01", "2026-01-28"},
    /* "W" */
    {"0 0 0 15W * ?", "2026-01-01", "2026-01-15,2026-02-16"},
    {"0 0 0 15W 8 ?", "2026-01-01", "2026-08-14"},
    {"0 0 0 1W 8 ?", "2026-01-01", "2026-08-03"},
    {"0 0 0 31W * ?", "2026-04-01", "2026-05-29,2026-07-31"},
    {"0 0 0 lw * ?", "2026-01-01", "2026-01-30,2026-02-27,2026-03-31"},
    /* "#" */
    {"0 0 0 ? * 6#3", "2026-01-01", "2026-01-16,2026-02-20"},
    {"0 0 0 ? * FRI#5", "2026-01-01", "2026-01-30,2026-05-29"},
    /* crontab's two day fields, and its shorthands */
    {"0 0 13 * 5", "2026-01-05", "2026-01-09,2026-01-13,2026-01-16"},
    {"0 0 */2 * 5", "2026-01-01", "2026-01-09,2026-01-23"},
    {"0 0 * * 0", "2026-01-01", "2026-01-04"},
    {"0 0 * * 7", "2026-01-01", "2026-01-04"},
    {"@daily", "2026-01-01", "2026-01-02"},
    {"  0\t0   29 2 * \n", "2026-01-01", "2028-02-29"},
};

static const struct {
    const char *expression, *complaint;
} mistakes[] = {
    {"", "not 0"},
    {"* * * *", "not 4"},
    {"0 0 0 1 1 ? 2030 x", "not 8"},
    {"0 0 0 * * *", "exactly one"},
    {"0 0 0 ? * ?", "exactly one"},
    {"0 0 ? * 1", "day of month"},
    {"? 0 0 * * ?", "second"},
    {"60 * * * *", "minute must be from 0 to 59"},
    {"0 24 * * *", "hour"},
    {"0 0 0 * *", "day of month"},
    {"0 0 1 JANUARY *", "month"},
    {"0 0 0 ? * 0", "day of week must be from 1 to 7"},
    {"0 0 * * 8", "day of week must be from 0 to 7"},
    {"0 0 0 1 1 ? 2200", "year"},
    {"0 0 0 1 1 ? 2031-2030", "forwards"},
    {"1, * * * *", "minute"},
    {"1- * * * *", "minute"},
    {"*/0 * * * *", "step"},
    {"*/60 * * * *", "step must be from 1 to 59"},
    {"0 0 L * *", "day of month"},
    {"0 0 0 L,15 * ?", "L stands alone"},
    {"0 0 0 L-31 * ?", "offset from L"},
    {"0 0 0 1,15W * ?", "day of month"},
    {"0 0 0 W * ?", "day of month"},
    {"0 0 0 ? * 2,6L", "day of week"},
    {"0 0 0 ? * 6#6", "week after #"},
    {"0 0 0 ? * 2#1,6#3", "week after #"},
    {"0 0 0 30 2 ?", "never fires"},
};

static void require(bool holds, const char *expression, const char *outcome)
{
    if (!holds)
        print_error("\"%s\" gave: %s\n", expression, outcome);
    assert_true(holds);
}

static void each_schedule_fires_when_it_says(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(schedules); i++) {
        struct cron cron;
        struct error err = {0};
        int64_t time_ms;
        require(cron_parse(slice_of(schedules[i].expression), &cron, &err), schedules[i].expression,
                err.message);
        assert_true(time_parse(slice_of(schedules[i].after), &time_ms));
        for (struct slice rest = slice_of(schedules[i].firings), firing; slice_split(&rest, ',', &firing);) {
            int64_t expected_ms;
            bool expected = time_parse(firing, &expected_ms), fires = cron_next(&cron, time_ms, &time_ms);
            require(fires == expected && (!fires || time_ms == expected_ms), schedules[i].expression,
                    time_format(time_ms).text);
        }
    }
}

static void a_mistake_is_named(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct cron cron;
        struct error err = {.message = "accepted"};
        bool parsed = cron_parse(slice_of(mistakes[i].expression), &cron, &err);
        require(!parsed && strstr(err.message, mistakes[i].complaint), mistakes[i].expression, err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_schedule_fires_when_it_says),
        cmocka_unit_test(a_mistake_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
