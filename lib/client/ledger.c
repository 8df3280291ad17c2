#include "lib/client/ledger.h"

#include <errno.h>
#include <fcntl.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/file.h"
#include "lib/record/tokens.h"
#include "lib/state/db.h"

/* A gateway keeps a key for a day, unless its operator chose otherwise. */
#define KEY_LIFE_MS (23 * HOUR_MS)
#define KEEP_MS (30 * DAY_MS)

/* A source is one body of data, through all its edits. It has a name for each path and address that it went
 * under, and a path has a source for each of its last few unrelated contents, as with a daily export. */
static const char *const migrations[] = {
    "CREATE TABLE sources (id INTEGER PRIMARY KEY AUTOINCREMENT, table_name TEXT NOT NULL,"
    "  finished INTEGER NOT NULL DEFAULT 0, unnamed INTEGER NOT NULL DEFAULT 0, used_ms INTEGER NOT NULL);"
    "CREATE TABLE names (source INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE, url TEXT NOT NULL,"
    "  path TEXT NOT NULL, inode INTEGER NOT NULL, stamp TEXT NOT NULL, PRIMARY KEY (source, url, path));"
    /* A part is a request. It is a flight for as long as it has its key and body. */
    "CREATE TABLE parts (id INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES sources ON DELETE "
    "CASCADE,"
    "  sent_ms INTEGER NOT NULL, sender TEXT, key TEXT, content_type TEXT, schema_version TEXT,"
    "  prints BLOB NOT NULL, body BLOB);"
    "CREATE INDEX parts_by_source ON parts (source, id);",
    NULL,
};

static const struct db_file sent_db = {"sent", migrations, DB_IRREPLACEABLE,
                                       "move it away; what it had as landed is then sent again"};

/* An earlier source that this file may continue. */
struct candidate {
    int64_t id;
    const char *url, *path;
    bool is_own; /* it went under this path and address */
    bool is_finished, is_untouched, has_unnamed, has_stale_flight, is_continued;
    size_t landed, present; /* its records, and how many of them the file has */
};

struct ledger {
    struct ledger_subject subject;
    enum send_choice choice;
    struct arena arena;
    const char *stamp;
    int lock;
    struct db *db;
    int64_t source;
    struct buf candidates;

    /* The file's records. They are in a temporary database, so that memory does not grow with the file. */
    struct db *tally;
    struct db_rows note, match, take;
};

struct fingerprint fingerprint_of(struct slice record, struct buf *scratch)
{
    scratch->len = 0;
    bool in_string = false, is_escaped = false;
    for (size_t i = 0, end = buf_reserve(scratch, record.len) ? record.len : 0; i < end; i++) {
        char c = record.ptr[i];
        if (in_string || !is_json_space(c))
            scratch->ptr[scratch->len++] = c;
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
    }
    struct fingerprint print;
    memcpy(print.bytes, sha256(buf_slice(scratch)).bytes, sizeof print.bytes);
    return print;
}

/* Each file has a byte of one lock file, so that no lock files pile up. */
static bool lock_subject(struct ledger *ledger, const char *folder, struct error *err)
{
    const char *path = path_join(&ledger->arena, folder, "sent.lock");
    const char *name = arena_printf(&ledger->arena, "%s %s", ledger->subject.table, ledger->subject.path);
    uint32_t place;
    memcpy(&place, sha256(slice_of(name)).bytes, sizeof place);
    struct flock range = {.l_type = F_WRLCK, .l_start = place / 2, .l_len = 1};
    ledger->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ledger->lock >= 0 && fcntl(ledger->lock, F_OFD_SETLK, &range) == 0)
        return true;
    return ledger->lock >= 0 && errno == EAGAIN
               ? fail(err, ERROR_CONFLICT, "another run is sending %s", ledger->subject.path)
               : fail(err, ERROR_UNAVAILABLE, "cannot lock %s: %m", path);
}

