/* A file's name tells when its records arrived. Its time of writing does not: a conversion, a compaction or
 * an erasure writes old records anew. */
#include "lib/expiry/expiry.h"

#include <sys/param.h>

#include "lib/audit/audit.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/buffer/buffer.h"
#include "lib/delta/removal.h"
#include "lib/expiry/dating.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"
#include "lib/store/local.h"

#define TURN_POLL_MS (3 * SECOND_MS)
#define RETRY_MS MINUTE_MS

static struct metric failures = {
    .name = "landfall_expiry_failures_total",
    .help = "Attempts to delete a table's expired data that failed, and will be made again.",
    .type = METRIC_COUNTER,
    .labels = {"table"},
};

struct expiry {
    struct gateway *gateway;
    struct expiry_hooks hooks;
    bool only_counts;
    struct ticker *ticker;
    struct latch stop;
    struct lease *lease;  /* during a pass */
    int64_t next_pass_ms; /* on the steady clock */
    uint64_t settings_seen;

    /* The clock has a thread of its own, so that a long pass does not hide a jump. */
    struct ticker *timekeeper;
    pthread_mutex_t mutex; /* for the rest */
    struct dating dating;
    bool knows_time;
    int64_t next_try_ms;
};

/* One table in one sink. */
struct sweep {
    struct delta_expiry delta; /* its counts and its `before_ms` serve for plain files too */
    struct expiry *expiry;
    const struct table *table;
    struct sink *sink;
    const char *folder;
    struct buf misdated;
    json_t *late_buckets;
    struct audit_event event;
    bool has_begun;
};

static void sweep_release(struct sweep *sweep)
{
    buf_release(&sweep->misdated);
    json_decref(sweep->late_buckets);
}

/* Data outlives its time by a tenth at most, and by no more than an hour, before a pass finds it. */
static int64_t period_of(const struct table *table)
{
    return MIN(table->retention_ms / 10, HOUR_MS);
}

/* A buffer names a file for the first request in it, and a conversion passes that name on to any sink. */
static int64_t longest_flush_ms(const struct gateway *gateway)
{
    int64_t longest = 0;
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->wrapped)
            longest = MAX(longest, buffer_flush_ms(gateway->sinks[i]));
    return longest;
}

static bool is_misdated(struct delta_expiry *delta, int64_t time_ms)
{
    const struct buf *list = &CONTAINER_OF(delta, struct sweep, delta)->misdated;
    const struct misdating *spans = (const void *)list->ptr;
    for (size_t i = 0; i < list->len / sizeof *spans; i++)
        if (time_ms >= spans[i].from_ms && time_ms <= spans[i].to_ms)
            return true;
    return false;
}

static bool may_delete(struct delta_removal *removal, struct error *err)
{
    struct sweep *sweep = CONTAINER_OF(removal, struct sweep, delta.removal);
    if (lease_is_lost(sweep->expiry->lease))
        return fail(err, ERROR_BUSY, "another replica has taken over");
    if (!sweep->has_begun)
        sweep->has_begun = audit_begin(sweep->expiry->gateway->audit, &sweep->event,
                                       json_pack("{s:s, s:s}", "sink", sweep->sink->name, "before",
                                                 time_format(sweep->delta.before_ms).text),
                                       err);
    return sweep->has_begun;
}

/* A pull names its files for their bucket's start. Where its checkpoint does not say when they came, the time
 * of writing has to do. */
static bool came_late(const struct sweep *sweep, const char *key, int64_t named_ms)
{
    char start[24];
    snprintf(start, sizeof start, "%lld", (long long)named_ms);
    const json_t *delivered = json_object_get(sweep->late_buckets, start);
    struct store_entry entry;
    return json_is_null(delivered) ? !store_stat(sweep->sink->store, key, &entry, &(struct error){0}) ||
                                         entry.modified_ms >= sweep->delta.before_ms
                                   : delivered != NULL;
}

/* A file that Landfall did not name is not its to delete. */
static bool sweep_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct sweep *sweep = context;
    struct delta_removal *removal = &sweep->delta.removal;
    const char *name = basename(entry->key);
    struct uuid id;
    if (latch_is_set(removal->stop))
        return fail(err, ERROR_BUSY, "the gateway is stopping");
    if (!file_format_of(name) || !uuid_parse((struct slice){name, strcspn(name, ".")}, &id) ||
        !uuid_has_time(&id))
        return true;
    int64_t named_ms = uuid_time_ms(&id);
    if (named_ms >= sweep->delta.before_ms || is_misdated(&sweep->delta, named_ms) ||
        came_late(sweep, entry->key, named_ms))
        return true;
    if (!removal->only_counts) {
        if (!may_delete(removal, err) || !store_remove(sweep->sink->store, entry->key, err))
            return false;
        store_prune_folders(sweep->sink->store, entry->key, sweep->folder);
    }
    removal->files++;
    return true;
}

