#include "lib/buffer/flush.h"

#include <sys/param.h>

#include "lib/base/log.h"
#include "lib/buffer/aside.h"

enum { BLOCKED_BEFORE_A_PROBE = 4 };

static bool deal_with_gap(struct flush *flush, const struct find *gap, struct error *err)
{
    if (gap->kind == FOUND_DAMAGE)
        return aside_keep_damage(flush->config, &flush->scanner, gap, err);
    if (!flush->has_torn_tail)
        log_event(LOG_INFO, "buffer_torn_tail", LOG_TEXT("sink", flush->sink->name),
                  LOG_NUMBER("bytes", extent_size(gap->extent)));
    flush->has_torn_tail = true;
    return true;
}

static bool is_surplus(struct flush *flush, const struct parcel *parcel)
{
    struct key_keeper *keeper = flush->config->keys;
    flush->has_keys |= parcel->key_tag.len > 0;
    return parcel->key_tag.len && keeper && keeper->is_surplus &&
           keeper->is_surplus(keeper, flush->config->sink->name, parcel);
}

bool flush_next(struct flush *flush, struct find *find, struct error *err)
{
    while (scanner_next(&flush->scanner, find, err)) {
        if (find->kind == FOUND_ENTRY && is_surplus(flush, &find->parcel))
            continue;
        if (find->kind == FOUND_ENTRY || find->kind == FOUND_END)
            return true;
        if (!deal_with_gap(flush, find, err))
            return false;
    }
    return false;
}

struct columns *flush_columns(const struct flush *flush, const struct parcel *entry, struct error *err)
{
    struct column_finder *finder = flush->config->columns;
    if (entry->columns_id) {
        struct columns *own = column_files_load(flush->config->folder, entry->columns_id, err);
        if (own || err->kind != ERROR_NOT_FOUND)
            return own;
        log_event(LOG_WARNING, "buffer_columns_lost", LOG_TEXT("sink", flush->sink->name),
                  LOG_TEXT("table", entry->table), LOG_TEXT("message", err->message));
    }
    struct columns *current = finder ? finder->find(finder, entry->table, entry->version) : NULL;
    return current ? current : columns_of_anything();
}

bool flush_give_up(struct flush *flush, const struct delivery *refused, const struct violations *violations,
                   struct extent content, struct error *err)
{
    const struct parcel *parcel = refused->parcel;
    flush->has_given_up = true;
    SCOPED(heap_release)
    char *detail = must_printf("the sink %s refused the records of request %s: %s", flush->sink->name,
                               parcel->origin.id.text, refused->error.message);
    /* A split, or another sink's drain, may have a reject for this request too, and each needs its own name.
     */
    SCOPED(heap_release) char *seed = must_printf("%s %s", parcel->origin.id.text, flush->sink->name);
    struct reject reject = {
        .parcel = {.origin = {uuid_derive(parcel->origin.time_ms, slice_of(seed)), parcel->origin.time_ms,
                              parcel->origin.client},
                   .zone = ZONE_BAD_RECORDS,
                   .table = parcel->table,
                   .version = parcel->version,
                   .content = parcel->content,
                   .records = parcel->records},
        .content_type = "application/x-ndjson",
        .is_repeat = true, /* after a crash; and what was acknowledged is not the cap's to refuse */
        .detail = detail,
        .violations = violations,
        .sinks = {(const char *[]){flush->sink->name}, 1},
    };
    /* What was on its way to the quarantine already would only come round again. */
    if (parcel->zone == ZONE_INCOMING && quarantine_keep_now(flush->quarantine, &reject)) {
        log_event(LOG_WARNING, "buffer_quarantined", LOG_TEXT("sink", flush->sink->name),
                  LOG_TEXT("table", parcel->table), LOG_TEXT("id", parcel->origin.id.text),
                  LOG_TEXT("message", detail));
        return true;
    }
    /* An outage is waited out, as nothing replays what is set aside. A full quarantine may be waiting for
     * this very drain. */
    if (reject.error.kind == ERROR_UNAVAILABLE)
        return fail(err, ERROR_UNAVAILABLE, "cannot quarantine what the sink refused: %s",
                    reject.error.message);
    return aside_keep_refused(flush->config, &flush->scanner, parcel, content, detail, err);
}

bool flush_block(struct flush *flush, const char *table, const struct error *cause, struct error *err)
{
    if (flush_is_blocked(flush, table))
        return true;
    json_object_set_new(flush->blocked, table, json_true());
    backlog_set_failing(flush->backlog, flush->blocked, false);
    size_t count = json_object_size(flush->blocked);
    if (count == 1) {
        flush->failure = *cause;
        error_prefix(&flush->failure, "table %s", table);
    }
    /* In an outage each of many tables would wait out its own timeout. */
    if (count < BLOCKED_BEFORE_A_PROBE || !powerof2(count))
        return true;
    json_auto_t *details = json_object();
    return flush_may_go_on(flush, err) && flush->sink->driver->probe(flush->sink, details, err);
}

bool flush_may_go_on(struct flush *flush, struct error *err)
{
    return !latch_is_set(&flush->stop) || fail(err, ERROR_BUSY, "the drain is stopping");
}
