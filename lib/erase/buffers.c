/* The disk buffers of this replica. A log is never edited: it is drained, and its records are erased where
 * they land. */
#include "lib/block/blocklist.h"
#include "lib/buffer/buffer.h"
#include "lib/buffer/scanner.h"
#include "lib/config/document.h"
#include "lib/erase/kept_body.h"
#include "lib/erase/mention.h"
#include "lib/idempotency/idempotency.h"
#include "lib/table/rows.h"

static const char *log_folder(struct job *job, const char *sink)
{
    return arena_printf(&job->arena, "%s/buffers/%s", job->gateway->settings->state, sink);
}

static bool count_in_entry(struct job *job, struct scanner *scanner, const struct find *find,
                           const char *sink, struct error *err)
{
    const struct table *table = job_table(job, slice_of(find->parcel.table));
    SCOPED(arena_release) struct arena arena = {0};
    struct parcel parcel;
    if (!table || !scanner_load(scanner, find, &arena, &parcel, err))
        return !table;
    struct place place = {table->name, "buffer", sink};
    if (parcel.zone == ZONE_INCOMING) {
        struct sieve sieve = job_sieve(job, table);
        sieve_lines(&sieve, parcel.content.bytes, NULL, err);
        job_found(job, place, sieve.caught, 0);
        return true;
    }
    SCOPED(body_verdict_release) struct body_verdict verdict = {0};
    json_auto_t *reason =
        json_loadb(parcel.reason.ptr, parcel.reason.len, JSON_ALLOW_NUL, NULL) ?: json_object();
    if (!judge_kept_body(job, table, reason, parcel.content.bytes, &verdict, err))
        return false;
    if (verdict.fate == BODY_GOES_UNREAD)
        place.kind = "unparsed rejects";
    job_found(job, place, verdict.records, verdict.fate == BODY_GOES_UNREAD);
    return true;
}

static bool count_in_log(struct job *job, const char *sink, struct error *err)
{
    const char *folder = log_folder(job, sink);
    struct segments log;
    if (!segments_list(folder, &job->arena, &log, err))
        return false;
    for (size_t i = 0; i < log.count; i++) {
        SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
        if (!scanner_open(&scanner, folder, &log.items[i], err))
            return false;
        for (struct find find = {FOUND_ENTRY}; find.kind != FOUND_END;)
            if (!scanner_next(&scanner, &find, err) ||
                (find.kind == FOUND_ENTRY && !count_in_entry(job, &scanner, &find, sink, err)))
                return false;
        if (!job_advance(job, 1, log.items[i].size, err))
            return false;
    }
    return true;
}

void count_in_buffers(struct job *job)
{
    struct error err;
    for (size_t i = 0; i < job->gateway->sink_count; i++) {
        const struct sink *sink = job->gateway->sinks[i];
        if (sink->wrapped && !count_in_log(job, sink->name, &err))
            job_failed(job, (struct place){NULL, "buffer", sink->name}, &err);
    }
}

/* A command drains through a gateway of its own, and closes that after, so that a server can start while the
 * rest of the erasure goes on. */
struct stand_in {
    struct gateway *gateway;
    struct idempotency *keys;
};

static void stand_in_release(struct stand_in *stand_in)
{
    idempotency_close(stand_in->keys);
    gateway_release(&stand_in->gateway);
}

static void ignore_report(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter, (void)is_error, (void)message;
}

/* ERROR_CONFLICT if the log has an owner. */
static bool stand_in_for(struct stand_in *stand_in, struct job *job, const char *name, struct error *err)
{
    const char *settings = job->gateway->settings->scope.file;
    if (!stand_in->gateway &&
        !(stand_in->gateway = gateway_open(settings, &(struct reporter){ignore_report}, err)))
        return false;
    struct gateway *gateway = stand_in->gateway;
    if (!stand_in->keys &&
        !(stand_in->keys = idempotency_open(gateway->state, gateway->settings->idempotency_ttl_ms,
                                            gateway->sinks, gateway->sink_count, err)))
        return false;
    struct sink *sink = gateway_sink(gateway, name);
    if (!sink || !sink->wrapped)
        return fail(err, ERROR_CONFIG, "the settings have changed");
    return buffer_start(sink, gateway->quarantine, err);
}

/* A segment that has been delivered still has its records until it is gone. */
static size_t count_remaining(const char *folder, struct segments log)
{
    size_t count = 0;
    for (size_t i = 0; i < log.count; i++) {
        SCOPED(heap_release) char *path = segment_path(folder, &log.items[i]);
        count += access(path, F_OK) == 0;
    }
    return count;
}

/* Waits for what the log has now, however much comes after. */
static bool drain_log(struct job *job, struct sink *sink, struct stand_in *stand_in, struct error *err)
{
    const char *folder = log_folder(job, sink->name);
    struct segments log;
    if (!segments_list(folder, &job->arena, &log, err) || (log.count && !buffer_hurry(sink, err)))
        return false;
    int64_t deadline_ms = 0;
    bool is_ours = job->eraser->runner != NULL;
    for (size_t before = SIZE_MAX, left; (left = count_remaining(folder, log)); before = left) {
        if (left < before)
            deadline_ms = clock_steady_ms() + job->erasure->timeout_ms;
        /* Again and again, as the server may stop. */
        is_ours = is_ours || stand_in_for(stand_in, job, sink->name, err);
        if (!is_ours && err->kind != ERROR_CONFLICT)
            return false;
        if (!job_pause(job, deadline_ms))
            return fail(err, ERROR_UNAVAILABLE, "it does not drain: see `landfall check`");
    }
    return true;
}