static bool open_files(struct ledger *ledger, struct error *err)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && state[0] != '/')
        state = NULL;
    if (!state && (!home || !home[0]))
        return fail(err, ERROR_CONFIG, "there is no home folder");
    const char *folder = state ? path_join(&ledger->arena, state, "landfall")
                               : path_join(&ledger->arena, home, ".local/state/landfall");
    /* A flight holds records, which are nobody else's to read. */
    return folder_make(folder, err) &&
           (chmod(folder, 0700) == 0 || fail(err, ERROR_UNAVAILABLE, "cannot make %s private: %m", folder)) &&
           lock_subject(ledger, folder, err) && (ledger->db = db_connect(folder, &sent_db, err)) &&
           db_run(ledger->db, "PRAGMA secure_delete = ON", NULL, err);
}

static struct candidate *candidates_end(const struct ledger *ledger)
{
    return (struct candidate *)(buf_slice(&ledger->candidates).ptr + ledger->candidates.len);
}

#define EACH_CANDIDATE(each, ledger) \
    for (struct candidate *each = (struct candidate *)(ledger)->candidates.ptr; \
         each && each < candidates_end(ledger); each++)

/* Those of this path, its own first; and those that this may be under a new name: the same file moved, or
 * a mended copy of one that did not land whole. */
static bool find_candidates(struct ledger *ledger, struct error *err)
{
    const struct ledger_subject *subject = &ledger->subject;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        ledger->db,
        "SELECT id, url, path, max(url = ?2 AND path = ?3) AS own, finished, stamp = ?5, unnamed, EXISTS ("
        "  SELECT 1 FROM parts WHERE source = sources.id AND key NOT NULL"
        "  AND (sender != ?6 OR sent_ms NOT BETWEEN ?7 - ?8 AND ?7)) "
        "FROM sources JOIN names ON source = id "
        "WHERE table_name = ?1 AND (path = ?3 OR (url = ?2 AND (inode = ?4 OR NOT finished))) "
        "GROUP BY id ORDER BY own DESC, id DESC",
        DB_ARGS(DB_TEXT(subject->table), DB_TEXT(subject->url), DB_TEXT(subject->path),
                DB_INT(subject->status->st_ino), DB_TEXT(ledger->stamp), DB_TEXT(subject->sender),
                DB_INT(clock_now_ms()), DB_INT(KEY_LIFE_MS)));
    while (db_next(&rows)) {
        struct candidate found = {
            .id = db_int(&rows, 0),
            .url = arena_text(&ledger->arena, db_blob(&rows, 1)),
            .path = arena_text(&ledger->arena, db_blob(&rows, 2)),
            .is_own = db_int(&rows, 3),
            .is_finished = db_int(&rows, 4),
            .is_untouched = db_int(&rows, 5),
            .has_unnamed = db_int(&rows, 6),
            .has_stale_flight = db_int(&rows, 7),
        };
        buf_add(&ledger->candidates, (struct slice){(const char *)&found, sizeof found});
    }
    return db_rows_check(&rows, err) && buf_check(&ledger->candidates, err);
}

static bool open_tally(struct ledger *ledger, struct error *err)
{
    if (!(ledger->tally = db_open_scratch(err)) ||
        !db_run(
            ledger->tally,
            "CREATE TABLE records (print BLOB PRIMARY KEY, present INTEGER, landed INTEGER) WITHOUT ROWID",
            NULL, err) ||
        !db_run(ledger->tally, "BEGIN", NULL, err))
        return false;
    ledger->note = db_query(
        ledger->tally, "INSERT INTO records VALUES (?, 1, 0) ON CONFLICT DO UPDATE SET present = present + 1",
        NULL);
    ledger->match = db_query(
        ledger->tally, "UPDATE records SET landed = landed + 1 WHERE print = ? AND landed < present", NULL);
    ledger->take =
        db_query(ledger->tally, "UPDATE records SET landed = landed - 1 WHERE print = ? AND landed", NULL);
    return true;
}