static bool begin_sweep(struct sweep *sweep, struct error *err)
{
    struct expiry *expiry = sweep->expiry;
    struct delta_expiry *delta = &sweep->delta;
    LOCKED(&expiry->mutex);
    if (!expiry->knows_time)
        return fail(err, ERROR_UNAVAILABLE, "what is known of the clock cannot be read");
    sweep->event = (struct audit_event){.action = AUDIT_TABLE_EXPIRE, .object = sweep->table->name};
    delta->removal = (struct delta_removal){expiry->only_counts, &expiry->stop, may_delete};
    delta->before_ms =
        dating_now_ms(&expiry->dating) - sweep->table->retention_ms - longest_flush_ms(expiry->gateway);
    delta->grace_ms = period_of(sweep->table) / 2;
    if (!dating_find_misdated(&expiry->dating, delta->before_ms, &sweep->misdated, err))
        return false;
    delta->is_spared = sweep->misdated.len ? is_misdated : NULL;
    return true;
}

static bool run_sweep(struct sweep *sweep, struct error *err)
{
    struct expiry *expiry = sweep->expiry;
    const char *table = sweep->table->name;
    SCOPED(arena_release) struct arena arena = {0};
    sweep->folder = files_table_folder(sweep->sink, ZONE_INCOMING, table, &arena);
    bool has_log = false;
    if (sweep->sink->delta && !landed_find_log(sweep->sink->store, sweep->folder, &has_log, err))
        return false;
    if (has_log)
        return delta_expire(sink_delta_table(sweep->sink, table), &sweep->delta, err);
    sweep->late_buckets = expiry->hooks.find_late_buckets(expiry->gateway->state, table,
                                                          sweep->delta.before_ms, expiry->only_counts, err);
    return sweep->late_buckets && store_walk_keys(sweep->sink->store, sweep->folder, sweep_file, sweep, err);
}

static uint64_t files_of(const struct delta_removal *removal)
{
    return removal->files + removal->old_files;
}

static json_t *counts_of(const struct sweep *sweep)
{
    const struct delta_removal *removal = &sweep->delta.removal;
    return json_pack("{s:I, s:o*}", "files", (json_int_t)files_of(removal), "rows",
                     sweep->sink->delta ? json_integer((json_int_t)removal->rows) : NULL);
}

/* Settings that were refused may keep a table's data for longer. */
static bool expires(const struct table *table)
{
    return table->retention_ms && !table->awaits_settings;
}

static void come_back_in(struct expiry *expiry, int64_t wait_ms)
{
    expiry->next_pass_ms = MIN(expiry->next_pass_ms, clock_steady_ms() + wait_ms);
}

static void expire_in_sink(struct expiry *expiry, const struct table *table, struct sink *sink)
{
    SCOPED(sweep_release) struct sweep sweep = {.expiry = expiry, .table = table, .sink = sink};
    const struct delta_removal *removal = &sweep.delta.removal;
    struct series *failed = metric_series(&failures, LABELS(table->name));
    struct error err;
    bool ok = begin_sweep(&sweep, &err) && run_sweep(&sweep, &err);
    if (sweep.has_begun) {
        if (removal->files)
            expiry->hooks.has_shrunk(expiry->hooks.context, table->name);
        audit_end(expiry->gateway->audit, &sweep.event, ok, counts_of(&sweep));
        log_event(LOG_INFO, "data_expired", LOG_TEXT("table", table->name), LOG_TEXT("sink", sink->name),
                  LOG_NUMBER("files", (int64_t)files_of(removal)));
    }
    if (ok || latch_is_set(&expiry->stop))
        return;
    series_add(failed, 1);
    come_back_in(expiry, RETRY_MS);
    log_event(LOG_WARNING, "expiry_failed", LOG_TEXT("table", table->name), LOG_TEXT("sink", sink->name),
              LOG_TEXT("message", err.message));
}

/* Changes with the tables that have a retention, and is 0 if none has. */
static uint64_t summarise_settings(const struct catalog *catalog)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < catalog->table_count; i++)
        if (expires(&catalog->tables[i]))
            sum += (slice_hash(slice_of(catalog->tables[i].name)) | 1) *
                   (uint64_t)catalog->tables[i].retention_ms;
    return sum;
}

