/* Entries, and their chains in the database. */
#include "lib/audit/private.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"

/* A line ends with its hash, which is of all the bytes before this. */
#define HASH_MEMBER ",\"hash\":\""

static bool bring_in(struct db *from, struct db *to, struct error *err)
{
    if (!db_copy_table(from, to, "audit_entries", NULL, err))
        return false;
    const char *close = "INSERT INTO audit_chains VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (id) DO UPDATE"
                        " SET seq = ?2, hash = ?3, is_open = 0 WHERE audit_chains.seq < ?2";
    SCOPED(db_rows_release)
    struct db_rows chains = db_query(from, "SELECT id, seq, hash, copied FROM audit_chains", NULL);
    while (db_next(&chains))
        if (!db_queue(to, close,
                      DB_ARGS(DB_TEXT(db_text(&chains, 0)), DB_INT(db_int(&chains, 1)),
                              DB_TEXT(db_text(&chains, 2)), DB_INT(db_int(&chains, 3))),
                      err))
            return false;
    return db_rows_check(&chains, err) && db_copy_table(from, to, "audit_files", NULL, err);
}

const struct db_file audit_db = {
    .name = "audit",
    .migrations =
        (const char *const[]){
            "CREATE TABLE audit_entries (chain TEXT NOT NULL, seq INTEGER NOT NULL, time_ms INTEGER NOT NULL,"
            " id TEXT NOT NULL, actor TEXT NOT NULL, sudo_user TEXT NOT NULL, action TEXT NOT NULL,"
            " object TEXT NOT NULL, line TEXT NOT NULL, PRIMARY KEY (chain, seq));"
            "CREATE INDEX audit_entries_by_id ON audit_entries (id);"
            "CREATE TABLE audit_chains (id TEXT PRIMARY KEY, seq INTEGER NOT NULL, hash TEXT NOT NULL,"
            " copied INTEGER NOT NULL, is_open INTEGER NOT NULL);"
            "CREATE TABLE audit_files (name TEXT PRIMARY KEY, action TEXT NOT NULL, sha256 TEXT NOT NULL)",
            NULL},
    .advice = "move it aside, and run `landfall audit recover` to take the entries back from the store",
    .is_shared = true,
    .bring_in = bring_in,
};

bool entry_read(struct slice line, struct entry *out)
{
    *out =
        (struct entry){line, json_loadb(line.ptr, line.len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL)};
    out->chain = document_string(out->json, "chain");
    out->previous = document_string(out->json, "previous");
    out->hash = document_string(out->json, "hash");
    out->seq = json_integer_value(json_object_get(out->json, "seq"));
    SCOPED(heap_release) char *end = must_printf(HASH_MEMBER "%s\"}", out->hash);
    struct uuid chain;
    return slice_ends_with(line, slice_of(end)) && out->seq > 0 && out->seq < INT64_MAX &&
           uuid_parse(slice_of(out->chain), &chain) &&
           time_parse(slice_of(document_string(out->json, "time")), &out->time_ms) &&
           strcmp(digest_to_hex(sha256((struct slice){line.ptr, line.len - strlen(end)})).text, out->hash) ==
               0;
}

void entry_release(struct entry *entry)
{
    json_decref(entry->json);
    entry->json = NULL;
}

static const char *const text_columns[] = {"id", "actor", "sudo_user", "action", "object"};
enum { FIRST_TEXT_COLUMN = 3 };

