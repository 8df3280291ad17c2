#include "lib/gateway/roster.h"

#include <limits.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/metrics.h"
#include "lib/base/trouble.h"
#include "lib/buffer/buffer.h"
#include "lib/config/document.h"
#include "lib/gateway/watch.h"
#include "lib/record/transform.h"

enum { BEATS_A_LEASE = 5, DIGEST_DIGITS = 12 };

static const char *const migrations[] = {
    "CREATE TABLE replicas (id TEXT PRIMARY KEY, name TEXT NOT NULL, version TEXT NOT NULL,"
    " seen_ms INTEGER NOT NULL, up_until_ms INTEGER NOT NULL, is_stopped INTEGER NOT NULL,"
    " backlog_bytes INTEGER NOT NULL, settings TEXT NOT NULL, schemas TEXT NOT NULL, policies TEXT NOT NULL);"
    "CREATE TABLE digest_key (secret TEXT NOT NULL);"
    "INSERT INTO digest_key VALUES (gen_random_uuid())",
    NULL,
};

const struct db_file roster_db = {"roster", migrations, .is_shared = true, .locks_rows = true};

// clang-format off
static struct metric connected_metric = {"landfall_fleet_connected",
    "1 while this replica reaches the fleet's database.", METRIC_GAUGE};
static struct metric replicas_metric = {"landfall_fleet_replicas",
    "Replicas that are up.", METRIC_GAUGE};
static struct metric digests_metric = {"landfall_fleet_digests",
    "Different sets of settings, schemas and policies among the replicas that are up.", METRIC_GAUGE};
static struct metric stranded_metric = {"landfall_fleet_stranded_bytes",
    "Backlog that replicas which are not up last reported.", METRIC_GAUGE};
// clang-format on

struct roster {
    struct gateway *gateway;
    struct ticker *ticker;
    struct db *db;
    char host[HOST_NAME_MAX + 1];
    char *digest_key;
    struct catalog *catalog; /* which the digests describe */
    struct digest settings, schemas, policies;
    uint64_t backlog_bytes;
};

static struct digest digest_schemas(const struct catalog *catalog)
{
    EVP_MD_CTX *sum = sha256_begin();
    for (const struct table *table = catalog->tables; table < catalog->tables + catalog->table_count; table++)
        for (size_t i = 0; i < table->version_count; i++) {
            SCOPED(buf_release) struct buf text = {0};
            buf_printf(&text, "\n%s@%s %d ", table->name, table->versions[i].name, table->stopped != NULL);
            if (table->versions[i].schema)
                schema_bundle(table->versions[i].schema, &text);
            sha256_add(sum, buf_slice(&text));
        }
    return sha256_end(sum);
}

/* With the hash keys, which may come from the environment: replicas that differ land hashes that do not
 * match. */
static struct digest digest_settings(const struct gateway *gateway, const struct catalog *catalog)
{
    struct digest written = watch_settings_digest(gateway->watch);
    EVP_MD_CTX *sum = sha256_begin();
    sha256_add(sum, digest_slice(&written));
    for (const struct table *table = catalog->tables; table < catalog->tables + catalog->table_count; table++)
        for (size_t i = 0; table->transform && i < table->transform->rule_count; i++)
            if (table->transform->rules[i].action == TRANSFORM_HASH)
                sha256_add(sum, slice_of(table->transform->rules[i].key->fingerprint));
    return sha256_end(sum);
}

/* What is in use, which after a broken edit is not what is on disk. */
static void look_at_self(struct roster *roster)
{
    struct gateway *gateway = roster->gateway;
    SCOPED(catalog_release) struct catalog *before = roster->catalog;
    roster->catalog = gateway_catalog(gateway);
    if (roster->catalog != before) {
        roster->settings = digest_settings(gateway, roster->catalog);
        roster->schemas = digest_schemas(roster->catalog);
        roster->policies = policy_set_digest(roster->catalog->policies);
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < gateway->sink_count; i++) {
        struct log_size size = {0};
        if (gateway->sinks[i]->wrapped &&
            !buffer_measure(gateway->sinks[i], ALL_SEGMENTS, &size, &(struct error){0}))
            return;
        bytes += size.bytes;
    }
    roster->backlog_bytes = bytes;
}

