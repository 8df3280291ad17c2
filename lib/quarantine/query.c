/* Answers from the index. */
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/quarantine/index_private.h"

enum { CAUSE_ID_DIGITS = 12 };

#define MATCHING \
    " table_name = ?1 AND id > ?2 AND id < ?3 AND (?4 IS NULL OR id = ?4) AND (?5 IS NULL OR client = ?5)" \
    " AND time >= ?6 AND time < ?7 AND (?9 = 0 OR rowid <= ?9)" \
    " AND (?10 = 0 OR iif(?11 AND undated AND client NOT LIKE 'pull.%', time, kept) < ?10)" \
    " AND (?12 IS NULL OR cause = ?12) AND (?13 < 0 OR replayed = ?13) "

/* The eighth value is the statement's own. */
static struct db_rows query_matching(struct db *db, const char *sql, const struct reject_filter *filter,
                                     struct db_value eighth)
{
    /* An id narrows the range too, so that finding one does not read them all. */
    SCOPED(heap_release) char *before_id = must_printf("%.*s", UUID_LENGTH - 1, filter->id ? filter->id : "");
    SCOPED(heap_release) char *after_id = must_printf("%s~", before_id);
    const char *above = filter->past_id && filter->oldest_first ? filter->past_id : before_id;
    const char *below = filter->past_id && !filter->oldest_first ? filter->past_id : after_id;
    return db_query(db, sql,
                    DB_ARGS(DB_TEXT(filter->table), DB_TEXT(above), DB_TEXT(below), DB_TEXT(filter->id),
                            DB_TEXT(filter->client), DB_INT(filter->since_ms ? filter->since_ms : INT64_MIN),
                            DB_INT(filter->until_ms ? filter->until_ms : INT64_MAX), eighth,
                            DB_INT(filter->max_row), DB_INT(filter->kept_before_ms),
                            DB_INT(filter->trusts_time), DB_TEXT(filter->cause_text),
                            DB_INT(filter->state == REJECT_ANY ? -1 : filter->state == REJECT_REPLAYED)));
}

static json_t *parse_column(const struct db_rows *rows, int column)
{
    struct slice text = db_blob(rows, column);
    return json_loadb(text.ptr, text.len, JSON_ALLOW_NUL, NULL);
}

bool index_select(struct reject_index *index, const struct reject_filter *filter, size_t max,
                  struct arena *arena, struct reject_page *out, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    const char *sql =
        arena_printf(arena,
                     "SELECT id, stem, client, replayed, reason FROM rejects INDEXED BY by_id WHERE%s"
                     "ORDER BY id %s LIMIT ?8",
                     MATCHING, filter->oldest_first ? "ASC" : "DESC");
    SCOPED(db_rows_release) struct db_rows rows = query_matching(db, sql, filter, DB_INT(max + 1));
    *out = (struct reject_page){arena_alloc(arena, max * sizeof *out->entries)};
    while ((out->more = db_next(&rows)) && out->count < max) {
        struct reject_entry *entry = &out->entries[out->count++];
        uuid_parse(db_blob(&rows, 0), &entry->id);
        entry->stem = arena_text(arena, db_blob(&rows, 1));
        entry->client = arena_text(arena, db_blob(&rows, 2));
        entry->replayed = db_int(&rows, 3);
        entry->reason = document_keep(arena, parse_column(&rows, 4));
    }
    return db_rows_check(&rows, err);
}

bool reject_check_format(const struct reject_entry *entry, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(entry->reason, "format"));
    return format <= REASON_FORMAT ||
           fail(err, ERROR_CONFLICT, "reject %s has format version %lld, and this release reads up to %d",
                entry->id.text, format, REASON_FORMAT);
}

bool index_last_row(struct reject_index *index, int64_t *out, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT max(rowid) FROM rejects", NULL);
    *out = db_next(&rows) ? db_int(&rows, 0) : 0;
    return db_rows_check(&rows, err);
}

bool index_survey_time(struct reject_index *index, int64_t *out_ms, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT time FROM surveys", NULL);
    *out_ms = db_next(&rows) ? db_int(&rows, 0) : INT64_MAX;
    return db_rows_check(&rows, err);
}

void index_examine_totals(const char *state_folder, int64_t max_bytes, struct reporter *reporter)
{
    SCOPED(db_release) struct db *db = max_bytes ? db_open_read_only(state_folder, &rejects_db) : NULL;
    if (!db)
        return;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT client, sum(bytes) FROM rejects GROUP BY client HAVING sum(bytes) >= ?",
                 DB_ARGS(DB_INT(max_bytes)));
    while (db_next(&rows))
        report_warning(reporter,
                       "client %s has %lld bytes of rejects, and limits.quarantine_bytes is %lld, so no more "
                       "are kept: run `landfall rejects purge TABLE --client %s`, or raise the limit",
                       db_text(&rows, 0), (long long)db_int(&rows, 1), (long long)max_bytes,
                       db_text(&rows, 0));
}

