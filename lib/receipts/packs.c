#include "lib/receipts/packs.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/map.h"
#include "lib/config/document.h"

/* What a row costs beside its head and entries, with its indexes; and about what an entry does. */
enum { ROW_BYTES = 100, ENTRY_BYTES = 18 };
enum { ROWS_A_DELETE = 2000, ROWS_A_SURVEY = 2000, WORK_A_SEARCH = 500000, WORK_A_ROW = 10 };

static const char *const migrations[] = {
    "CREATE TABLE receipt_packs (id INTEGER PRIMARY KEY, at_second INTEGER NOT NULL, table_name TEXT NOT "
    "NULL,"
    " client TEXT NOT NULL, head BLOB NOT NULL, entries BLOB NOT NULL);"
    "CREATE INDEX receipt_packs_by_time ON receipt_packs (at_second);"
    "CREATE INDEX receipt_packs_by_client ON receipt_packs (table_name, client, at_second);"
    "CREATE TABLE receipt_sizes (at_minute INTEGER, writer TEXT, bytes INTEGER NOT NULL,"
    " PRIMARY KEY (at_minute, writer));"
    "CREATE TABLE receipt_rounds (replica TEXT PRIMARY KEY, round INTEGER NOT NULL, seen_ms INTEGER NOT "
    "NULL);"
    "CREATE TABLE receipt_gaps (from_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL)",
    NULL,
};

/* Not copied as they are, since each replica's file numbers its rows from 1. */
static bool bring_in(struct db *file, struct db *shared, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(file, "SELECT at_second, table_name, client, head, entries FROM receipt_packs", NULL);
    while (db_next(&rows))
        if (!db_queue(shared,
                      "INSERT INTO receipt_packs (at_second, table_name, client, head, entries)"
                      " VALUES (?, ?, ?, ?, ?)",
                      DB_ARGS(DB_INT(db_int(&rows, 0)), DB_TEXT(db_text(&rows, 1)),
                              DB_TEXT(db_text(&rows, 2)), DB_BLOB(db_blob(&rows, 3)),
                              DB_BLOB(db_blob(&rows, 4))),
                      err))
            return false;
    return db_rows_check(&rows, err) && db_copy_table(file, shared, "receipt_gaps", NULL, err) &&
           db_copy_table(
               file, shared, "receipt_sizes",
               "ON CONFLICT (at_minute, writer) DO UPDATE SET bytes = receipt_sizes.bytes + excluded.bytes",
               err);
}

const struct db_file receipts_db = {
    "receipts",           migrations,
    DB_SALVAGED,          "the receipts that could not be read are lost, and no records are",
    .is_shared = true,    .locks_rows = true,
    .bring_in = bring_in,
};

struct pack {
    int64_t second;
    struct slice head;
    struct buf entries;
    struct pack *next;
};

static void release_entries(void *pack)
{
    buf_release(&((struct pack *)pack)->entries);
}

static struct pack *sort_into_packs(struct slice notes, struct arena *arena)
{
    SCOPED(map_release) struct map by_key = {0};
    SCOPED(buf_release) struct buf key = {0};
    struct pack *first = NULL, *pack = NULL;
    for (struct slice head = {0}, entry; note_take(&notes, &head, &entry);) {
        struct uuid_bytes id;
        memcpy(&id, entry.ptr, sizeof id);
        int64_t second = uuid_bytes_time_ms(&id) / SECOND_MS;
        if (!pack || pack->second != second || !slice_equal(pack->head, head)) {
            key.len = 0;
            buf_add(&key, (struct slice){(const char *)&second, sizeof second});
            buf_add(&key, head);
            pack = map_get(&by_key, buf_slice(&key));
        }
        if (!pack) {
            pack = arena_alloc(arena, sizeof *pack);
            *pack = (struct pack){second, head, .next = first};
            first = pack;
            arena_defer(arena, release_entries, pack);
            map_put(&by_key, (struct slice){arena_text(arena, buf_slice(&key)), key.len}, pack);
        }
        buf_add(&pack->entries, entry);
    }
    return first;
}

