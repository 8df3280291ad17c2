#include "lib/usage/private.h"

#include "lib/config/document.h"

/* Totals are kept by day, which the console charts, and by client, which is how distinct ones are counted. */
static const char *const migrations[] = {
    "CREATE TABLE files (name TEXT PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TABLE totals (table_name TEXT COLLATE NOCASE, day TEXT, client TEXT COLLATE NOCASE,"
    "  uploads INTEGER, records INTEGER, bytes INTEGER, rejected INTEGER, downloads INTEGER,"
    "  last_delivery_ms INTEGER, PRIMARY KEY (table_name, day, client)) WITHOUT ROWID;"
    "CREATE TABLE expected (table_name TEXT PRIMARY KEY, since_ms INTEGER) WITHOUT ROWID;"
    "CREATE TABLE progress (updated_ms INTEGER);"
    "INSERT INTO progress VALUES (0)",
    "ALTER TABLE totals ADD COLUMN refused INTEGER NOT NULL DEFAULT 0;"
    "CREATE TABLE expected_clients (client TEXT, table_name TEXT, since_ms INTEGER,"
    "  PRIMARY KEY (client, table_name)) WITHOUT ROWID",
    NULL,
};

const struct db_file usage_db = {"usage", migrations, DB_REBUILT,
                                 "the figures are counted again from the events that are in the store"};

struct db *figures_open(const struct usage *usage, const char *name, struct error *err)
{
    struct db_file file = usage_db;
    file.name = name;
    return db_connect(usage->gateway->settings->state, &file, err);
}

struct db *usage_figures_open(const struct usage *usage, struct error *err)
{
    return figures_open(usage, "usage", err);
}

static const struct {
    const char *name;
    int length; /* of the part of a date that names it */
} periods[] = {[USAGE_BY_MONTH] = {"month", 7}, [USAGE_BY_DAY] = {"day", 10}, [USAGE_ALL_TIME] = {NULL, 0}};

static json_t *read_row(const struct db_rows *rows, const struct usage_query *query)
{
    static const char *const sums[] = {"uploads", "records", "bytes", "rejected", "downloads"};
    json_t *row = json_object();
    if (periods[query->period].name)
        json_object_set_new(row, periods[query->period].name, document_text(db_text(rows, 0)));
    json_object_set_new(row, "table", document_text(db_text(rows, 1)));
    if (query->by_client)
        json_object_set_new(row, "client", document_text(db_text(rows, 2)));
    for (int i = 0; i < (int)COUNT_OF(sums); i++)
        json_object_set_new(row, sums[i], json_integer(db_int(rows, 5 + i)));
    if (query->counts_refused)
        json_object_set_new(row, "refused", json_integer(db_int(rows, 10)));
    if (query->by_client)
        json_object_set_new(row, "last_delivery", document_time(db_int(rows, 3)));
    else
        json_object_set_new(row, "clients", json_integer(db_int(rows, 4)));
    return row;
}

bool usage_each_row(struct db *db, const struct usage_query *query, usage_row_fn *take, void *context,
                    struct error *err)
{
    SCOPED(heap_release)
    char *sql = must_printf("SELECT substr(day, 1, ?1), table_name, iif(?2, client, '') COLLATE NOCASE,"
                            "  max(last_delivery_ms), count(DISTINCT client),"
                            "  sum(uploads), sum(records), sum(bytes), sum(rejected), sum(downloads),"
                            "  sum(refused) "
                            "FROM totals WHERE %s AND (?4 IS NULL OR client = ?4)"
                            "  AND day >= date(?5, 'unixepoch') AND (?6 = 0 OR day < date(?6, 'unixepoch')) "
                            "  AND (?4 IS NULL OR (day >= date(?7 / 1000, 'unixepoch')"
                            "    AND ifnull(last_delivery_ms, 0) NOT BETWEEN 1 AND ?7 - 1)) "
                            "GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3",
                            query->table ? "table_name = ?3" : "TRUE"); /* an OR would forgo the index */
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, sql,
                 DB_ARGS(DB_INT(periods[query->period].length), DB_INT(query->by_client),
                         DB_TEXT(query->table), DB_TEXT(query->client), DB_INT(query->since_ms / SECOND_MS),
                         DB_INT(query->until_ms / SECOND_MS), DB_INT(query->created_ms)));
    while (db_next(&rows))
        if (!take(context, read_row(&rows, query), err))
            return false;
    return db_rows_check(&rows, err);
}

static bool append_row(void *figures, json_t *row, struct error *err)
{
    (void)err;
    json_array_append_new(figures, row);
    return true;
}

json_t *usage_figures(struct db *db, const struct usage_query *query, struct error *err)
{
    json_auto_t *figures = json_array();
    return usage_each_row(db, query, append_row, figures, err) ? json_incref(figures) : NULL;
}

json_t *usage_updated(struct db *db, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT updated_ms FROM progress", NULL);
    int64_t updated_ms = db_next(&rows) ? db_int(&rows, 0) : 0;
    return db_rows_check(&rows, err) ? document_time(updated_ms) : NULL;
}

int64_t month_start_ms(int64_t time_ms, int months_back)
{
    struct tm now = time_fields(time_ms);
    return timegm(&(struct tm){.tm_year = now.tm_year, .tm_mon = now.tm_mon - months_back, .tm_mday = 1}) *
           SECOND_MS;
}