struct ledger *ledger_open(const struct ledger_subject *subject, enum send_choice choice, struct error *err)
{
    struct ledger *ledger = must_alloc(sizeof *ledger);
    *ledger = (struct ledger){.subject = *subject, .choice = choice, .lock = -1};
    const struct stat *status = subject->status;
    ledger->stamp = arena_printf(&ledger->arena, "%jd %jd.%ld", (intmax_t)status->st_size,
                                 (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    if (open_files(ledger, err) && find_candidates(ledger, err) &&
        (!ledger_has_history(ledger) || open_tally(ledger, err)))
        return ledger;
    if (err->kind != ERROR_CONFLICT)
        error_prefix(err, "cannot keep track of what has landed (XDG_STATE_HOME says where; "
                          "--again sends everything regardless)");
    ledger_release(&ledger);
    return NULL;
}

void ledger_release(struct ledger **ledger)
{
    if (!*ledger)
        return;
    db_rows_release(&(*ledger)->note);
    db_rows_release(&(*ledger)->match);
    db_rows_release(&(*ledger)->take);
    db_release(&(*ledger)->tally);
    db_release(&(*ledger)->db);
    fd_release(&(*ledger)->lock);
    buf_release(&(*ledger)->candidates);
    arena_release(&(*ledger)->arena);
    free(*ledger);
    *ledger = NULL;
}

bool ledger_has_history(const struct ledger *ledger)
{
    return ledger->candidates.len && ledger->choice != SEND_AGAIN;
}

/* Runs one of the tally's statements for each fingerprint, and adds up the rows that it changed. */
static bool tally_each(struct db_rows *statement, struct slice prints, size_t *changed, struct error *err)
{
    for (size_t size = sizeof(struct fingerprint); prints.len >= size; prints = slice_after(prints, size)) {
        db_rebind(statement, DB_ARGS(DB_BLOB(((struct slice){prints.ptr, size}))));
        db_next(statement);
        if (!db_rows_check(statement, err))
            return false;
        *changed += (size_t)db_changes(statement->db);
    }
    return true;
}

bool ledger_note_present(struct ledger *ledger, struct slice prints, struct error *err)
{
    return tally_each(&ledger->note, prints, &(size_t){0}, err);
}

/* Marks the source's records in the tally. It reads a part at a time, so as to hold up no other run. */
static bool match_source(struct ledger *ledger, struct candidate *source, bool needs_all, struct error *err)
{
    for (int64_t part = 0; !needs_all || source->present == source->landed;) {
        SCOPED(db_rows_release)
        struct db_rows rows = db_query(
            ledger->db, "SELECT id, prints FROM parts WHERE source = ? AND id > ? ORDER BY id LIMIT 1",
            DB_ARGS(DB_INT(source->id), DB_INT(part)));
        if (!db_next(&rows))
            return db_rows_check(&rows, err);
        part = db_int(&rows, 0);
        source->landed += db_blob(&rows, 1).len / sizeof(struct fingerprint);
        if (!tally_each(&ledger->match, db_blob(&rows, 1), &source->present, err))
            return false;
    }
    return true;
}

#define PART_UNNAMED "the gateway took part of an earlier request, and did not say which part"

static bool fail_in_doubt(const char *doubt, struct error *err)
{
    return fail(err, ERROR_CONFLICT,
                "stopped, as send cannot tell what has landed: %s. Add --resume to send all that is not "
                "known to have landed, or --again to send everything",
                doubt);
}

/* Decides whether the file continues the candidate. Returns why that, or what has landed, is in doubt. */
static const char *weigh(struct ledger *ledger, struct candidate *earlier, bool is_renamed)
{
    struct arena *arena = &ledger->arena;
    bool has_all = earlier->present == earlier->landed;
    if (!earlier->is_own) {
        earlier->is_continued = earlier->present && (has_all || !is_renamed);
        if (!earlier->is_continued)
            return NULL;
        return arena_printf(arena, "%zu of its records were sent before, %s %.200s", earlier->present,
                            is_renamed ? "from" : "to", is_renamed ? earlier->path : earlier->url);
    }
    /* With nothing in common with a file that landed whole, this is new data under an old name. */
    earlier->is_continued = earlier->present || !earlier->is_finished || earlier->is_untouched;
    if (!earlier->is_continued)
        return NULL;
    if (!has_all)
        return arena_printf(arena,
                            "%zu of the %zu records that were sent from it before have changed or gone",
                            earlier->landed - earlier->present, earlier->landed);
    if (earlier->has_unnamed)
        return PART_UNNAMED;
    if (earlier->has_stale_flight)
        return "an earlier request got no reply, and the gateway may no longer know it, as it went too long "
               "ago or from another client";
    return NULL;
}

static bool choose_sources(struct ledger *ledger, struct error *err)
{
    bool continues_own = false;
    EACH_CANDIDATE (each, ledger) {
        if (continues_own && !each->is_own)
            break;
        bool is_renamed = strcmp(each->path, ledger->subject.path) != 0;
        if (!db_run(ledger->tally, "SAVEPOINT trial", NULL, err) ||
            !match_source(ledger, each, is_renamed, err) ||
            !db_run(ledger->tally, "ROLLBACK TO trial", NULL, err))
            return false;
        const char *doubt = weigh(ledger, each, is_renamed);
        if (doubt && ledger->choice == SEND_IF_SURE)
            return fail_in_doubt(doubt, err);
        continues_own |= each->is_own && each->is_continued && each->present;
    }
    return true;
}

/* Forgets the files that have been gone for a while. */
static bool forget_gone(struct ledger *ledger, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        ledger->db,
        "SELECT DISTINCT path FROM names JOIN sources ON id = source WHERE used_ms < ? ORDER BY path",
        DB_ARGS(DB_INT(clock_now_ms() - KEEP_MS)));
    while (db_next(&rows))
        if (access(db_text(&rows, 0), F_OK) != 0 && errno == ENOENT &&
            !db_run(
                ledger->db,
                "DELETE FROM names WHERE path = ? AND source IN (SELECT id FROM sources WHERE used_ms < ?)",
                DB_ARGS(DB_TEXT(db_text(&rows, 0)), DB_INT(clock_now_ms() - KEEP_MS)), err))
            return false;
    return db_rows_check(&rows, err) &&
           db_run(ledger->db, "DELETE FROM sources WHERE id NOT IN (SELECT source FROM names)", NULL, err);
}

static int64_t last_row(struct ledger *ledger)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, "SELECT last_insert_rowid()", NULL);
    return db_next(&rows) ? db_int(&rows, 0) : 0;
}