bool packs_add(struct db *db, const char *writer, struct slice notes, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    size_t bytes = 0;
    for (const struct pack *pack = sort_into_packs(notes, &arena); pack; pack = pack->next) {
        struct note_head head;
        if (note_read_head(pack->head, &head) &&
            !(buf_check(&pack->entries, err) &&
              db_queue(db,
                       "INSERT INTO receipt_packs (at_second, table_name, client, head, entries)"
                       " VALUES (?, ?, ?, ?, ?)",
                       DB_ARGS(DB_INT(pack->second), DB_TEXT(head.table), DB_TEXT(head.client),
                               DB_BLOB(pack->head), DB_BLOB(buf_slice(&pack->entries))),
                       err)))
            return false;
        bytes += ROW_BYTES + pack->head.len + pack->entries.len;
        if (pack->next && pack->next->second / 60 == pack->second / 60)
            continue;
        if (!db_queue(db,
                      "INSERT INTO receipt_sizes VALUES (?, ?, ?) ON CONFLICT (at_minute, writer)"
                      " DO UPDATE SET bytes = receipt_sizes.bytes + excluded.bytes",
                      DB_ARGS(DB_INT(pack->second / 60), DB_TEXT(writer), DB_INT(bytes)), err))
            return false;
        bytes = 0;
    }
    return true;
}

/* Moves *oldest_ms on until what is left fits. The present minute stays. */
static bool apply_cap(struct db *db, int64_t max_bytes, int64_t *oldest_ms, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, "SELECT at_minute, bytes FROM receipt_sizes WHERE at_minute >= ? ORDER BY at_minute DESC",
        DB_ARGS(DB_INT(*oldest_ms / MINUTE_MS)));
    for (int64_t bytes = 0; db_next(&rows);) {
        int64_t end_ms = (db_int(&rows, 0) + 1) * MINUTE_MS;
        if ((bytes += db_int(&rows, 1)) > max_bytes && end_ms <= clock_earliest_ms()) {
            *oldest_ms = end_ms;
            return true;
        }
    }
    return db_rows_check(&rows, err);
}

bool packs_expire(struct db *db, const struct receipt_settings *settings, bool *has_more, struct error *err)
{
    int64_t by_age_ms = clock_earliest_ms() - settings->keep_ms, oldest_ms = by_age_ms;
    if (!apply_cap(db, settings->max_bytes, &oldest_ms, err) ||
        !db_run(db,
                "DELETE FROM receipt_packs WHERE id IN"
                " (SELECT id FROM receipt_packs WHERE at_second < ? ORDER BY at_second LIMIT ?)",
                DB_ARGS(DB_INT(oldest_ms / SECOND_MS), DB_INT(ROWS_A_DELETE)), err))
        return false;
    *has_more = db_changes(db) == ROWS_A_DELETE;
    if (*has_more)
        return true;
    if (oldest_ms > by_age_ms)
        log_event(LOG_WARNING, "receipts_cut_short", LOG_TEXT("before", time_format(oldest_ms).text),
                  LOG_TEXT("message", "receipts were deleted early, to stay under receipts.max_bytes"));
    return db_run(db, "DELETE FROM receipt_sizes WHERE at_minute < ?", DB_ARGS(DB_INT(oldest_ms / MINUTE_MS)),
                  err) &&
           db_run(db, "DELETE FROM receipt_rounds WHERE seen_ms < ?", DB_ARGS(DB_INT(by_age_ms)), err) &&
           db_run(db, "DELETE FROM receipt_gaps WHERE until_ms < ?", DB_ARGS(DB_INT(by_age_ms)), err);
}

struct note {
    struct note_entry entry;
    const struct note_head *head;
};

/* By request and sink, and within those the one that holds first. */
static int compare_notes(const void *left, const void *right)
{
    const struct note *a = left, *b = right;
    return memcmp(&a->entry.id, &b->entry.id, sizeof a->entry.id)
               ?: strcmp(a->head->sink, b->head->sink)
               ?: (int)b->head->state - (int)a->head->state
               ?: strcmp(b->head->file, a->head->file);
}

static int compare_newest_first(const void *left, const void *right)
{
    const struct note *a = left, *b = right;
    return memcmp(&b->entry.id, &a->entry.id, sizeof a->entry.id) ?: compare_notes(left, right);
}

const char *const receipt_state_names[] = {[RECEIPT_AWAITED] = "any",
                                           [RECEIPT_BUFFERED] = "buffered",
                                           [RECEIPT_REFUSED] = "refused",
                                           [RECEIPT_LANDED] = "landed",
                                           NULL};

static json_t *describe_sink(const struct note_head *head, const struct uuid *id)
{
    const char *mark = strstr(head->file, ID_IN_FILE);
    SCOPED(heap_release)
    char *file = mark ? must_printf("%.*s%s%s", (int)(mark - head->file), head->file, id->text,
                                    mark + strlen(ID_IN_FILE))
                      : must_strdup(head->file);
    return json_pack("{s:s, s:s, s:o*}", "sink", head->sink, "state", receipt_state_names[head->state],
                     "file", file[0] ? document_text(file) : NULL);
}