static bool read_digest_key(struct roster *roster, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(roster->db, "SELECT secret FROM digest_key", NULL);
    free(roster->digest_key);
    roster->digest_key = must_strdup(db_next(&rows) ? db_text(&rows, 0) : "");
    return db_rows_check(&rows, err);
}

/* Keyed, so that whoever sees a digest cannot try guesses at a password against it. */
static struct digest_hex show_digest(const struct roster *roster, struct digest digest)
{
    struct digest_hex hex = digest_to_hex(hmac_sha256(slice_of(roster->digest_key), digest_slice(&digest)));
    hex.text[DIGEST_DIGITS] = '\0';
    return hex;
}

static bool write_row(struct roster *roster, bool is_stopped, struct error *err)
{
    struct state *state = roster->gateway->state;
    struct uuid id;
    if (!state_replica_id(state, &id, err) || !read_digest_key(roster, err))
        return false;
    look_at_self(roster);
    struct digest_hex settings = show_digest(roster, roster->settings),
                      schemas = show_digest(roster, roster->schemas),
                      policies = show_digest(roster, roster->policies);
    return db_run(roster->db,
                  "INSERT INTO replicas VALUES (?1, ?2, ?3, " POSTGRES_NOW_MS ", " POSTGRES_NOW_MS
                  " + ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) DO UPDATE SET name = ?2, version = ?3,"
                  " seen_ms = excluded.seen_ms, up_until_ms = excluded.up_until_ms, is_stopped = ?5,"
                  " backlog_bytes = ?6, settings = ?7, schemas = ?8, policies = ?9",
                  DB_ARGS(DB_TEXT(id.text), DB_TEXT(state->fleet->name ?: roster->host),
                          DB_TEXT(LANDFALL_VERSION), DB_INT(is_stopped ? 0 : state->fleet->lease_ms),
                          DB_INT(is_stopped), DB_INT(roster->backlog_bytes), DB_TEXT(settings.text),
                          DB_TEXT(schemas.text), DB_TEXT(policies.text)),
                  err);
}

static bool measure_fleet(struct db *db, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db,
                                   "SELECT count(*) FILTER (WHERE is_up),"
                                   " count(DISTINCT settings || schemas || policies) FILTER (WHERE is_up),"
                                   " sum(backlog_bytes) FILTER (WHERE NOT is_up)"
                                   " FROM (SELECT *, " REPLICA_IS_UP " AS is_up FROM replicas) AS known",
                                   NULL);
    if (db_next(&rows)) {
        series_set(metric_series(&replicas_metric, NULL), db_int(&rows, 0));
        series_set(metric_series(&digests_metric, NULL), db_int(&rows, 1));
        series_set(metric_series(&stranded_metric, NULL), db_int(&rows, 2));
    }
    return db_rows_check(&rows, err);
}

static void beat(void *context)
{
    struct roster *roster = context;
    struct state *state = roster->gateway->state;
    struct error err;
    /* The session's own beat is what reports the database as away, and as back. */
    bool ok = session_id(state, &(struct uuid){0}, &err) &&
              state_reconnect(state, &roster_db, &roster->db, &err) && write_row(roster, false, &err) &&
              measure_fleet(roster->db, &err);
    series_set(metric_series(&connected_metric, NULL), ok);
    if (ok)
        trouble_clear(STATE_TROUBLE("roster"));
    else if (err.kind == ERROR_CONFIG || (roster->db && !db_is_spoilt(roster->db)))
        trouble_report(STATE_TROUBLE("roster"), &err);
}

struct roster *roster_join(struct gateway *gateway)
{
    if (!gateway->state->fleet)
        return NULL;
    struct roster *roster = must_alloc(sizeof *roster);
    roster->gateway = gateway;
    gethostname(roster->host, sizeof roster->host - 1);
    beat(roster);
    roster->ticker =
        ticker_start("roster", MIN(SECOND_MS, gateway->state->fleet->lease_ms / BEATS_A_LEASE), beat, roster);
    return roster;
}

