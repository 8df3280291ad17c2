/* Holding the trail against itself and against its copy. Each query is short, so that writers go on. */
#include "lib/audit/private.h"

#include <inttypes.h>

#include "lib/config/document.h"

enum { PAGE = 1000, MAX_PROBLEMS = 100 };

struct check {
    struct db *db;
    const char *expected; /* NULL once it has been met */
    json_t *problems;
    json_t *chains; /* {id: {"seq", "hash", "copied"}}, as at the start, with what is then found of each */
    int64_t entries, copied;
    struct chain last; /* the entry in hand */
};

PRINTF_LIKE(2, 3) static void complain(struct check *check, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *text = must_vprintf(format, args);
    va_end(args);
    if (json_array_size(check->problems) < MAX_PROBLEMS)
        json_array_append_new(check->problems, document_text(text));
}

static void complain_of(struct check *check, const char *chain, int64_t first, int64_t last, const char *what)
{
    if (first == last)
        complain(check, "chain %s, entry %" PRId64 ": %s", chain, first, what);
    else
        complain(check, "chain %s, entries %" PRId64 " to %" PRId64 ": %s", chain, first, last, what);
}

static int64_t fact(const json_t *chain, const char *name)
{
    return json_integer_value(json_object_get(chain, name));
}

static void set_fact(json_t *chain, const char *name, int64_t value)
{
    json_object_set_new(chain, name, json_integer(value));
}

static json_t *facts_of(struct check *check, const char *chain)
{
    if (!json_object_get(check->chains, chain))
        json_object_set_new_nocheck(check->chains, chain, json_object());
    return json_object_get(check->chains, chain);
}

static bool read_chains(struct check *check, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(check->db, "SELECT id, seq, hash, copied FROM audit_chains", NULL);
    while (db_next(&rows))
        json_object_update_new(facts_of(check, db_text(&rows, 0) ?: ""),
                               json_pack("{sI so sI}", "seq", (json_int_t)db_int(&rows, 1), "hash",
                                         document_text(db_text(&rows, 2)), "copied",
                                         (json_int_t)db_int(&rows, 3)));
    return db_rows_check(&rows, err);
}

static void check_row(struct check *check, const struct db_rows *row)
{
    struct chain *last = &check->last;
    const char *id = db_text(row, 0);
    int64_t seq = db_int(row, 1);
    json_t *chain = facts_of(check, id);
    if (strcmp(id, last->id.text) != 0)
        *last = (struct chain){0};
    SCOPED(entry_release) struct entry entry = {0};
    bool is_sound = entry_read(db_blob(row, 8), &entry) && entry_matches_row(&entry, row);
    bool follows_sound = !last->seq || last->hash.text[0];
    if (seq > last->seq + 1)
        complain_of(check, id, last->seq + 1, seq - 1, "removed");
    else if (is_sound && follows_sound && strcmp(entry.previous, last->hash.text) != 0)
        complain_of(check, id, seq - 1, seq - 1, "edited, as the next entry has another hash for it");
    if (!is_sound || (seq == fact(chain, "seq") && strcmp(entry.hash, document_string(chain, "hash")) != 0))
        complain_of(check, id, seq, seq, "edited");
    if (is_sound && check->expected && strcasecmp(check->expected, entry.hash) == 0)
        check->expected = NULL;
    snprintf(last->id.text, sizeof last->id.text, "%s", id);
    snprintf(last->hash.text, sizeof last->hash.text, "%s", is_sound ? entry.hash : "");
    set_fact(chain, "found", last->seq = seq);
    check->entries++;
}

static bool check_entries(struct check *check, struct error *err)
{
    SCOPED(heap_release) char *past = must_strdup("");
    for (int count = PAGE; count == PAGE;) {
        SCOPED(db_rows_release)
        struct db_rows rows = db_query(check->db,
                                       "SELECT " ENTRY_COLUMNS ", line FROM audit_entries"
                                       " WHERE (chain, seq) > (?, ?) ORDER BY chain, seq LIMIT ?",
                                       DB_ARGS(DB_TEXT(past), DB_INT(check->last.seq), DB_INT(PAGE)));
        for (count = 0; db_next(&rows); count++) {
            check_row(check, &rows);
            free(past);
            past = must_strdup(db_text(&rows, 0));
        }
        if (!db_rows_check(&rows, err))
            return false;
    }
    return true;
}

enum standing { ENTRY_SAME, ENTRY_DIFFERS, ENTRY_ABSENT };

static bool look_up(struct db *db, const struct entry *entry, enum standing *out, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, "SELECT line FROM audit_entries WHERE chain = ? AND seq = ?",
                                   DB_ARGS(DB_TEXT(entry->chain), DB_INT(entry->seq)));
    *out = !db_next(&rows)                               ? ENTRY_ABSENT
           : slice_equal(db_blob(&rows, 0), entry->line) ? ENTRY_SAME
                                                         : ENTRY_DIFFERS;
    return db_rows_check(&rows, err);
}