static void drain_or_report(struct job *job, struct sink *sink, struct stand_in *stand_in)
{
    struct error err;
    if (sink->wrapped && !drain_log(job, sink, stand_in, &err))
        job_failed(job, (struct place){NULL, "buffer", sink->name}, &err);
}

/* What was let in before the subjects were listed must land before it can be found. */
static bool await_deliveries(struct job *job, struct error *err)
{
    SCOPED(blocked_release) struct blocked *list = NULL;
    if (!blocklist_get(job->gateway->blocklist, true, &list, err))
        return false;
    for (int64_t deadline_ms = clock_steady_ms() + job->erasure->timeout_ms; blocklist_has_older_users(list);)
        if (!job_pause(job, deadline_ms))
            return fail(err, ERROR_UNAVAILABLE, "one from before the erasure is still being stored");
    return true;
}

void drain_buffers(struct job *job)
{
    struct gateway *gateway = job->gateway;
    SCOPED(stand_in_release) struct stand_in stand_in = {0};
    struct error err;
    if (!await_deliveries(job, &err))
        job_failed(job, (struct place){NULL, "requests"}, &err);
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i] != gateway->quarantine_sink)
            drain_or_report(job, gateway->sinks[i], &stand_in);
    drain_or_report(job, gateway->quarantine_sink, &stand_in); /* last, as the others may add to it */
    if (!buffer_check_orphans(gateway->settings->state, gateway->sinks, gateway->sink_count, &err))
        job_failed(job, (struct place){NULL, "buffer"}, &err);
}

/* A piece of a log has records of any table, with a few bytes of framing before the first of each request. */
static bool is_their_line(const struct job *job, struct slice line)
{
    if (!mentions(job->subjects, line))
        return false;
    const char *start = memmem(line.ptr, line.len, "{\"", 2) ?: line.ptr;
    SCOPED(arena_release) struct arena arena = {0};
    const struct node *record = node_parse(&arena, slice_after(line, (size_t)(start - line.ptr)),
                                           ROW_MAX_JSON_DEPTH, &(struct error){0});
    bool is_anothers = false;
    EACH_TABLE (table, job) {
        const struct node *subject = node_at(record, slice_of(table->subject));
        if (subjects_have_value(job->subjects, subject))
            return true;
        is_anothers |= subject != NULL;
    }
    return !is_anothers ||
           message_mentions(job->subjects, (struct slice){line.ptr, (size_t)(start - line.ptr)});
}

static void judge_damage(const struct job *job, struct slice rest, struct body_verdict *out)
{
    for (struct slice line; slice_split(&rest, '\n', &line);)
        if (is_their_line(job, line))
            out->records++;
        else
            buf_add(&out->body, (struct slice){line.ptr, (size_t)(rest.ptr - line.ptr)});
    out->fate = out->records ? BODY_SHRINKS : BODY_STAYS;
}

/* What was refused is named <table>.<zone>.<id>.refused. */
static bool erase_from_aside(struct job *job, const char *path, struct place *place, struct error *err)
{
    struct slice rest = slice_of(strrchr(path, '/') + 1), name, zone;
    bool is_refused = slice_ends_with(rest, SLICE(".refused")) && slice_split(&rest, '.', &name) &&
                      slice_split(&rest, '.', &zone);
    const struct table *table = is_refused ? job_table(job, name) : NULL;
    if ((is_refused && !table) || slice_ends_with(rest, SLICE(".lost")))
        return true;
    place->table = table ? table->name : NULL;
    SCOPED(buf_release) struct buf text = {0};
    SCOPED(body_verdict_release) struct body_verdict verdict = {0};
    if (!file_read(path, &text, err))
        return err->kind == ERROR_NOT_FOUND;
    json_auto_t *reason =
        table ? json_pack("{s:b}", "split", slice_equal(zone, slice_of(zone_names[ZONE_INCOMING]))) : NULL;
    if (!table)
        judge_damage(job, buf_slice(&text), &verdict);
    else if (!judge_kept_body(job, table, reason, buf_slice(&text), &verdict, err))
        return false;
    if (verdict.fate == BODY_STAYS)
        return true;
    /* An empty file stays, as the record of a loss that an operator has yet to see to. */
    if (!buf_check(&verdict.body, err) ||
        (!job->only_counts && !file_replace(path, buf_slice(&verdict.body), 0666, err)))
        return false;
    job_found(job, *place, verdict.records, 1);
    return true;
}

void erase_set_aside(struct job *job)
{
    struct strings files = job_state_files(job, "buffers/*/set-aside/*");
    for (size_t i = 0; i < files.count; i++) {
        const char *log = path_parent(&job->arena, path_parent(&job->arena, files.items[i]));
        struct place place = {NULL, "set-aside", strrchr(log, '/') + 1};
        struct error err;
        if (!erase_from_aside(job, files.items[i], &place, &err))
            job_failed(job, place, &err);
    }
}
