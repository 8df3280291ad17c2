#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#undef fail

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/map.h"
#include "lib/base/pool.h"
#include "lib/base/thread.h"
#include "lib/base/uuid.h"

static void times_are_read_in_every_usual_spelling(void **state)
{
    (void)state;
    const char *same[] = {"2026-03-01T08:15:00Z", "2026-03-01 09:15:00+01:00", "2026-03-01t03:15-0500",
                          "2026-03-01T08:15:00.0004"};
    const char *wrong[] = {"",         "2026-02-30",           "2026-00-10",           "2026-01-00",
                           "2026-3-1", "2026-03-01T24:00:00Z", "2026-03-01T08:15:00Zx"};
    int64_t time;
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_true(time_parse(slice_of(same[i]), &time));
        assert_int_equal(time, INT64_C(1772352900000));
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(time_parse(slice_of(wrong[i]), &time));
    struct time_text before_1970 = time_format_ms(-1);
    assert_string_equal(before_1970.text, "1969-12-31T23:59:59.999Z");
}

static void durations_add_up_and_never_overflow(void **state)
{
    (void)state;
    const char *wrong[] = {"", "h", "1.5h", "-1s", "1h30", "1y", "9223372036854775807d"};
    int64_t duration;
    assert_true(duration_parse(SLICE("1h 30m"), &duration));
    assert_int_equal(duration, 90 * MINUTE_MS);
    assert_true(duration_parse(SLICE("45"), &duration));
    assert_int_equal(duration, 45 * SECOND_MS);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(duration_parse(slice_of(wrong[i]), &duration));
}

static void an_id_carries_its_time(void **state)
{
    (void)state;
    struct uuid first = uuid_new(INT64_C(1772352900123)), second = uuid_new(INT64_C(1772352900123));
    assert_int_equal(uuid_time_ms(&first), INT64_C(1772352900123));
    assert_string_not_equal(first.text, second.text);
    first = uuid_derive(5, SLICE("seed"));
    second = uuid_derive(5, SLICE("seed"));
    assert_string_equal(first.text, second.text);
}

static void a_map_finds_every_key_after_removals(void **state)
{
    (void)state;
    static int keys[5000];
    SCOPED(map_release) struct map map = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        keys[i] = (int)i;
        map_put(&map, (struct slice){(char *)&keys[i], sizeof(int)}, &keys[i]);
    }
    for (size_t i = 0; i < COUNT_OF(keys); i += 3)
        assert_ptr_equal(map_remove(&map, (struct slice){(char *)&keys[i], sizeof(int)}), &keys[i]);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ptr_equal(map_get(&map, (struct slice){(char *)&keys[i], sizeof(int)}),
                         i % 3 ? &keys[i] : NULL);
}

static void a_budget_tells_busy_from_too_large(void **state)
{
    (void)state;
    struct budget budget = {.limit = 1000};
    struct reservation reservations[] = {{&budget}, {&budget}, {&budget}};
    struct buf first = {.reservation = &reservations[0]}, second = {.reservation = &reservations[1]},
               third = {.reservation = &reservations[2]};
    struct error err = {0};
    assert_true(buf_reserve(&first, 800));
    assert_false(buf_reserve(&second, 800) || buf_check(&second, &err));
    assert_int_equal(err.kind, ERROR_BUSY);
    assert_false(buf_reserve(&third, 1001) || buf_check(&third, &err));
    assert_int_equal(err.kind, ERROR_TOO_LARGE);
    buf_release(&first);
    assert_int_equal(budget.used, 0);
}

static void expect_encoding(void (*encode)(struct buf *, struct slice), struct slice bytes,
                            const char *expected)
{
    SCOPED(buf_release) struct buf out = {0};
    encode(&out, bytes);
    assert_string_equal(buf_text(&out), expected);
}

static void text_stays_text_in_every_encoding(void **state)
{
    (void)state;
    expect_encoding(json_quote, SLICE("a\"\n\0é\xe9"), "\"a\\\"\\n\\u0000é\\ufffd\"");
    expect_encoding(csv_quote, SLICE("=1+\"1\""), "\"'=1+\"\"1\"\"\"");
    expect_encoding(percent_encode_path, SLICE("a b/c+é"), "a%20b/c%2B%C3%A9");
    expect_encoding(base64_encode, SLICE("\xfb\xff"), "+/8=");
    expect_encoding(base64url_encode, SLICE("\xfb\xff"), "-_8");
    SCOPED(buf_release) struct buf out = {0};
    assert_false(base64url_decode(&out, SLICE("-_9")));
    assert_false(percent_decode(&out, SLICE("%4")));
}

struct errand {
    struct task task;
    struct latch *wait_for, done;
};

static void run_errand(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    if (errand->wait_for)
        latch_wait(errand->wait_for);
    latch_set(&errand->done);
}

static void one_owner_gets_neither_every_thread_nor_the_whole_queue(void **state)
{
    (void)state;
    static const char owners[2];
    static struct errand stuck[100], other = {{run_errand, &owners[1]}};
    static struct latch release;
    struct pool *pool = pool_new("test", 4, 64);
    size_t taken = 0;
    for (; taken < COUNT_OF(stuck); taken++) {
        stuck[taken] = (struct errand){{run_errand, &owners[0]}, &release};
        if (!pool_submit(pool, &stuck[taken].task))
            break;
    }
    assert_in_range(taken, 56, 59);
    assert_true(pool_submit(pool, &other.task));
    assert_true(latch_wait_for(&other.done, MINUTE_MS));
    latch_set(&release);
    pool_free(pool);
    for (size_t i = 0; i < taken; i++)
        assert_true(latch_is_set(&stuck[i].done));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_in_every_usual_spelling),
        cmocka_unit_test(durations_add_up_and_never_overflow),
        cmocka_unit_test(an_id_carries_its_time),
        cmocka_unit_test(a_map_finds_every_key_after_removals),
        cmocka_unit_test(a_budget_tells_busy_from_too_large),
        cmocka_unit_test(one_owner_gets_neither_every_thread_nor_the_whole_queue),
        cmocka_unit_test(text_stays_text_in_every_encoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
