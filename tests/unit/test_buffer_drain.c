/* The drain against a scripted sink, for the answers that a real one gives only rarely. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>
#undef fail

#include "lib/base/clock.h"
#include "lib/buffer/buffer.h"
#include "lib/config/document.h"
#include "lib/sink/files.h"
#include "tests/unit/scratch.h"

/* Takes a parcel's content as its script: "refuse", "unfit", "flaky" (fails once) or anything else. */
struct scripted {
    struct sink sink;
    pthread_mutex_t mutex;
    struct buf taken;
    bool is_down, refuses_all, has_flaked;
    const char *missing_table;
    enum preparation preparation;
};

struct fixture {
    struct arena arena;
    struct option_scope scope;
    char folder[64];
    struct scripted target, rejects;
    struct quarantine *quarantine;
    struct sink *buffer;
};

static bool says(const struct delivery *delivery, const char *word)
{
    return slice_starts_with(delivery->parcel->content.bytes, slice_of(word));
}

static enum preparation scripted_prepare(struct sink *sink, struct delivery *delivery)
{
    struct scripted *scripted = CONTAINER_OF(sink, struct scripted, sink);
    LOCKED(&scripted->mutex);
    if (scripted->preparation != PREPARED)
        error_set(&delivery->error, ERROR_UNAVAILABLE, "the registry is away");
    else if (delivery->parcel->zone == ZONE_INCOMING && says(delivery, "unfit"))
        delivery->refuse(delivery, 0, SLICE("/kcal"), "avro", "must be a number");
    return scripted->preparation;
}

static enum outcome judge(struct scripted *scripted, struct delivery *delivery)
{
    LOCKED(&scripted->mutex);
    error_set(&delivery->error, ERROR_INVALID, "as scripted");
    if (slice_equal(slice_of(scripted->missing_table), slice_of(delivery->parcel->table)))
        return OUTCOME_RETRY;
    if (scripted->is_down || (says(delivery, "flaky") && !scripted->has_flaked)) {
        scripted->has_flaked |= !scripted->is_down;
        return OUTCOME_RETRY;
    }
    if (scripted->refuses_all || (delivery->parcel->zone == ZONE_INCOMING && says(delivery, "refuse")))
        return OUTCOME_REFUSED;
    buf_add(&scripted->taken, delivery->parcel->content.bytes);
    buf_add(&scripted->taken, delivery->parcel->reason);
    return OUTCOME_STORED;
}

static void scripted_submit(struct sink *sink, struct delivery *delivery)
{
    delivery_finish(sink, delivery, judge(CONTAINER_OF(sink, struct scripted, sink), delivery));
}

static void scripted_close(struct sink *sink)
{
    (void)sink;
}

static const struct sink_driver scripted_driver = {
    .name = "scripted", .close = scripted_close, .prepare = scripted_prepare, .submit = scripted_submit};

static int set_up(void **state)
{
    struct fixture *f = *state = must_alloc(sizeof *f);
    snprintf(f->folder, sizeof f->folder, P_tmpdir "/landfall-test-XXXXXX");
    assert_non_null(mkdtemp(f->folder));
    f->scope = (struct option_scope){.arena = &f->arena, .file = "test", .folder = f->folder};
    f->target.sink = (struct sink){.driver = &scripted_driver, .name = "target"};
    f->rejects.sink = (struct sink){.driver = &scripted_driver, .name = "rejects"};
    f->quarantine = quarantine_open(&f->rejects.sink, &(struct state){f->folder}, 0);
    return 0;
}

static int tear_down(void **state)
{
    SCOPED(heap_release) struct fixture *f = *state;
    sink_close(f->buffer);
    quarantine_close(f->quarantine);
    buf_release(&f->target.taken);
    buf_release(&f->rejects.taken);
    arena_release(&f->arena);
    return scratch_remove(f->folder);
}

static void start(struct fixture *f, struct sink *wrapped)
{
    struct error err;
    sink_close(f->buffer);
    json_t *settings = document_keep(&f->arena, json_pack("{s:s}", "flush_seconds", "1h"));
    f->buffer = buffer_open(wrapped, settings, &f->scope, f->folder, &err);
    assert_true(f->buffer && buffer_start(f->buffer, f->quarantine, &err));
}

struct waiting_delivery {
    struct delivery delivery;
    struct latch finished;
};