/* Whether a note on the same sink goes before it. */
static bool is_outdated(const struct note *note, const struct note *first)
{
    return note > first && strcmp(note->head->sink, note[-1].head->sink) == 0;
}

/* Of one request's notes taken together. RECEIPT_AWAITED if it was never acknowledged. */
static enum receipt_state state_of(const struct note *first, const struct note *end)
{
    bool is_in[RECEIPT_LANDED + 1] = {0};
    for (const struct note *note = first; note < end; note++)
        is_in[note->head->state] |= !is_outdated(note, first);
    return is_in[RECEIPT_REFUSED]    ? RECEIPT_REFUSED
           : is_in[RECEIPT_AWAITED]  ? RECEIPT_AWAITED
           : is_in[RECEIPT_BUFFERED] ? RECEIPT_BUFFERED
                                     : RECEIPT_LANDED;
}

/* NULL if the filter leaves it out. */
static json_t *describe(const struct note *first, const struct note *end, const struct receipt_filter *filter)
{
    enum receipt_state state = state_of(first, end);
    if (state == RECEIPT_AWAITED || (filter->state != RECEIPT_AWAITED && state != filter->state))
        return NULL;
    struct uuid id = uuid_from_bytes(&first->entry.id);
    json_auto_t *sinks = filter->shows_sinks ? must_have(json_array()) : NULL;
    uint64_t records = 0, rejected = 0; /* a log knows only of the records that it has */
    for (const struct note *note = first; note < end; note++) {
        bool is_current = !is_outdated(note, first);
        if (is_current || note->head->state != RECEIPT_REFUSED) { /* a replay counts afresh */
            records = MAX(records, note->entry.accepted + note->entry.rejected);
            rejected = MAX(rejected, note->entry.rejected);
        }
        if (is_current && sinks && note->head->sink[0] && note->head->state != RECEIPT_AWAITED)
            json_array_append_new(sinks, describe_sink(note->head, &id));
    }
    return json_pack("{s:s, s:s, s:I, s:I, s:s, s:o*, s:o*, s:O*}", "id", id.text, "time",
                     time_format_ms(uuid_time_ms(&id)).text, "accepted", (json_int_t)(records - rejected),
                     "rejected", (json_int_t)rejected, "state", receipt_state_names[state], "table",
                     filter->table ? NULL : document_text(first->head->table), "client",
                     sinks ? document_text(first->head->client) : NULL, "sinks", sinks);
}

struct search {
    struct db *db;
    const struct receipt_filter *filter;
    const struct uuid *from; /* may be NULL */
    struct uuid_bytes id;    /* the same */
    int side;                /* of `id` on which the wanted ones lie: -1, 1, or 0 for itself */
    size_t limit, work;
    json_t *found;
};

/* The rows of those seconds. Each form uses an index. */
#define OF_TABLE " FROM receipt_packs WHERE table_name || '' = ?1 AND at_second BETWEEN ?3 AND ?4 AND ?2 = ''"
#define OF_CLIENT " FROM receipt_packs WHERE table_name = ?1 AND client = ?2 AND at_second BETWEEN ?3 AND ?4"
#define OF_ANY " FROM receipt_packs WHERE at_second BETWEEN ?3 AND ?4 AND ?1 = '' AND ?2 IN ('', client)"

static struct db_rows select_rows(const struct search *search, const char *columns, int64_t first,
                                  int64_t last, const char *rest)
{
    const struct receipt_filter *filter = search->filter;
    SCOPED(heap_release)
    char *sql = must_printf("SELECT %s%s%s", columns,
                            !filter->table   ? OF_ANY
                            : filter->client ? OF_CLIENT
                                             : OF_TABLE,
                            rest);
    return db_query(
        search->db, sql,
        DB_ARGS(DB_TEXT(filter->table ?: ""), DB_TEXT(filter->client ?: ""), DB_INT(first), DB_INT(last)));
}