static void keep_time(void *context)
{
    struct expiry *expiry = context;
    struct error err;
    LOCKED(&expiry->mutex);
    if (clock_steady_ms() < expiry->next_try_ms || (expiry->knows_time = dating_tick(&expiry->dating, &err)))
        return;
    expiry->next_try_ms = clock_steady_ms() + TURN_POLL_MS;
}

/* Every sink that keeps files is looked at, since a table leaves its data behind when it moves to another. */
static void tick(void *context)
{
    struct expiry *expiry = context;
    struct gateway *gateway = expiry->gateway;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    uint64_t settings = summarise_settings(catalog);
    if (!expiry->timekeeper && (settings || dating_is_kept(gateway->state))) {
        keep_time(expiry);
        expiry->timekeeper = ticker_start("expiry-clock", SECOND_MS, keep_time, expiry);
    }
    if (!settings || (settings == expiry->settings_seen && clock_steady_ms() < expiry->next_pass_ms))
        return;
    expiry->settings_seen = settings;
    if (!(expiry->lease = lease_take(gateway->state, "expiry", &(struct error){0}))) {
        expiry->next_pass_ms = clock_steady_ms() + TURN_POLL_MS;
        return;
    }
    expiry->next_pass_ms = INT64_MAX;
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        for (size_t k = 0; expires(table) && k < gateway->sink_count && !latch_is_set(&expiry->stop); k++)
            if (gateway->sinks[k]->store)
                expire_in_sink(expiry, table, gateway->sinks[k]);
        if (expires(table))
            come_back_in(expiry, period_of(table));
    }
    lease_release(&expiry->lease);
}

struct expiry *expiry_start(struct gateway *gateway, struct expiry_hooks hooks)
{
    struct expiry *expiry = must_alloc(sizeof *expiry);
    *expiry = (struct expiry){gateway, hooks, .dating = {gateway->state}};
    expiry->ticker = ticker_start("expiry", SECOND_MS, tick, expiry);
    ticker_poke(expiry->ticker);
    return expiry;
}

void expiry_stop(struct expiry *expiry)
{
    if (!expiry)
        return;
    latch_set(&expiry->stop);
    ticker_stop(expiry->ticker);
    ticker_stop(expiry->timekeeper);
    dating_release(&expiry->dating);
    free(expiry);
}

static void advise(const struct table *table, struct reporter *reporter)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (!table->sinks[i]->store)
            report_warning(reporter,
                           "table %s: retention does not reach the sink %s, so set one in %s itself",
                           table->name, table->sinks[i]->name, sink_type(table->sinks[i]));
    if (!table->reject_retention_ms && !(table->transform && transform_hides_data(table->transform)))
        report_warning(reporter, "table %s: its rejects outlast its retention, as it has no reject_retention",
                       table->name);
}

static json_t *preview_sink(struct expiry *expiry, const struct table *table, struct sink *sink,
                            bool connects, struct reporter *reporter)
{
    SCOPED(sweep_release) struct sweep sweep = {.expiry = expiry, .table = table, .sink = sink};
    bool counts = connects || (sink->store->driver == &local_driver && !expiry->gateway->state->fleet);
    struct error err;
    if (!begin_sweep(&sweep, &err) || (counts && !run_sweep(&sweep, &err))) {
        report_warning(reporter, "table %s: cannot tell what would expire in the sink %s: %s", table->name,
                       sink->name, err.message);
        return NULL;
    }
    json_t *entry = json_pack("{s:s, s:s, s:s}", "table", table->name, "sink", sink->name, "before",
                              time_format(sweep.delta.before_ms).text);
    if (counts)
        json_object_update_new(entry, counts_of(&sweep));
    return entry;
}

json_t *expiry_preview(struct gateway *gateway, struct expiry_hooks hooks, bool connects,
                       struct reporter *reporter)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    json_t *entries = must_have(json_array());
    if (!summarise_settings(catalog))
        return entries;
    struct expiry expiry = {gateway, hooks, true, .dating = {gateway->state, .trusted_ms = clock_now_ms()}};
    expiry.knows_time =
        (gateway->state->fleet && !connects) || dating_look(&expiry.dating, &(struct error){0});
    if (clock_now_ms() - dating_now_ms(&expiry.dating) >= HOUR_MS)
        report_warning(
            reporter,
            "the clock has jumped, or the gateway has been stopped, since %s; data expires by that time "
            "until the server has run for a day",
            time_format(dating_now_ms(&expiry.dating)).text);
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (expires(table))
            advise(table, reporter);
        for (size_t k = 0; expires(table) && k < gateway->sink_count; k++)
            if (gateway->sinks[k]->store)
                json_array_append_new(entries,
                                      preview_sink(&expiry, table, gateway->sinks[k], connects, reporter));
    }
    dating_release(&expiry.dating);
    return entries;
}
