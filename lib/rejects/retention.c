#include "lib/rejects/retention.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/config/document.h"
#include "lib/record/transform.h"
#include "lib/rejects/rejects.h"
#include "lib/sink/files.h"
#include "lib/state/lease.h"

/* The quarantine holds in clear what a transform drops or hashes, so that is not kept for ever unasked. */
#define HIDDEN_DATA_RETENTION_MS (30 * DAY_MS)

#define TURN_POLL_MS (3 * SECOND_MS)

struct retention {
    struct gateway *gateway;
    struct reject_index *index;
    struct ticker *ticker;
    struct latch stop;
    int64_t next_pass_ms, next_survey_ms; /* on the steady clock */
    uint64_t settings_seen;
    struct lease *lease; /* in a fleet, during a pass */
};

static struct table_retention retention_of(const struct catalog *catalog, const struct table *table)
{
    return (struct table_retention){
        .own_ms = table->reject_retention_ms == catalog->reject_retention_ms ? 0 : table->reject_retention_ms,
        .hides_data = table->transform && transform_hides_data(table->transform),
    };
}

static int64_t lifetime_ms(int64_t setting_ms, bool hides_data)
{
    return setting_ms || !hides_data ? setting_ms : HIDDEN_DATA_RETENTION_MS;
}

/* A reject outlives its time by a tenth at most, and never by more than an hour. */
static void come_back_for(struct retention *retention, int64_t lifetime_ms)
{
    retention->next_pass_ms = MIN(retention->next_pass_ms, clock_steady_ms() + lifetime_ms / 10);
}

static void report(struct retention *retention, const char *table, const struct error *err)
{
    if (!latch_is_set(&retention->stop))
        log_event(LOG_WARNING, "retention_failed", LOG_TEXT("table", table),
                  LOG_TEXT("message", err->message));
}

/* A walk that deletes old bodies whose reasons a crash kept from being written. No index has those. */
struct sweep {
    struct retention *retention;
    const char *table;
    int64_t before_ms;
    size_t *count;
    struct buf body; /* the key of the last one met, until its reason is */
};

static bool remove_stray(struct sweep *sweep, struct error *err)
{
    struct store *store = sweep->retention->gateway->quarantine_sink->store;
    const char *key = buf_text(&sweep->body);
    struct store_entry body;
    if (!sweep->body.len)
        return true;
    if (!store_stat(store, key, &body, err))
        return err->kind == ERROR_NOT_FOUND;
    if (body.modified_ms >= sweep->before_ms)
        return true;
    struct audit_event event = {.action = AUDIT_REJECTS_EXPIRE, .object = sweep->table};
    struct audit *audit = sweep->retention->gateway->audit;
    if (!audit_begin(audit, &event, json_pack("{so}", "file", document_text(key)), err) ||
        !audit_end(audit, &event, store_remove(store, key, err), NULL))
        return false;
    ++*sweep->count;
    return true;
}

/* Keys come in order, so a body is followed by its own files before any other body. */
static bool sweep_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct sweep *sweep = context;
    struct slice key = slice_of(entry->key);
    if (latch_is_set(&sweep->retention->stop))
        return fail(err, ERROR_BUSY, "the gateway is stopping");
    if (slice_ends_with(key, SLICE(BODY_SUFFIX))) {
        if (!remove_stray(sweep, err))
            return false;
        sweep->body.len = 0;
        buf_add(&sweep->body, key);
    } else if (sweep->body.len && slice_ends_with(key, SLICE(REASON_SUFFIX)) &&
               slice_starts_with(key,
                                 (struct slice){sweep->body.ptr, sweep->body.len - strlen(BODY_SUFFIX)})) {
        sweep->body.len = 0;
    }
    return buf_check(&sweep->body, err);
}

/* Such a body has an hour for its reason to come, and ages from the upgrade if it was there before. */
static bool sweep_strays(struct retention *retention, const char *table, int64_t before_ms, size_t *count,
                         struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct sink *sink = retention->gateway->quarantine_sink;
    int64_t surveyed_ms;
    bool ok = index_survey_time(retention->index, &surveyed_ms, err);
    for (enum zone zone = ZONE_BAD_FILES; ok && surveyed_ms < before_ms && zone <= ZONE_BAD_RECORDS; zone++) {
        struct sweep sweep = {retention, table, MIN(before_ms, clock_earliest_ms() - HOUR_MS), count};
        ok = store_walk_keys(sink->store, files_table_folder(sink, zone, table, &arena), sweep_file, &sweep,
                             err) &&
             remove_stray(&sweep, err);
        buf_release(&sweep.body);
    }
    return ok;
}