void roster_leave(struct roster *roster)
{
    if (!roster)
        return;
    ticker_stop(roster->ticker);
    if (roster->db)
        write_row(roster, true, &(struct error){0});
    db_release(&roster->db);
    catalog_release(&roster->catalog);
    free(roster->digest_key);
    free(roster);
}

static struct db *connect_to_roster(struct state *state, struct error *err)
{
    if (!state->fleet) {
        fail(err, ERROR_NOT_FOUND, "this gateway is in no fleet: its settings have no \"fleet\"");
        return NULL;
    }
    SCOPED(db_release) struct db *leases = state_connect(state, &leases_db, err); /* makes their tables */
    return leases ? state_connect(state, &roster_db, err) : NULL;
}

static json_t *describe_replica(const struct db_rows *row)
{
    const char *settings = db_text(row, 6), *schemas = db_text(row, 7), *policies = db_text(row, 8);
    SCOPED(heap_release) char *all = must_printf("%s%s%s", settings, schemas, policies);
    return json_pack("{ss ss ss ss so sI so ss# s{ss ss ss}}", "id", db_text(row, 0), "name", db_text(row, 1),
                     "state", db_text(row, 2), "version", db_text(row, 3), "last_seen",
                     document_time(db_int(row, 4)), "backlog_bytes", (json_int_t)db_int(row, 5), "jobs",
                     json_loads(db_text(row, 9) ?: "[]", 0, NULL), "digest",
                     digest_to_hex(sha256(slice_of(all))).text, DIGEST_DIGITS, "digests", "settings",
                     settings, "schemas", schemas, "policies", policies);
}

json_t *roster_list(struct state *state, struct error *err)
{
    SCOPED(db_release) struct db *db = connect_to_roster(state, err);
    if (!db)
        return NULL;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db,
        "SELECT id, name, CASE WHEN " REPLICA_IS_UP " THEN 'up' WHEN is_stopped = 1 THEN 'stopped'"
        " ELSE 'down' END, version, seen_ms, backlog_bytes, settings, schemas, policies,"
        " (SELECT json_agg(leases.name ORDER BY leases.name) FROM leases JOIN sessions ON sessions.id = "
        "session"
        "  WHERE replica = replicas.id AND expires_ms > " POSTGRES_NOW_MS ") FROM replicas ORDER BY name, id",
        NULL);
    json_auto_t *replicas = json_array();
    while (db_next(&rows))
        json_array_append_new(replicas, describe_replica(&rows));
    return db_rows_check(&rows, err) ? json_pack("{sO}", "replicas", replicas) : NULL;
}

static bool may_forget(struct db *db, const char *replica, bool despite_backlog, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT " REPLICA_IS_UP ", backlog_bytes FROM replicas WHERE ? IN (id, name) FOR UPDATE",
                 DB_ARGS(DB_TEXT(replica)));
    if (!db_next(&rows))
        return db_rows_check(&rows, err) && fail(err, ERROR_NOT_FOUND, "there is no replica %s", replica);
    bool is_up = db_int(&rows, 0);
    long long backlog = db_int(&rows, 1);
    if (db_next(&rows))
        return fail(err, ERROR_CONFLICT, "several replicas are named %s: give the id", replica);
    if (is_up)
        return fail(err, ERROR_CONFLICT, "replica %s is up", replica);
    return !backlog || despite_backlog ||
           fail(err, ERROR_CONFLICT,
                "replica %s last held %lld bytes that had not landed: start it or run `landfall drain` on its"
                " state folder, and then add --force",
                replica, backlog);
}

bool roster_forget(struct state *state, const char *replica, bool despite_backlog, struct error *err)
{
    SCOPED(db_release) struct db *db = connect_to_roster(state, err);
    return db && db_begin(db, err) &&
           db_end(
               db,
               may_forget(db, replica, despite_backlog, err) &&
                   db_run(db, "DELETE FROM replicas WHERE ? IN (id, name)", DB_ARGS(DB_TEXT(replica)), err),
               err);
}