bool entry_insert(struct db *db, const struct entry *entry, struct error *err)
{
    SCOPED(heap_release) char *line = must_printf("%.*s", SLICE_ARG(entry->line));
    struct db_value row[FIRST_TEXT_COLUMN + COUNT_OF(text_columns) + 2] = {
        DB_TEXT(entry->chain), DB_INT(entry->seq), DB_INT(entry->time_ms)};
    struct db_value *next = row + FIRST_TEXT_COLUMN;
    for (size_t i = 0; i < COUNT_OF(text_columns); i++)
        *next++ = DB_TEXT(document_string(entry->json, text_columns[i]));
    *next = DB_TEXT(line);
    return db_queue(db, "INSERT INTO audit_entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row, err);
}

bool entry_matches_row(const struct entry *entry, const struct db_rows *row)
{
    bool matches = slice_equal(db_blob(row, 0), slice_of(entry->chain)) && db_int(row, 1) == entry->seq &&
                   db_int(row, 2) == entry->time_ms;
    for (int i = 0; i < (int)COUNT_OF(text_columns); i++)
        matches &= slice_equal(db_blob(row, FIRST_TEXT_COLUMN + i),
                               slice_of(document_string(entry->json, text_columns[i])));
    return matches;
}

static bool find_open_chain(struct db *db, struct chain *chain, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT id, seq, hash, is_open FROM audit_chains ORDER BY id DESC", NULL);
    /* A new chain sorts last, whatever the clock says. */
    int64_t time_ms = clock_now_ms();
    while (db_next(&rows)) {
        if (!uuid_parse(db_blob(&rows, 0), &chain->id))
            continue;
        if (uuid_time_ms(&chain->id) >= time_ms)
            time_ms = uuid_time_ms(&chain->id) + 1;
        if (db_int(&rows, 3)) {
            chain->seq = db_int(&rows, 1);
            snprintf(chain->hash.text, sizeof chain->hash.text, "%s", db_text(&rows, 2));
            return true;
        }
    }
    chain->id = uuid_new(time_ms);
    return db_rows_check(&rows, err);
}

static bool append(struct db *db, struct chain *chain, json_t *draft, struct error *err)
{
    json_auto_t *json = json_pack("{ss sI}", "chain", chain->id.text, "seq", (json_int_t)++chain->seq);
    json_object_update(json, draft);
    json_object_set_new(json, "previous", json_string(chain->hash.text));
    SCOPED(buf_release) struct buf line = {0};
    document_write(&line, json);
    if (!buf_check(&line, err))
        return false;
    line.len -= strlen("}");
    chain->hash = digest_to_hex(sha256(buf_slice(&line)));
    buf_printf(&line, HASH_MEMBER "%s\"}", chain->hash.text);
    SCOPED(entry_release) struct entry entry = {0};
    return (entry_read(buf_slice(&line), &entry) || fail(err, ERROR_UNAVAILABLE, "an entry is malformed")) &&
           entry_insert(db, &entry, err);
}

static bool append_once(struct db *db, struct chain *chain, json_t *draft, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, "SELECT 1 FROM audit_entries WHERE id = ?",
                                   DB_ARGS(DB_TEXT(document_string(draft, "id"))));
    return db_next(&rows) || (db_rows_check(&rows, err) && append(db, chain, draft, err));
}

/* `before` and `now` describe the file, and either may be NULL. */
static bool append_change(struct db *db, struct chain *chain, const json_t *list, const char *name,
                          const json_t *before, json_t *now, struct error *err)
{
    const char *action = document_string(now ?: before, "action"), *sha = document_string(now, "sha256");
    if (strcmp(sha, document_string(before, "sha256")) == 0)
        return true;
    json_t *details = json_pack("{ss}", "change", !before ? "added" : now ? "edited" : "removed");
    json_object_update(details, now);
    json_object_del(details, "action");
    json_auto_t *draft =
        json_pack("{ss ss ss ss ss sn ss ss ss so}", "id", uuid_new(clock_now_ms()).text, "time",
                  document_string(list, "time"), "host", document_string(list, "host"), "actor", "gateway",
                  "actor_type", "gateway", "address", "action", action, "object", name, "outcome", "noticed",
                  "details", details);
    return append(db, chain, draft, err) &&
           db_queue(db, "DELETE FROM audit_files WHERE name = ?", DB_ARGS(DB_TEXT(name)), err) &&
           (!now || db_queue(db, "INSERT INTO audit_files VALUES (?, ?, ?)",
                             DB_ARGS(DB_TEXT(name), DB_TEXT(action), DB_TEXT(sha)), err));
}

/* The digests are shared, so an edit that every replica notices is entered once. */
static bool append_changes(struct db *db, struct chain *chain, const json_t *list, struct error *err)
{
    json_auto_t *known = json_object();
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT * FROM audit_files", NULL);
    while (db_next(&rows))
        json_object_set_new(known, db_text(&rows, 0),
                            json_pack("{ss ss}", "action", db_text(&rows, 1), "sha256", db_text(&rows, 2)));
    if (!db_rows_check(&rows, err))
        return false;
    json_t *files = json_object_get(list, "files"), *file;
    const char *name;
    json_object_foreach (files, name, file)
        if (!append_change(db, chain, list, name, json_object_get(known, name),
                           json_is_object(file) ? file : NULL, err))
            return false;
    json_object_foreach (known, name, file)
        if (json_is_true(json_object_get(list, "all")) && !json_object_get(files, name) &&
            !append_change(db, chain, list, name, file, NULL, err))
            return false;
    return true;
}

static bool append_all(struct db *db, const json_t *drafts, struct error *err)
{
    struct chain chain = {0};
    if (!find_open_chain(db, &chain, err))
        return false;
    int64_t before = chain.seq;
    for (size_t i = 0; i < json_array_size(drafts); i++) {
        json_t *draft = json_array_get(drafts, i);
        if (!(json_object_get(draft, "files") ? append_changes(db, &chain, draft, err)
                                              : append_once(db, &chain, draft, err)))
            return false;
    }
    return chain.seq == before ||
           db_queue(db,
                    "INSERT INTO audit_chains VALUES (?1, ?2, ?3, 0, 1)"
                    " ON CONFLICT (id) DO UPDATE SET seq = ?2, hash = ?3",
                    DB_ARGS(DB_TEXT(chain.id.text), DB_INT(chain.seq), DB_TEXT(chain.hash.text)), err);
}

bool chain_append(struct db *db, const json_t *drafts, struct error *err)
{
    return db_begin(db, err) && db_end(db, append_all(db, drafts, err), err);
}