static bool add_source(struct ledger *ledger, struct error *err)
{
    enum { MAX_EARLIER_CONTENTS = 3 };
    const struct ledger_subject *subject = &ledger->subject;
    if (!db_run(ledger->db, "INSERT INTO sources (table_name, used_ms) VALUES (?, ?)",
                DB_ARGS(DB_TEXT(subject->table), DB_INT(clock_now_ms())), err))
        return false;
    ledger->source = last_row(ledger);
    if (!db_run(ledger->db, "INSERT INTO names VALUES (?, ?, ?, ?, ?)",
                DB_ARGS(DB_INT(ledger->source), DB_TEXT(subject->url), DB_TEXT(subject->path),
                        DB_INT(subject->status->st_ino), DB_TEXT(ledger->stamp)),
                err))
        return false;
    size_t kept = 0;
    EACH_CANDIDATE (each, ledger) {
        const struct db_value *ids = DB_ARGS(DB_INT(ledger->source), DB_INT(each->id));
        if (each->is_continued &&
            (!db_run(ledger->db, "UPDATE parts SET source = ? WHERE source = ?", ids, err) ||
             !db_run(ledger->db, "UPDATE OR IGNORE names SET source = ? WHERE source = ?", ids, err) ||
             !db_run(ledger->db, "DELETE FROM sources WHERE id = ?", DB_ARGS(DB_INT(each->id)), err)))
            return false;
        if (!each->is_continued && each->is_own &&
            (ledger->choice == SEND_AGAIN || ++kept > MAX_EARLIER_CONTENTS) &&
            !db_run(ledger->db, "DELETE FROM names WHERE source = ? AND url = ? AND path = ?",
                    DB_ARGS(DB_INT(each->id), DB_TEXT(subject->url), DB_TEXT(subject->path)), err))
            return false;
    }
    return forget_gone(ledger, err);
}

