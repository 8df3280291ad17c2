#include "lib/buffer/drain.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/trouble.h"
#include "lib/buffer/backed_up.h"
#include "lib/buffer/bundle.h"
#include "lib/buffer/relay.h"

enum { FIRST_RETRY_MS = 200, MAX_RETRY_MS = 15000, CHECKPOINT_EVERY_MS = 1000, READS_BEFORE_SALVAGE = 5 };

static struct metric failures = {
    .name = "landfall_buffer_drain_failures_total",
    .help = "Attempts to deliver from a disk buffer that failed, and will be made again.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

struct drain {
    struct flush flush;
    bool has_segment;
    int64_t saved_ms;
    unsigned failed_rounds; /* in a row */
    int64_t retry_ms;       /* when the blocked tables are to be tried again; 0 if that is not yet set */
    uint64_t unreadable;    /* the number of the segment that has failed to read, */
    unsigned failed_reads;  /* and in how many rounds */
    pthread_t thread;
};

static struct trouble_source trouble_of(const struct drain *drain)
{
    return SINK_TROUBLE(drain->flush.sink->name, "the drain");
}

static void put_down(struct drain *drain)
{
    struct flush *flush = &drain->flush;
    scanner_release(&flush->scanner);
    map_release(&flush->file_by_route);
    checkpoint_release(&flush->checkpoint);
    flush->file_by_route = (struct map){0};
    flush->has_torn_tail = flush->has_singles = flush->has_moved = drain->has_segment = false;
}

static bool is_in_fleet(const struct flush *flush)
{
    return flush->config->keys && flush->config->keys->is_surplus;
}

/* A fleet's are saved before a segment is shipped, and an outage then holds back only what has a key. */
static bool save_keys(const struct flush *flush, struct error *err)
{
    struct key_keeper *keeper = flush->config->keys;
    return !keeper || is_in_fleet(flush) || keeper->save(keeper, err);
}

/* Keys first: a log with nothing left to deliver may be given up, and must not have the only copy of one.
 */
static bool save_place(struct drain *drain, struct error *err)
{
    struct flush *flush = &drain->flush;
    if (flush->has_moved)
        receipts_sync(flush->config->receipts);
    if (flush->has_moved && !(save_keys(flush, err) && checkpoint_save(&flush->checkpoint, err)))
        return false;
    flush->has_moved = flush->has_given_up = false;
    drain->saved_ms = clock_steady_ms();
    return true;
}

static bool load(struct drain *drain, const struct backlog_front *front, struct error *err)
{
    struct flush *flush = &drain->flush;
    const char *folder = flush->config->folder;
    put_down(drain);
    drain->has_segment =
        checkpoint_load(folder, &front->segment, front->is_oldest, &flush->checkpoint, err) &&
        scanner_open(&flush->scanner, folder, &flush->checkpoint.segment, err);
    flush->has_keys = drain->has_segment && checkpoint_floor(&flush->checkpoint, NULL) > 0;
    if (drain->has_segment && flush->checkpoint.was_damaged) {
        log_event(LOG_ERROR, "buffer_checkpoint_unreadable", LOG_TEXT("file", flush->checkpoint.path),
                  LOG_TEXT("message", "a checkpoint is damaged, so its segment is delivered from the start"));
        flush->has_moved = true;
    }
    return drain->has_segment;
}

static bool pick_up(struct drain *drain, const struct backlog_front *front, struct error *err)
{
    struct flush *flush = &drain->flush;
    const struct segment *segment = &front->segment;
    if ((!drain->has_segment || flush->checkpoint.segment.number != segment->number) &&
        !(save_place(drain, err) && load(drain, front, err)))
        return false;
    if (!flush->checkpoint.has_plan)
        flush->scanner.segment = flush->checkpoint.segment = *segment;
    flush->scanner.salvages =
        drain->unreadable == segment->number && drain->failed_reads >= READS_BEFORE_SALVAGE;
    if (front->sealed || flush->scanner.fd >= 0)
        return true;
    backlog_hurry(flush->backlog); /* the writer still has it open, and puts it back as it seals it */
    return fail(err, ERROR_UNAVAILABLE, "cannot open %s", flush->scanner.path);
}

/* Sends whatever is not in a written file. For a sink that keeps no files, that is everything. */
static bool relay_rest(struct drain *drain, struct error *err)
{
    struct flush *flush = &drain->flush;
    struct checkpoint *checkpoint = &flush->checkpoint;
    for (uint64_t offset = checkpoint_floor(checkpoint, flush->blocked); offset < checkpoint->segment.size;) {
        int64_t time_ms = 0;
        bool ok = flush_may_go_on(flush, err) && relay_some(flush, &offset, &time_ms, err);
        backlog_advance(flush->backlog, checkpoint_floor(checkpoint, NULL),
                        json_object_size(flush->blocked) ? 0 : time_ms);
        bool is_due =
            !ok || flush->has_given_up || clock_steady_ms() - drain->saved_ms >= CHECKPOINT_EVERY_MS;
        if ((is_due && !save_place(drain, err)) || !ok)
            return false;
    }
    const char *table;
    json_t *offset;
    void *next;
    json_object_foreach_safe (checkpoint->behind, next, table, offset)
        if (!flush_is_blocked(flush, table))
            json_object_del(checkpoint->behind, table);
    return true;
}

static bool remove_file(const char *folder, const char *path, struct error *err)
{
    if (unlink(path) < 0 && errno != ENOENT)
        return fail(err, ERROR_UNAVAILABLE, "cannot remove %s: %m", path);
    return folder_sync(folder, err);
}

/* The seal goes first, as one that outlived its segment would tell of a loss. */
static bool remove_segment(struct drain *drain, struct error *err)
{
    struct flush *flush = &drain->flush;
    const struct backlog_config *config = flush->config;
    SCOPED(heap_release) char *seal = segment_side_path(config->folder, &flush->scanner.segment, SEAL_ENDING);
    SCOPED(heap_release)
    char *own = segment_side_path(config->folder, &flush->scanner.segment, CHECKPOINT_ENDING);
    receipts_sync(config->receipts);
    bool is_noted = segment_note_delivered(config->folder, &flush->scanner.segment, flush->sink->store);
    if (!save_keys(flush, err) || !remove_file(config->folder, seal, err) ||
        !remove_file(config->folder, flush->scanner.path, err))
        return false;
    if (!is_noted) /* a backup may have taken it just now */
        segment_note_delivered(config->folder, &flush->scanner.segment, flush->sink->store);
    segment_unmark(config->folder, &flush->scanner.segment);
    unlink(own);
    put_down(drain);
    backlog_drop_front(flush->backlog);
    backlog_keep_reserve(flush->backlog);
    return true;
}

/* For a segment that came back from a backup, and had been delivered meanwhile. */
static bool pass_over(struct drain *drain, const struct backlog_front *front, struct error *err)
{
    struct flush *flush = &drain->flush;
    flush->scanner.offset = 0;
    for (struct find find = {FOUND_ENTRY}; find.kind != FOUND_END;) {
        if (!scanner_next(&flush->scanner, &find, err))
            return false;
        if (find.kind == FOUND_ENTRY)
            note_entry(flush->config, &find.parcel, RECEIPT_LANDED, NULL);
    }
    backlog_advance(flush->backlog, front->segment.size, 0);
    return remove_segment(drain, err);
}

/* Delivers what the tables that are not blocked have in the segment. */
static bool ship(struct drain *drain, const struct backlog_front *front, struct error *err)
{
    struct flush *flush = &drain->flush;
    const struct checkpoint *checkpoint = &flush->checkpoint;
    bool was_delivered;
    if (!pick_up(drain, front, err) || !segment_was_delivered(flush->config->folder, &front->segment,
                                                              flush->sink->store, &was_delivered, err))
        return false;
    if (was_delivered)
        return pass_over(drain, front, err);
    struct error why;
    flush->keys_wait = is_in_fleet(flush) && !flush->config->keys->save(flush->config->keys, &why);
    bool keeps_files = flush->sink->store != NULL;
    if (keeps_files && checkpoint_floor(checkpoint, flush->blocked) < checkpoint->segment.size &&
        !bundle_ship(flush, err))
        return false;
    /* Other sinks promise no more than at least once, so only files wait for the keys. */
    bool has_rest = flush->has_singles || json_object_size(checkpoint->behind);
    if ((!keeps_files || (has_rest && !(flush->keys_wait && flush->has_keys))) && !relay_rest(drain, err))
        return false;

    bool stays_for_keys = flush->keys_wait && flush->has_keys;
    if (stays_for_keys && !flush_block(flush, "entries with keys", &why, err))
        return false;
    bool is_done = !stays_for_keys && !json_object_size(checkpoint->behind);
    backlog_advance(flush->backlog, is_done ? front->segment.size : checkpoint_floor(checkpoint, NULL), 0);
    if (is_done && front->sealed)
        return remove_segment(drain, err);
    if (front->sealed && !save_place(drain, err))
        return false;
    backlog_pass_front(flush->backlog, front);
    return true;
}

static void begin_round(struct drain *drain)
{
    json_object_clear(drain->flush.blocked);
    drain->retry_ms = 0;
    backlog_rewind(drain->flush.backlog);
}

/* A round that went through the whole log has tried every table. */
static void finish_round(struct drain *drain)
{
    backlog_set_failing(drain->flush.backlog, drain->flush.blocked, true);
    begin_round(drain);
}

/* Returns how long to wait. */
static int64_t report_failure(struct drain *drain, const struct error *err)
{
    const char *sink = drain->flush.sink->name;
    series_add(metric_series(&failures, LABELS(sink)), 1);
    log_event(LOG_WARNING, "buffer_drain_failed", LOG_TEXT("sink", sink), LOG_TEXT("message", err->message));
    if (drain->failed_rounds) /* one alone is an everyday event */
        trouble_report(trouble_of(drain), err);
    return backoff_ms(drain->failed_rounds++, FIRST_RETRY_MS, MAX_RETRY_MS);
}

static void count_failed_read(struct drain *drain)
{
    struct scanner *scanner = &drain->flush.scanner;
    if (!scanner->met_bad_block)
        return;
    drain->failed_reads = drain->unreadable == scanner->segment.number ? drain->failed_reads + 1 : 1;
    drain->unreadable = scanner->segment.number;
    scanner->met_bad_block = false;
    scanner->window_bytes = 0;
}

static void take_turn(struct drain *drain, const struct backlog_front *front)
{
    struct flush *flush = &drain->flush;
    struct error err;
    bool ok = ship(drain, front, &err);
    if (latch_is_set(&flush->stop))
        return;
    if (ok && !json_object_size(flush->blocked)) {
        drain->failed_rounds = 0;
        backlog_set_failing(flush->backlog, flush->blocked, true);
        trouble_clear(trouble_of(drain));
    } else if (ok && drain->retry_ms) {
        /* A drain that is never idle must still go back. */
        if (front->is_newest && clock_steady_ms() >= drain->retry_ms)
            finish_round(drain);
    } else if (backlog_spend_reserve(flush->backlog)) {
        begin_round(drain);
    } else if (ok) {
        backlog_keep_reserve(flush->backlog);
        drain->retry_ms = clock_steady_ms() + report_failure(drain, &flush->failure);
    } else {
        backlog_keep_reserve(flush->backlog);
        count_failed_read(drain);
        backlog_pause(flush->backlog, report_failure(drain, &err));
        begin_round(drain);
    }
}

static void *run_drain(void *argument)
{
    struct drain *drain = argument;
    struct flush *flush = &drain->flush;
    struct backlog_front front;
    for (enum backlog_turn turn; (turn = backlog_await(flush->backlog, !flush->sink->store, drain->retry_ms,
                                                       &front)) != TURN_DISMISSED;) {
        if (turn == TURN_RETRY)
            finish_round(drain);
        else
            take_turn(drain, &front);
    }
    struct error err;
    if (!save_place(drain, &err))
        report_failure(drain, &err);
    put_down(drain);
    return NULL;
}

struct drain *drain_start(const struct backlog_config *config, struct backlog *backlog,
                          struct quarantine *quarantine, bool gzip)
{
    struct drain *drain = must_alloc(sizeof *drain);
    drain->flush = (struct flush){.config = config,
                                  .backlog = backlog,
                                  .sink = config->sink->wrapped,
                                  .quarantine = quarantine,
                                  .gzip = gzip,
                                  .window = 1,
                                  .blocked = must_have(json_object()),
                                  .scanner = SCANNER_CLOSED};
    series_add(metric_series(&failures, LABELS(config->sink->name)), 0);
    drain->thread = thread_start("drain", run_drain, drain);
    return drain;
}

void drain_stop(struct drain *drain)
{
    if (!drain)
        return;
    latch_set(&drain->flush.stop);
    backlog_dismiss(drain->flush.backlog);
    pthread_join(drain->thread, NULL);
    json_decref(drain->flush.blocked);
    free(drain);
}