static bool check_copied_line(void *context, const char *key, struct slice line, struct error *err)
{
    struct check *check = context;
    SCOPED(entry_release) struct entry entry = {0};
    enum standing standing;
    if (!entry_read(line, &entry)) {
        complain(check, "%s in the store has a line that was edited", key);
        return true;
    }
    if (!look_up(check->db, &entry, &standing, err))
        return false;
    json_t *chain = facts_of(check, entry.chain);
    int64_t stored = fact(chain, "stored");
    if (entry.seq > stored + 1)
        complain_of(check, entry.chain, stored + 1, entry.seq - 1, "missing from the store's copy");
    if (entry.seq > stored)
        set_fact(chain, "stored", entry.seq);
    if (standing == ENTRY_DIFFERS)
        complain_of(check, entry.chain, entry.seq, entry.seq, "not the same as in the store's copy");
    if (standing == ENTRY_ABSENT && entry.seq > fact(chain, "seq") && entry.seq > fact(chain, "found"))
        set_fact(chain, "lacks", entry.seq);
    check->copied += standing == ENTRY_SAME && entry.seq > stored && entry.seq <= fact(chain, "found");
    return true;
}

static void check_ends(struct check *check, bool has_copy)
{
    const char *id;
    json_t *chain;
    json_object_foreach (check->chains, id, chain) {
        int64_t found = fact(chain, "found"), end = fact(chain, "lacks") ?: fact(chain, "seq");
        if (found < end)
            complain_of(check, id, found + 1, end,
                        found || fact(chain, "seq")
                            ? "cut off the end"
                            : "only in the store's copy: the trail was deleted or lost, "
                              "or another gateway has the same audit.path");
        if (has_copy && fact(chain, "stored") < fact(chain, "copied"))
            complain_of(check, id, fact(chain, "stored") + 1, fact(chain, "copied"),
                        "missing from the store's copy");
    }
}

json_t *audit_verify(struct audit *audit, const char *expected, struct error *err)
{
    audit_flush(audit, err); /* a trail that cannot be written can still be read */
    SCOPED(db_release) struct db *db = NULL;
    if (!audit_connect(audit, &db, err))
        return NULL;
    json_auto_t *problems = json_array(), *chains = json_object();
    struct check check = {db, expected, problems, chains};
    if (!read_chains(&check, err) || !check_entries(&check, err) ||
        !copy_walk(audit, check_copied_line, &check, err))
        return NULL;
    check_ends(&check, audit->store != NULL);
    if (check.expected)
        complain(&check, "no entry has the hash that was expected: the trail was cut short or written anew");
    return json_pack("{sb sI so ss? sO}", "ok", !json_array_size(problems), "entries",
                     (json_int_t)check.entries, "copied",
                     audit->store ? json_integer(check.copied) : json_null(), "head",
                     check.last.hash.text[0] ? check.last.hash.text : NULL, "problems", problems);
}

struct recovery {
    struct db *db;
    struct buf lines; /* read from the copy, and not yet looked up */
    int64_t *count;
};

/* A chain that the store has more of is closed, since whoever wrote the rest may still be writing. */
static bool take_back(struct recovery *recovery, struct slice line, struct error *err)
{
    SCOPED(entry_release) struct entry entry = {0};
    enum standing standing = ENTRY_SAME;
    if (entry_read(line, &entry) && !look_up(recovery->db, &entry, &standing, err))
        return false;
    *recovery->count += standing == ENTRY_ABSENT;
    return standing != ENTRY_ABSENT ||
           (entry_insert(recovery->db, &entry, err) &&
            db_queue(recovery->db,
                     "INSERT INTO audit_chains VALUES (?1, ?2, ?3, ?2, 0) ON CONFLICT (id) DO UPDATE"
                     " SET seq = ?2, hash = ?3, copied = ?2, is_open = 0 WHERE audit_chains.seq < ?2",
                     DB_ARGS(DB_TEXT(entry.chain), DB_INT(entry.seq), DB_TEXT(entry.hash)), err));
}

static bool take_back_gathered(struct recovery *recovery, struct error *err)
{
    if (!buf_check(&recovery->lines, err) || !db_begin(recovery->db, err))
        return false;
    bool ok = true;
    for (struct slice rest = buf_slice(&recovery->lines), line; ok && slice_split(&rest, '\n', &line);)
        ok = take_back(recovery, line, err);
    recovery->lines.len = 0;
    return db_end(recovery->db, ok, err);
}

/* No transaction stays open while the store is read. */
static bool gather(void *context, const char *key, struct slice line, struct error *err)
{
    enum { BYTES_A_TRANSACTION = 512 << 10 };
    struct recovery *recovery = context;
    (void)key;
    buf_add(&recovery->lines, line);
    buf_add_char(&recovery->lines, '\n');
    return recovery->lines.len < BYTES_A_TRANSACTION || take_back_gathered(recovery, err);
}

bool audit_recover(struct audit *audit, int64_t *count, struct error *err)
{
    SCOPED(db_release) struct db *db = NULL;
    if (!audit_connect(audit, &db, err))
        return false;
    struct recovery recovery = {db, .count = count};
    bool ok = copy_walk(audit, gather, &recovery, err) && take_back_gathered(&recovery, err);
    buf_release(&recovery.lines);
    return ok;
}
