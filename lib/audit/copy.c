/* The copy in a store: <path>/v1/<chain>/<first entry>.jsonl. A file is never replaced, and its name follows
 * from its first entry, so replicas and retries that copy at once make no entry appear twice. */
#include "lib/audit/private.h"

#include <inttypes.h>

enum { MAX_ENTRIES_A_FILE = 2000 };

#define SUFFIX ".jsonl"

struct copy_config {
    const char *sink, *path;
    int64_t copy_every_ms;
};

static const struct option_spec audit_options[] = {
    {OPTION(struct copy_config, sink, OPTION_STRING),
     .help =
         "The sink whose store gets the copy, by default the quarantine's or the first that keeps files."},
    {OPTION(struct copy_config, path, OPTION_STRING), .fallback = "audit",
     .help =
         "The folder within that sink. Gateways that share a store and are no fleet each need their own."},
    {OPTION_AS("copy_every", struct copy_config, copy_every_ms, OPTION_DURATION), .fallback = "10s",
     .min = 10, .help = "How often new entries are copied."},
    {0},
};
DESCRIBE_OPTIONS(audit_options, "settings.audit");

bool audit_configure(struct audit *audit, json_t *setting, const struct option_scope *scope,
                     store_finder *find, void *context, struct error *err)
{
    struct copy_config config = {0};
    if (!options_read(scope, setting, audit_options, &config, err))
        return false;
    audit->copy_every_ms = config.copy_every_ms;
    audit->copy_folder = arena_printf(&audit->arena, "%.*s/v%d",
                                      SLICE_ARG(slice_strip_end(slice_of(config.path), "/")), AUDIT_FORMAT);
    if (!store_key_is_valid(audit->copy_folder))
        return option_fail(scope, "path", err, "must be a folder inside the sink, such as \"logs/audit\"");
    audit->store = find(context, config.sink);
    return audit->store || !config.sink ||
           option_fail(scope, "sink", err, "\"%s\" is not a sink that keeps files", config.sink);
}

struct batch {
    struct uuid chain;
    int64_t first, last;
    char *key;
    struct buf lines;
};

static void batch_release(struct batch *batch)
{
    free(batch->key);
    buf_release(&batch->lines);
}

/* Leaves the key NULL if all is copied. */
static bool read_batch(struct audit *audit, struct batch *batch, struct error *err)
{
    LOCKED(&audit->db_mutex);
    if (!audit_connect(audit, &audit->db, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows chains =
        db_query(audit->db, "SELECT id, copied FROM audit_chains WHERE copied < seq", NULL);
    while (!batch->key && db_next(&chains)) {
        SCOPED(db_rows_release)
        struct db_rows rows = db_query(
            audit->db, "SELECT seq, line FROM audit_entries WHERE chain = ? AND seq > ? ORDER BY seq LIMIT ?",
            DB_ARGS(DB_TEXT(db_text(&chains, 0)), DB_INT(db_int(&chains, 1)), DB_INT(MAX_ENTRIES_A_FILE)));
        while (uuid_parse(db_blob(&chains, 0), &batch->chain) && db_next(&rows)) {
            batch->last = db_int(&rows, 0);
            if (!batch->key) {
                batch->first = batch->last;
                /* With its digest, or a database that was wound back would find its names taken. */
                batch->key =
                    must_printf("%s/%s/%012" PRId64 "-%.8s" SUFFIX, audit->copy_folder, batch->chain.text,
                                batch->first, digest_to_hex(sha256(db_blob(&rows, 1))).text);
            }
            buf_add(&batch->lines, db_blob(&rows, 1));
            buf_add_char(&batch->lines, '\n');
        }
        if (!db_rows_check(&rows, err))
            return false;
    }
    return db_rows_check(&chains, err) && buf_check(&batch->lines, err);
}

/* An earlier try may have had fewer entries, and another replica more. */
static bool adopt_stored(struct audit *audit, struct batch *batch, struct error *err)
{
    SCOPED(buf_release) struct buf stored = {0};
    if (!store_read(audit->store, batch->key, (struct byte_range){0}, &stored, err))
        return false;
    batch->last = batch->first;
    for (struct slice rest = buf_slice(&stored), line; slice_split(&rest, '\n', &line) && rest.len;)
        batch->last++;
    return true;
}

static bool copy_batch(struct audit *audit, struct batch *batch, struct error *err)
{
    struct put put = {batch->key, {.bytes = buf_slice(&batch->lines)}};
    if (!store_put(audit->store, &put)) {
        *err = put.error;
        return false;
    }
    if (put.result == PUT_EXISTED && !adopt_stored(audit, batch, err))
        return false;
    LOCKED(&audit->db_mutex);
    return audit_connect(audit, &audit->db, err) &&
           db_run(audit->db, "UPDATE audit_chains SET copied = ?1 WHERE id = ?2 AND copied < ?1",
                  DB_ARGS(DB_INT(batch->last), DB_TEXT(batch->chain.text)), err);
}

bool copy_new_entries(struct audit *audit, struct error *err)
{
    for (;;) {
        SCOPED(batch_release) struct batch batch = {0};
        if (!read_batch(audit, &batch, err) || (batch.key && !copy_batch(audit, &batch, err)))
            return false;
        if (!batch.key)
            return true;
    }
}

struct walk {
    struct store *store;
    copy_visitor *visit;
    void *context;
};

static bool walk_file(void *context, const struct store_entry *file, struct error *err)
{
    const struct walk *walk = context;
    SCOPED(buf_release) struct buf text = {0};
    if (!slice_ends_with(slice_of(file->key), SLICE(SUFFIX)))
        return true;
    bool ok = store_read(walk->store, file->key, (struct byte_range){0}, &text, err);
    for (struct slice rest = buf_slice(&text), line; ok && slice_split(&rest, '\n', &line);)
        ok = walk->visit(walk->context, file->key, line, err);
    return ok;
}

bool copy_walk(struct audit *audit, copy_visitor *visit, void *context, struct error *err)
{
    return !audit->store || store_walk_keys(audit->store, audit->copy_folder, walk_file,
                                            &(struct walk){audit->store, visit, context}, err);
}