bool ledger_begin(struct ledger *ledger, struct error *err)
{
    return (!ledger_has_history(ledger) || choose_sources(ledger, err)) && db_begin(ledger->db, err) &&
           db_end(ledger->db, add_source(ledger, err), err);
}

bool ledger_add_flight(struct ledger *ledger, struct flight *flight, struct error *err)
{
    const struct send_request *request = &flight->request;
    bool ok =
        db_run(ledger->db, "INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
               DB_ARGS(DB_INT(ledger->source), DB_INT(clock_now_ms()), DB_TEXT(ledger->subject.sender),
                       DB_TEXT(request->idempotency_key), DB_TEXT(request->content_type),
                       DB_TEXT(flight->schema_version),
                       DB_BLOB(fingerprints_slice(flight->prints, flight->count)), DB_BLOB(request->packed)),
               err);
    flight->id = last_row(ledger);
    return ok;
}

static struct slice copy_column(const struct db_rows *rows, int column, struct arena *arena)
{
    struct slice bytes = db_blob(rows, column);
    return (struct slice){arena_text(arena, bytes), bytes.len};
}

bool ledger_next_flight(struct ledger *ledger, struct arena *arena, struct flight *out, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(ledger->db,
                                   "SELECT id, key, content_type, schema_version, prints, body FROM parts "
                                   "WHERE source = ? AND key NOT NULL ORDER BY id LIMIT 1",
                                   DB_ARGS(DB_INT(ledger->source)));
    if (db_next(&rows)) {
        struct slice prints = copy_column(&rows, 4, arena);
        out->id = db_int(&rows, 0);
        out->request.idempotency_key = copy_column(&rows, 1, arena).ptr;
        out->request.content_type = copy_column(&rows, 2, arena).ptr;
        out->request.packed = copy_column(&rows, 5, arena);
        out->schema_version = db_text(&rows, 3) ? copy_column(&rows, 3, arena).ptr : NULL;
        out->prints = (const struct fingerprint *)prints.ptr;
        out->count = prints.len / sizeof *out->prints;
    }
    return db_rows_check(&rows, err);
}

bool ledger_settle(struct ledger *ledger, const struct flight *flight, struct slice landed, size_t unnamed,
                   struct error *err)
{
    struct db *db = ledger->db;
    if (!db_begin(db, err))
        return false;
    bool ok = landed.len ? db_run(db, "UPDATE parts SET prints = ?, key = NULL, body = NULL WHERE id = ?",
                                  DB_ARGS(DB_BLOB(landed), DB_INT(flight->id)), err)
                         : db_run(db, "DELETE FROM parts WHERE id = ?", DB_ARGS(DB_INT(flight->id)), err);
    ok = ok && (!unnamed || db_run(db, "UPDATE sources SET unnamed = unnamed + ? WHERE id = ?",
                                   DB_ARGS(DB_INT(unnamed), DB_INT(ledger->source)), err));
    return db_end(db, ok, err);
}

bool ledger_recall(struct ledger *ledger, size_t *count, struct error *err)
{
    struct candidate source = {.id = ledger->source};
    if (ledger->tally && !match_source(ledger, &source, false, err))
        return false;
    *count = source.landed;
    /* The reply to a flight that was just finished may have raised this doubt. */
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(ledger->db, "SELECT 1 FROM sources WHERE id = ? AND unnamed", DB_ARGS(DB_INT(source.id)));
    return db_next(&rows) && ledger->choice == SEND_IF_SURE ? fail_in_doubt(PART_UNNAMED, err)
                                                            : db_rows_check(&rows, err);
}

bool ledger_take(struct ledger *ledger, const struct fingerprint *print, bool *has_landed, struct error *err)
{
    size_t taken = 0;
    bool ok = !ledger->tally || tally_each(&ledger->take, fingerprints_slice(print, 1), &taken, err);
    *has_landed = taken;
    return ok;
}

bool ledger_finish(struct ledger *ledger, struct error *err)
{
    return db_run(ledger->db, "UPDATE sources SET finished = 1 WHERE id = ?", DB_ARGS(DB_INT(ledger->source)),
                  err);
}