/* Draws in the far end, to where a page's worth of notes ends, so that no more is held in memory. */
static bool survey(const struct search *search, int64_t *first, int64_t *last, struct error *err)
{
    SCOPED(heap_release)
    char *order =
        must_printf(" ORDER BY at_second %s LIMIT %d", search->side < 0 ? "DESC" : "ASC", ROWS_A_SURVEY);
    SCOPED(db_rows_release)
    struct db_rows rows = select_rows(search, "at_second, length(entries)", *first, *last, order);
    /* A search that has found little so far takes longer strides. */
    size_t notes = 2 * search->limit + search->work / WORK_A_ROW;
    for (size_t count = 1, bytes = 0; db_next(&rows); count++) {
        bytes += (size_t)db_int(&rows, 1);
        if (bytes >= notes * ENTRY_BYTES || count == ROWS_A_SURVEY) {
            *(search->side < 0 ? first : last) = db_int(&rows, 0);
            return true;
        }
    }
    return db_rows_check(&rows, err);
}

static bool is_wanted(const struct search *search, const struct uuid_bytes *id)
{
    int order = memcmp(id, &search->id, sizeof *id);
    int64_t time_ms = uuid_bytes_time_ms(id);
    return (!search->from || (order > 0) - (order < 0) == search->side) &&
           time_ms >= search->filter->since_ms && time_ms < search->filter->until_ms;
}

static bool gather(struct search *search, int64_t first, int64_t last, struct arena *arena, struct buf *notes,
                   struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = select_rows(search, "head, entries", first, last, "");
    while (db_next(&rows)) {
        struct slice stored = db_blob(&rows, 0), entries = db_blob(&rows, 1);
        search->work += WORK_A_ROW + entries.len / ENTRY_BYTES;
        struct note_head *head = arena_alloc(arena, sizeof *head);
        if (!note_read_head((struct slice){arena_text(arena, stored), stored.len}, head))
            continue;
        for (struct note note = {.head = head}; note_take_entry(&entries, &note.entry);)
            if (is_wanted(search, &note.entry.id))
                buf_add(notes, (struct slice){(const char *)&note, sizeof note});
    }
    return db_rows_check(&rows, err) && buf_check(notes, err);
}

static bool search_seconds(struct search *search, int64_t first, int64_t last, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf gathered = {0};
    if (!gather(search, first, last, &arena, &gathered, err))
        return false;
    struct note *notes = (struct note *)(void *)gathered.ptr;
    size_t count = gathered.len / sizeof *notes;
    if (count)
        qsort(notes, count, sizeof *notes, search->side < 0 ? compare_newest_first : compare_notes);
    for (size_t start = 0, end = 0; start < count && json_array_size(search->found) < search->limit;
         start = end) {
        while (end < count && memcmp(&notes[end].entry.id, &notes[start].entry.id, sizeof search->id) == 0)
            end++;
        json_t *receipt = describe(notes + start, notes + end, search->filter);
        if (receipt)
            json_array_append_new(search->found, receipt);
    }
    return true;
}

bool packs_find(struct db *db, const struct receipt_filter *filter, const struct uuid *id, json_t *out,
                struct error *err)
{
    int64_t second = uuid_time_ms(id) / SECOND_MS;
    return search_seconds(&(struct search){db, filter, id, uuid_to_bytes(id), .limit = 1, .found = out},
                          second, second, err);
}

/* Sorts before every request of that second, and after every one of the second before. */
static struct uuid start_of(int64_t second)
{
    struct uuid_bytes id = {0};
    for (size_t i = 0; i < 6; i++)
        id.bytes[i] = (unsigned char)(second * SECOND_MS >> 8 * (5 - i));
    return uuid_from_bytes(&id);
}

bool packs_select(struct db *db, const struct receipt_filter *filter, const struct uuid *after, size_t limit,
                  json_t *out, struct uuid *reached, struct error *err)
{
    bool goes_back = filter->newest_first;
    struct search search = {db, filter, after, .side = goes_back ? -1 : 1, .limit = limit, .found = out};
    int64_t oldest = filter->since_ms / SECOND_MS, newest = filter->until_ms / SECOND_MS;
    if (after)
        search.id = uuid_to_bytes(after);
    if (after && goes_back)
        newest = MIN(newest, uuid_time_ms(after) / SECOND_MS);
    else if (after)
        oldest = MAX(oldest, uuid_time_ms(after) / SECOND_MS);
    for (size_t strides = 0; oldest <= newest && json_array_size(out) < limit; strides++) {
        /* The first stride may be only the cursor's own second. */
        if (filter->state != RECEIPT_AWAITED && search.work >= WORK_A_SEARCH && strides > 1) {
            *reached = start_of(goes_back ? newest + 1 : oldest);
            break;
        }
        int64_t first = oldest, last = newest;
        if (!survey(&search, &first, &last, err) || !search_seconds(&search, first, last, err))
            return false;
        if (goes_back)
            newest = first - 1;
        else
            oldest = last + 1;
    }
    return true;
}
