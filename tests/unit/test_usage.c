/* More events than a file holds, from several threads at once. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "lib/base/clock.h"
#include "lib/state/db.h"
#include "lib/usage/figures.h"
#include "tests/unit/scratch.h"

enum { SENDERS = 4, EVENTS_EACH = 15000, ON_MIXED_DAYS = 150 };

/* In place of the C library's. A command syncs each event, which for this many would take minutes. */
int fdatasync(int fildes)
{
    (void)fildes;
    return 0;
}

static void *send_events(void *usage)
{
    for (int i = 0; i < EVENTS_EACH; i++) {
        /* A change of day ends a file, so the changes come last, and a file can fill up before them. */
        int64_t time_ms = i < EVENTS_EACH - ON_MIXED_DAYS ? 0 : i % 3 * DAY_MS;
        usage_record(usage,
                     &(struct usage_event){uuid_new(time_ms), time_ms, "meal", i % 2 ? "acme" : "zenith",
                                           USAGE_UPLOAD, USAGE_OK, .records = 2, .bytes = 10});
    }
    return NULL;
}

static void record_and_close(struct gateway *gateway, bool as_server)
{
    struct error err;
    struct usage *usage = usage_open(gateway, &err);
    assert_true(usage && (!as_server || usage_start(usage, &err)));
    pthread_t threads[SENDERS];
    for (size_t i = 0; i < SENDERS; i++)
        threads[i] = thread_start("sender", send_events, usage);
    for (size_t i = 0; i < SENDERS; i++) {
        if (as_server)
            usage_catch_up(usage);
        pthread_join(threads[i], NULL);
    }
    usage_close(usage);
}

static void check_totals(struct gateway *gateway)
{
    struct error err;
    struct usage *usage = usage_open(gateway, &err);
    assert_true(usage && usage_roll_up(usage, false, &err));
    SCOPED(db_release) struct db *db = usage_figures_open(usage, &err);
    json_auto_t *figures = usage_figures(db, &(struct usage_query){0}, &err);
    int events = SENDERS * EVENTS_EACH;
    json_auto_t *expected = json_pack("[{ss, ss, si, si, si, si, si, si}]", "month", "1970-01", "table",
                                      "meal", "uploads", events, "records", 2 * events, "bytes", 10 * events,
                                      "rejected", 0, "downloads", 0, "clients", 2);
    assert_true(json_equal(figures, expected));
    usage_close(usage);
}

static void ignore(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter, (void)is_error, (void)message;
}

static void count_a_burst(bool as_server)
{
    char folder[] = "/tmp/landfall-usage-XXXXXX";
    assert_non_null(mkdtemp(folder));
    struct error err;
    SCOPED(heap_release) char *config = must_printf("%s/landfall.json", folder);
    assert_true(file_replace(config, SLICE("{}"), 0600, &err));
    struct gateway *gateway = gateway_open(config, &(struct reporter){ignore}, &err);
    assert_non_null(gateway);
    record_and_close(gateway, as_server);
    check_totals(gateway);
    gateway_release(&gateway);
    assert_int_equal(scratch_remove(folder), 0);
}

static void a_server_counts_each_event_of_a_burst_once(void **state)
{
    (void)state;
    count_a_burst(true);
}

static void a_command_counts_each_event_of_a_burst_once(void **state)
{
    (void)state;
    count_a_burst(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_server_counts_each_event_of_a_burst_once),
        cmocka_unit_test(a_command_counts_each_event_of_a_burst_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