bool index_tables(struct reject_index *index, struct arena *arena, struct strings *out, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT table_name, count(*) OVER () FROM rejects GROUP BY 1 ORDER BY 1", NULL);
    for (*out = (struct strings){0}; db_next(&rows);) {
        if (!out->items)
            out->items = arena_alloc(arena, (size_t)db_int(&rows, 1) * sizeof *out->items);
        out->items[out->count++] = arena_text(arena, db_blob(&rows, 0));
    }
    return db_rows_check(&rows, err);
}

bool index_recall_retention(struct reject_index *index, const char *table, struct table_retention *out,
                            struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT own, hides_data FROM retentions WHERE table_name = ?", DB_ARGS(DB_TEXT(table)));
    *out = db_next(&rows) ? (struct table_retention){db_int(&rows, 0), db_int(&rows, 1)}
                          : (struct table_retention){0};
    return db_rows_check(&rows, err);
}

static json_t *newest_ids(struct db *db, const struct reject_filter *filter, const char *cause)
{
    SCOPED(db_rows_release)
    struct db_rows rows = query_matching(db,
                                         "SELECT id FROM rejects INDEXED BY by_cause WHERE" MATCHING
                                         "AND replayed = 0 AND cause = ?8 ORDER BY id DESC LIMIT 100",
                                         filter, DB_TEXT(cause));
    json_t *ids = json_array();
    while (db_next(&rows))
        json_array_append_new(ids, json_string(db_text(&rows, 0)));
    return ids;
}

/* From its text alone, so that every replica's index gives the same. */
static struct digest_hex cause_id(struct slice cause)
{
    struct digest_hex id = digest_to_hex(sha256(cause));
    id.text[CAUSE_ID_DIGITS] = '\0';
    return id;
}

bool index_find_cause(struct reject_index *index, struct reject_filter *filter, struct arena *arena,
                      struct error *err)
{
    if (!filter->cause)
        return true;
    struct slice id = slice_trim(slice_of(filter->cause));
    if (id.len != CAUSE_ID_DIGITS || strspn(id.ptr, "0123456789abcdefABCDEF") != id.len)
        return fail(err, ERROR_INVALID, "a cause is chosen by the id that the list of rejects gives it");
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, "SELECT cause FROM rejects INDEXED BY by_cause WHERE table_name = ? GROUP BY replayed, 1",
        DB_ARGS(DB_TEXT(filter->table)));
    for (filter->cause_text = ""; !filter->cause_text[0] && db_next(&rows);)
        if (slice_equal_nocase(id, slice_of(cause_id(db_blob(&rows, 0)).text)))
            filter->cause_text = arena_text(arena, db_blob(&rows, 0));
    return db_rows_check(&rows, err);
}

bool index_count(struct reject_index *index, const struct reject_filter *filter, struct reject_counts *out,
                 struct error *err)
{
    struct reject_filter all_pages = *filter;
    all_pages.past_id = NULL;
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows = query_matching(
        db, "SELECT count(*), sum(NOT replayed) FROM rejects INDEXED BY by_cause WHERE" MATCHING, &all_pages,
        DB_INT(0));
    *out = db_next(&rows) ? (struct reject_counts){db_int(&rows, 0), db_int(&rows, 1)}
                          : (struct reject_counts){0};
    return db_rows_check(&rows, err);
}

json_t *index_causes(struct reject_index *index, const struct reject_filter *filter, size_t max,
                     struct error *err)
{
    struct reject_filter every = *filter;
    every.past_id = every.cause_text = NULL;
    every.state = REJECT_ANY;
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return NULL;
    SCOPED(db_rows_release)
    struct db_rows rows = query_matching(
        db,
        "SELECT cause, count(*), count(*) OVER () FROM rejects INDEXED BY by_cause WHERE" MATCHING
        "AND replayed = 0 GROUP BY cause ORDER BY 2 DESC, 1 LIMIT ?8",
        &every, DB_INT(max));
    json_auto_t *causes = json_array();
    json_int_t count = 0;
    while (db_next(&rows)) {
        json_t *cause = parse_column(&rows, 0);
        json_object_set_new(cause, "id", json_string(cause_id(db_blob(&rows, 0)).text));
        json_object_set_new(cause, "count", json_integer(db_int(&rows, 1)));
        json_object_set_new(cause, "ids", newest_ids(db, &every, db_text(&rows, 0)));
        json_array_append_new(causes, cause);
        count = db_int(&rows, 2);
    }
    return db_rows_check(&rows, err) ? json_pack("{sO, sI}", "causes", causes, "cause_count", count) : NULL;
}