static void note_refusal(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                         const char *message)
{
    (void)record, (void)pointer, (void)keyword, (void)message;
    delivery->outcome = OUTCOME_REFUSED;
}

static void wake_waiter(struct delivery *delivery)
{
    latch_set(&CONTAINER_OF(delivery, struct waiting_delivery, delivery)->finished);
}

static enum outcome deliver(struct sink *sink, const struct parcel *parcel)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct waiting_delivery waiting = {
        {.parcel = parcel, .arena = &arena, .done = wake_waiter, .may_wait = true, .refuse = note_refusal}};
    assert_int_equal(sink->driver->prepare(sink, &waiting.delivery), PREPARED);
    if (waiting.delivery.outcome != OUTCOME_REFUSED) {
        sink->driver->submit(sink, &waiting.delivery);
        latch_wait(&waiting.finished);
    }
    return waiting.delivery.outcome;
}

static enum outcome post(struct fixture *f, const char *line)
{
    struct parcel parcel = {.origin = {uuid_new(clock_now_ms()), clock_now_ms(), "acme"},
                            .table = slice_starts_with(slice_of(line), SLICE("snack")) ? "snack" : "meal",
                            .version = "current",
                            .content.bytes = slice_of(line),
                            .records = 1};
    return deliver(f->buffer, &parcel);
}

/* Logs the lines while the sink cannot be asked, then restarts, so that the drain meets them all at once. */
static void start_with_backlog(struct fixture *f, const char *lines)
{
    f->target.preparation = PREPARATION_FAILED;
    start(f, &f->target.sink);
    buffer_stop_draining(f->buffer);
    for (struct slice rest = slice_of(lines), line; slice_split(&rest, '\n', &line);)
        assert_int_equal(post(f, arena_printf(&f->arena, "%.*s\n", SLICE_ARG(line))), OUTCOME_BUFFERED);
    f->target.preparation = PREPARED;
    start(f, &f->target.sink);
}

static void drain_all(struct fixture *f)
{
    struct error err;
    assert_true(buffer_hurry(f->buffer, &err));
    int64_t deadline = clock_steady_ms() + MINUTE_MS;
    for (struct log_size left = {1}; left.bytes; usleep(5000))
        assert_true(buffer_measure(f->buffer, ALL_SEGMENTS, &left, &err) && clock_steady_ms() < deadline);
    buffer_stop_draining(f->buffer);
}

static void await_taken(struct scripted *scripted, struct slice expected)
{
    for (int64_t deadline = clock_steady_ms() + MINUTE_MS; clock_steady_ms() < deadline; usleep(5000)) {
        LOCKED(&scripted->mutex);
        if (slice_equal(buf_slice(&scripted->taken), expected))
            return;
    }
    assert_string_equal(buf_text(&scripted->taken), expected.ptr);
}

static void a_stream_is_fed_at_once_and_a_restart_repeats_nothing(void **state)
{
    struct fixture *f = *state;
    start(f, &f->target.sink);
    assert_int_equal(post(f, "1\n"), OUTCOME_BUFFERED);
    await_taken(&f->target, SLICE("1\n"));
    buffer_stop_draining(f->buffer);
    struct error err;
    assert_true(buffer_check_orphans(f->folder, NULL, 0, &err));
    assert_int_equal(post(f, "2\n"), OUTCOME_BUFFERED);
    assert_false(buffer_check_orphans(f->folder, NULL, 0, &err));

    start(f, &f->target.sink);
    drain_all(f);
    assert_string_equal(buf_text(&f->target.taken), "1\n2\n");
}

static void after_a_failure_the_last_copies_are_in_order(void **state)
{
    struct fixture *f = *state;
    start_with_backlog(f, "1\nflaky\n3\n4\n5\n");
    drain_all(f);
    assert_string_equal(buf_text(&f->target.taken), "1\n3\nflaky\n3\n4\n5\n");
}

static void a_table_that_fails_waits_in_order_while_the_others_go_on(void **state)
{
    struct fixture *f = *state;
    f->target.missing_table = "snack";
    start_with_backlog(f, "1\nsnack 1\n2\nsnack 2\n3\n");
    assert_int_equal(post(f, "snack 3\n"), OUTCOME_BUFFERED);
    assert_int_equal(post(f, "4\n"), OUTCOME_BUFFERED);
    await_taken(&f->target, SLICE("1\n2\n3\n4\n"));
    buffer_stop_draining(f->buffer);

    f->target.missing_table = NULL;
    start(f, &f->target.sink);
    drain_all(f);
    assert_string_equal(buf_text(&f->target.taken), "1\n2\n3\n4\nsnack 1\nsnack 2\nsnack 3\n");
}