static void expire(struct retention *retention, const char *table, int64_t lifetime_ms, bool trusts_time)
{
    if (!lifetime_ms)
        return;
    come_back_for(retention, lifetime_ms);
    if (retention->lease && lease_is_lost(retention->lease)) {
        retention->next_pass_ms = 0;
        return;
    }
    struct selection old = {.filter = {.table = table,
                                       .kept_before_ms = clock_earliest_ms() - lifetime_ms,
                                       .trusts_time = trusts_time},
                            .cancel = &retention->stop};
    size_t purged = 0;
    struct error err;
    if (!rejects_purge(retention->gateway, &old, false, &purged, &err))
        report(retention, table, &err);
    if (!sweep_strays(retention, table, old.filter.kept_before_ms, &purged, &err))
        report(retention, table, &err);
    if (purged)
        log_event(LOG_INFO, "rejects_expired", LOG_TEXT("table", table), LOG_NUMBER("count", purged));
}

/* An undated reject's `time` counts only where it always has: under a setting, for a table that exists. */
static void expire_in_table(struct retention *retention, const struct catalog *catalog,
                            const struct table *table)
{
    struct table_retention now = retention_of(catalog, table);
    struct error err;
    if (table->awaits_settings) /* those that were refused may keep its rejects for longer */
        return;
    if (!index_remember_retention(retention->index, table->name, now, &err))
        report(retention, table->name, &err);
    expire(retention, table->name, lifetime_ms(table->reject_retention_ms, now.hides_data),
           table->reject_retention_ms != 0);
}

/* Such a table keeps a time of its own, since its schema may be missing only for a while. */
static bool expire_in_deleted_tables(struct retention *retention, const struct catalog *catalog,
                                     struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names;
    if (!index_tables(retention->index, &arena, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const struct table *table = catalog_table(catalog, slice_of(names.items[i]));
        struct table_retention last;
        if (table && strcmp(table->name, names.items[i]) == 0)
            continue;
        if (!index_recall_retention(retention->index, names.items[i], &last, err))
            return false;
        expire(retention, names.items[i],
               lifetime_ms(last.own_ms ? last.own_ms : catalog->reject_retention_ms, last.hides_data), false);
    }
    return true;
}

/* Changes with the tables that limit their rejects' time, and is 0 if nothing does. */
static uint64_t summarise_settings(const struct catalog *catalog)
{
    uint64_t sum = (uint64_t)catalog->reject_retention_ms;
    for (const struct table *table = catalog->tables; table && table < catalog->tables + catalog->table_count;
         table++)
        sum += slice_hash(slice_of(table->name)) *
               (uint64_t)lifetime_ms(table->reject_retention_ms, retention_of(catalog, table).hides_data);
    return sum;
}

static void tick(void *context)
{
    struct retention *retention = context;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(retention->gateway);
    uint64_t settings = summarise_settings(catalog);
    if (!settings && !index_exists(retention->index))
        return;
    struct error err;
    if (clock_steady_ms() >= retention->next_survey_ms && !index_survey(retention->index, false, &err)) {
        report(retention, NULL, &err);
        retention->next_survey_ms = clock_steady_ms() + MINUTE_MS;
    }
    if (settings == retention->settings_seen && clock_steady_ms() < retention->next_pass_ms)
        return;
    retention->settings_seen = settings;
    /* Each replica makes its own passes, which also bring its index up to date, but they take turns. */
    struct state *state = retention->gateway->state;
    if (state->fleet && !(retention->lease = lease_take(state, "retention", &err))) {
        retention->next_pass_ms = clock_steady_ms() + TURN_POLL_MS;
        return;
    }
    retention->next_pass_ms = clock_steady_ms() + HOUR_MS;
    if (catalog->reject_retention_ms)
        come_back_for(retention, catalog->reject_retention_ms);
    for (size_t i = 0; i < catalog->table_count && !latch_is_set(&retention->stop); i++)
        expire_in_table(retention, catalog, &catalog->tables[i]);
    if (!expire_in_deleted_tables(retention, catalog, &err))
        report(retention, NULL, &err);
    lease_release(&retention->lease);
}

struct retention *retention_start(struct gateway *gateway)
{
    struct reject_index *index = quarantine_index(gateway->quarantine, &(struct error){0});
    if (!index)
        return NULL;
    struct retention *retention = must_alloc(sizeof *retention);
    retention->gateway = gateway;
    retention->index = index;
    retention->ticker = ticker_start("retention", SECOND_MS, tick, retention);
    return retention;
}

void retention_stop(struct retention *retention)
{
    if (!retention)
        return;
    latch_set(&retention->stop);
    ticker_stop(retention->ticker);
    free(retention);
}
