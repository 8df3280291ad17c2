#include "cli/upgrade.h"

#include "lib/config/document.h"
#include "lib/policy/accounts.h"
#include "lib/pull/pull.h"
#include "lib/quarantine/index.h"
#include "lib/record/transform.h"
#include "lib/state/db.h"

/* For each member of a section of the settings whose `key` holds `text`, or for NULL lacks that key. */
struct advice {
    const char *key, *text, *message;
};

#define FOR_MARIADB \
    "sessions are now in UTC and need Charset=utf8mb4 (try `landfall pull test`); if the server is in " \
    "another zone, earlier TIMESTAMPs were shifted, so pull them again with --again"

static const struct advice for_pulls[] = {
    {"delay", NULL,
     "a bucket is now taken 15m after its end; move a schedule that fires sooner, or set \"delay\": 0"},
    {0},
};

static const struct advice for_sources[] = {
    {"connection", "mariadb", FOR_MARIADB},
    {"connection", "mysql", FOR_MARIADB},
    {"connection", "dsn=", "if this is MariaDB or MySQL, " FOR_MARIADB},
    {"connection", "sqlite",
     "columns now keep their exact names, so tell two of one name apart with AS; LoadExt no longer applies"},
    {"type", "snowflake", "a DECFLOAT now lands as a number, which its schema must allow"},
    {0},
};

static const struct advice for_sinks[] = {
    {"format", "avro",
     "local-timestamp, time and date fields now take the time as written; use a timestamp type for UTC"},
    {0},
};

static void advise_section(const char *section, json_t *members, const struct advice *list,
                           struct reporter *reporter)
{
    const char *name;
    json_t *member;
    json_object_foreach (members, name, member) {
        for (const struct advice *advice = list; advice->key; advice++) {
            if (advice->text ? strcasestr(document_string(member, advice->key), advice->text) != NULL
                             : !json_object_get(member, advice->key)) {
                report_warning(reporter, "upgrade: %s.%s: %s", section, name, advice->message);
                break;
            }
        }
    }
}

static void advise_table(const struct table *table, struct reporter *reporter)
{
    for (size_t i = 0; i < table->version_count; i++) {
        const struct table_version *version = &table->versions[i];
        const char *keyword;
        for (size_t k = 0; version->schema && (keyword = schema_borrowed_keyword(version->schema, k)); k++)
            report_warning(reporter,
                           "upgrade: table %s: \"%s\" was ignored in its %s schema, and now takes effect; "
                           "delete it where it should not",
                           table->name, keyword, version->name);
    }
    const struct transform *transform = table->transform;
    if (transform && transform_hides_data(transform) && !table->reject_retention_ms)
        report_warning(reporter,
                       "upgrade: table %s: its rejects will be deleted after 30 days, counted from the "
                       "upgrade; set reject_retention to keep them longer",
                       table->name);
}

/* The defaults used to give way to a table's own transform. */
static void advise_transforms(const struct catalog *catalog, json_t *entries, struct reporter *reporter)
{
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        const struct table *table = catalog_table(catalog, slice_of(name));
        const struct transform *transform =
            table && json_object_get(entry, "transform") ? table->transform : NULL;
        for (size_t i = 0; transform && i < transform->rule_count; i++)
            if (transform->rules[i].inherited && transform->rules[i].action != TRANSFORM_KEEP)
                report_warning(reporter,
                               "upgrade: table %s: the default's rule for %s now holds here too; if it "
                               "should not, move it to the tables that need it",
                               table->name, transform->rules[i].pointer);
    }
}

static void advise_quarantine(const struct settings *settings, struct reporter *reporter)
{
    SCOPED(db_release) struct db *db = db_open_read_only(settings->state, &rejects_db);
    if (!db || !settings->limits.quarantine_bytes)
        return;
    const char *sql = "SELECT client FROM rejects GROUP BY client HAVING sum(bytes) >= ?";
    const struct db_value *args = DB_ARGS(DB_INT(settings->limits.quarantine_bytes));
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, args);
    while (db_next(&rows))
        report_warning(reporter,
                       "upgrade: client %s is past limits.quarantine_bytes, so no more of its rejects will "
                       "be kept; purge some, or raise the limit",
                       db_text(&rows, 0));
}

/* Every start migrates access.db. A gateway that only ever pulled has none. */
static bool is_due(const char *state)
{
    SCOPED(db_release)
    struct db *db = db_open_read_only(state, &accounts_db) ?: db_open_read_only(state, &pull_db);
    if (!db)
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "PRAGMA user_version", NULL);
    return db_next(&rows) && db_int(&rows, 0) == 1;
}

void upgrade_advise(struct gateway *gateway, struct reporter *reporter)
{
    const struct settings *settings = gateway->settings;
    if (!is_due(settings->state))
        return;
    report_warning(reporter,
                   "upgrade: new files are closed to users outside their group, so add downstream jobs to "
                   "it; close the old ones with `chmod -R o=` on %s and on each local sink's folder",
                   settings->state);
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    for (size_t i = 0; i < catalog->table_count; i++)
        advise_table(&catalog->tables[i], reporter);
    advise_transforms(catalog, settings->tables, reporter);
    advise_quarantine(settings, reporter);
    advise_section("sinks", settings->sinks, for_sinks, reporter);
    advise_section("sources", settings->sources, for_sources, reporter);
    advise_section("pulls", settings->pulls, for_pulls, reporter);
}