static void a_sender_hears_of_a_refusal_before_anything_is_logged(void **state)
{
    struct fixture *f = *state;
    start(f, &f->target.sink);
    assert_int_equal(post(f, "unfit\n"), OUTCOME_REFUSED);
    drain_all(f);
    assert_int_equal(f->target.taken.len + f->rejects.taken.len, 0);
}

static void what_the_sink_refuses_is_quarantined_and_blocks_nothing(void **state)
{
    struct fixture *f = *state;
    start_with_backlog(f, "1\nrefuse\nunfit\n4\n");
    drain_all(f);
    assert_string_equal(buf_text(&f->target.taken), "1\n4\n");
    const char *kept = buf_text(&f->rejects.taken);
    assert_true(strstr(kept, "refuse\n") && strstr(kept, "as scripted"));
    assert_true(strstr(kept, "unfit\n") && strstr(kept, "/kcal"));
}

static void what_the_quarantine_cannot_take_is_set_aside(void **state)
{
    struct fixture *f = *state;
    f->rejects.refuses_all = true;
    start_with_backlog(f, "refuse\n2\n");
    drain_all(f);
    assert_string_equal(buf_text(&f->target.taken), "2\n");

    const char *folder = path_join(&f->arena, f->folder, "buffers/target/set-aside");
    struct strings names = {0};
    struct error err;
    SCOPED(buf_release) struct buf content = {0};
    assert_true(folder_list(folder, &f->arena, &names, &err));
    for (size_t i = 0; i < names.count; i++)
        assert_true(file_read(path_join(&f->arena, folder, names.items[i]), &content, &err));
    assert_string_equal(buf_text(&content), "refuse\n");
}

/* A store that takes no file of more than a few bytes. */
struct small_store {
    struct store store;
    _Atomic size_t files;
};

static struct store *small_open(const void *config, const struct option_scope *scope, struct error *err)
{
    (void)config, (void)err;
    return arena_alloc(scope->arena, sizeof(struct small_store));
}

static void small_close(struct store *store)
{
    (void)store;
}

static void small_put(struct store *store, struct put *put)
{
    error_set(&put->error, ERROR_TOO_LARGE, "too large for this store");
    put->result = put->content.path || put->content.bytes.len > 4 ? PUT_FAILED : PUT_CREATED;
    CONTAINER_OF(store, struct small_store, store)->files += put->result == PUT_CREATED;
}

static void a_refused_file_is_sent_request_by_request(void **state)
{
    static const struct option_spec no_options[] = {{0}};
    static const struct store_driver small_driver = {.name = "small",
                                                     .options = no_options,
                                                     .config_size = 1,
                                                     .writers = 1,
                                                     .open = small_open,
                                                     .close = small_close,
                                                     .put = small_put};
    struct fixture *f = *state;
    struct error err;
    struct sink *files = files_open(&small_driver, document_keep(&f->arena, json_object()), &f->scope, &err);
    files->name = "target";
    start(f, files);
    const char *const lines[] = {"1\n", "far too long\n", "3\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_int_equal(post(f, lines[i]), OUTCOME_BUFFERED);
    drain_all(f);
    assert_int_equal(CONTAINER_OF(files->store, struct small_store, store)->files, 2);
    assert_true(slice_starts_with(buf_slice(&f->rejects.taken), SLICE("far too long\n")));
}

#define WITH_FIXTURE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FIXTURE(a_stream_is_fed_at_once_and_a_restart_repeats_nothing),
        WITH_FIXTURE(after_a_failure_the_last_copies_are_in_order),
        WITH_FIXTURE(a_table_that_fails_waits_in_order_while_the_others_go_on),
        WITH_FIXTURE(a_sender_hears_of_a_refusal_before_anything_is_logged),
        WITH_FIXTURE(what_the_sink_refuses_is_quarantined_and_blocks_nothing),
        WITH_FIXTURE(what_the_quarantine_cannot_take_is_set_aside),
        WITH_FIXTURE(a_refused_file_is_sent_request_by_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
