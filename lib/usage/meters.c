/* The metrics that events move, and the last delivery to each table and from each client. */
#include "lib/usage/private.h"

#include <ctype.h>

// clang-format off
static struct metric uploads_metric = {"landfall_uploads_total",
    "Bodies that went through the pipeline, by how they ended.", METRIC_COUNTER, {"table", "outcome"}};
static struct metric records_metric = {"landfall_records_total",
    "Records that landed.", METRIC_COUNTER, {"table", "client"}};
static struct metric bytes_metric = {"landfall_bytes_total",
    "Bytes of the records that landed.", METRIC_COUNTER, {"table", "client"}};
static struct metric refused_metric = {"landfall_refused_records_total",
    "Records that broke their schema.", METRIC_COUNTER, {"table", "client"}};
static struct metric downloads_metric = {"landfall_downloads_total",
    "Files that were downloaded whole.", METRIC_COUNTER, {"table", "client"}};
static struct metric download_bytes_metric = {"landfall_download_bytes_total",
    "Bytes that were read for downloads.", METRIC_COUNTER, {"table", "client"}};
static struct metric last_delivery_metric = {"landfall_table_last_delivery_timestamp_seconds",
    "When data last came for the table.", METRIC_GAUGE, {"table"}};
static struct metric expect_every_metric = {"landfall_table_expect_every_seconds",
    "The table's expect_every setting.", METRIC_GAUGE, {"table"}};
static struct metric overdue_metric = {"landfall_table_overdue",
    "1 if nothing has come within the table's expect_every.", METRIC_GAUGE, {"table"}};
static struct metric client_overdue_metric = {"landfall_client_overdue",
    "1 if the client has delivered nothing within its policy's expect_every.", METRIC_GAUGE, {"client", "table"}};
// clang-format on

/* Meters keep their series, so that a request does not look them up. They last until usage_close(). */
struct table_meter {
    const char *name;
    struct series *uploads[USAGE_OUTCOMES];
    struct map clients;
    int64_t last_delivery_ms;
    int64_t expected_since_ms; /* stands in for the last delivery until there is one */
};

struct client_meter {
    const char *name;
    struct series *records, *bytes, *refused;
    struct watch *watches[2]; /* for this table, and for any */
};

/* A client's deliveries to one table, or to any. The times are as in struct table_meter. */
struct watch {
    int64_t last_delivery_ms, expected_since_ms;
};

static struct watch *find_watch(struct usage *usage, const char *client, const char *table)
{
    SCOPED(heap_release) char *key = must_printf("%s/%s", client, table);
    for (char *c = key; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    struct watch *watch = map_get(&usage->watches, slice_of(key));
    if (!watch) {
        watch = arena_alloc(&usage->arena, sizeof *watch);
        map_put(&usage->watches, slice_of(arena_text(&usage->arena, slice_of(key))), watch);
    }
    return watch;
}

static struct table_meter *table_meter(struct usage *usage, const char *name)
{
    struct table_meter *meter = map_get(&usage->meters, slice_of(name));
    if (meter)
        return meter;
    meter = arena_alloc(&usage->arena, sizeof *meter);
    meter->name = arena_text(&usage->arena, slice_of(name));
    for (size_t i = 0; i < USAGE_OUTCOMES; i++)
        meter->uploads[i] = metric_series(&uploads_metric, LABELS(name, usage_outcome_names[i]));
    map_put(&usage->meters, slice_of(meter->name), meter);
    return meter;
}

static struct client_meter *client_meter(struct usage *usage, struct table_meter *table, const char *name)
{
    struct client_meter *meter = map_get(&table->clients, slice_of(name));
    if (meter)
        return meter;
    meter = arena_alloc(&usage->arena, sizeof *meter);
    *meter = (struct client_meter){
        .name = arena_text(&usage->arena, slice_of(name)),
        .records = metric_series(&records_metric, LABELS(table->name, name)),
        .bytes = metric_series(&bytes_metric, LABELS(table->name, name)),
        .refused = metric_series(&refused_metric, LABELS(table->name, name)),
        .watches = {find_watch(usage, name, table->name), find_watch(usage, name, ANY_TABLE)},
    };
    map_put(&table->clients, slice_of(meter->name), meter);
    return meter;
}

static void note_delivery(int64_t *last_ms, int64_t time_ms)
{
    if (time_ms > *last_ms)
        *last_ms = time_ms;
}

void meters_count(struct usage *usage, struct usage_event *event)
{
    struct table_meter *table = table_meter(usage, event->table);
    struct client_meter *client = client_meter(usage, table, event->client);
    event->table = table->name;
    event->client = client->name;
    if (event->action == USAGE_DOWNLOAD) {
        const char *const *labels = LABELS(table->name, client->name);
        series_add(metric_series(&downloads_metric, labels), event->outcome == USAGE_OK);
        series_add(metric_series(&download_bytes_metric, labels), (int64_t)event->bytes);
        return;
    }
    series_add(table->uploads[event->outcome], 1);
    series_add(client->records, (int64_t)event->records);
    series_add(client->bytes, (int64_t)event->bytes);
    series_add(client->refused, (int64_t)event->refused);
    if (!usage_is_delivery(event))
        return;
    note_delivery(&table->last_delivery_ms, event->time_ms);
    for (size_t i = 0; i < COUNT_OF(client->watches); i++)
        note_delivery(&client->watches[i]->last_delivery_ms, event->time_ms);
}

void meters_release(struct usage *usage)
{
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&usage->meters, &position));)
        map_release(&((struct table_meter *)entry->value)->clients);
    map_release(&usage->meters);
    map_release(&usage->watches);
}

static struct table_meter read_meter(struct usage *usage, const struct table *table)
{
    LOCKED(&usage->mutex);
    struct table_meter *meter = table_meter(usage, table->name);
    if (table->expect_every_ms && !meter->expected_since_ms)
        meter->expected_since_ms = clock_now_ms();
    return *meter;
}

static struct punctuality judge(int64_t last_delivery_ms, int64_t expected_since_ms, int64_t every_ms)
{
    int64_t quiet_since_ms = last_delivery_ms ? last_delivery_ms : expected_since_ms;
    return (struct punctuality){last_delivery_ms, expected_since_ms,
                                .overdue = every_ms && clock_now_ms() - quiet_since_ms > every_ms};
}

struct punctuality usage_punctuality(struct usage *usage, const struct table *table)
{
    struct table_meter meter = read_meter(usage, table);
    return judge(meter.last_delivery_ms, meter.expected_since_ms, table->expect_every_ms);
}

struct punctuality usage_client_punctuality(struct usage *usage, const struct client *client,
                                            const struct expectation *expectation)
{
    int64_t created_ms = client_created_ms(client); /* what came before was another holder's of its name */
    LOCKED(&usage->mutex);
    struct watch *watch = find_watch(usage, client_name(client), expectation->table);
    if (!watch->expected_since_ms)
        watch->expected_since_ms = clock_now_ms();
    return judge(watch->last_delivery_ms >= created_ms ? watch->last_delivery_ms : 0,
                 watch->expected_since_ms > created_ms ? watch->expected_since_ms : created_ms,
                 expectation->every_ms);
}

#define EACH_EXPECTATION(client, expectation, policies) \
    for (size_t c = 0, e; c < policy_set_count(policies); c++) \
        for (e = 0, (client) = policy_set_client(policies, c); \
             ((expectation) = client_expectation(client, e)); e++)

void usage_set_gauges(struct usage *usage, const struct catalog *catalog)
{
    metric_hide_all(&last_delivery_metric);
    metric_hide_all(&expect_every_metric);
    metric_hide_all(&overdue_metric);
    metric_hide_all(&client_overdue_metric);
    const struct client *client;
    const struct expectation *expectation;
    EACH_EXPECTATION(client, expectation, catalog->policies)
    series_set(metric_series(&client_overdue_metric, LABELS(client_name(client), expectation->table)),
               usage_client_punctuality(usage, client, expectation).overdue);
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        const char *const *labels = LABELS(table->name);
        struct punctuality state = usage_punctuality(usage, table);
        if (state.last_delivery_ms)
            series_set(metric_series(&last_delivery_metric, labels), state.last_delivery_ms / SECOND_MS);
        if (table->expect_every_ms) {
            series_set(metric_series(&expect_every_metric, labels), table->expect_every_ms / SECOND_MS);
            series_set(metric_series(&overdue_metric, labels), state.overdue);
        }
    }
}

void meters_watch(struct usage *usage)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(usage->gateway);
    for (size_t i = 0; i < catalog->table_count; i++)
        if (catalog->tables[i].expect_every_ms)
            read_meter(usage, &catalog->tables[i]);
    const struct client *client;
    const struct expectation *expectation;
    EACH_EXPECTATION(client, expectation, catalog->policies)
    usage_client_punctuality(usage, client, expectation);
}

/* So that restarts cannot hide a table to which nothing has ever come. */
static bool save_expectations(struct usage *usage, struct db *db, struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(usage->gateway);
    bool ok = db_begin(db, err);
    for (size_t i = 0; ok && i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (table->expect_every_ms)
            ok = db_run(db, "INSERT OR IGNORE INTO expected VALUES (?, ?)",
                        DB_ARGS(DB_TEXT(table->name), DB_INT(read_meter(usage, table).expected_since_ms)),
                        err);
    }
    const struct client *client;
    const struct expectation *expectation;
    EACH_EXPECTATION(client, expectation, catalog->policies)
    ok = ok && db_run(db, "INSERT OR IGNORE INTO expected_clients VALUES (?, ?, ?)",
                      DB_ARGS(DB_TEXT(client_name(client)), DB_TEXT(expectation->table),
                              DB_INT(usage_client_punctuality(usage, client, expectation).expected_since_ms)),
                      err);
    return db_end(db, ok, err);
}

static bool recall_watches(struct usage *usage, struct db *db, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db,
                                   "SELECT client, table_name, max(last_delivery_ms), 0 FROM totals"
                                   "  WHERE EXISTS (SELECT 1 FROM expected_clients) GROUP BY 1, 2 "
                                   "UNION ALL SELECT client, table_name, 0, since_ms FROM expected_clients",
                                   NULL);
    while (db_next(&rows)) {
        LOCKED(&usage->mutex);
        struct watch *watch = find_watch(usage, db_text(&rows, 0), db_text(&rows, 1));
        note_delivery(&watch->last_delivery_ms, db_int(&rows, 2));
        note_delivery(&find_watch(usage, db_text(&rows, 0), ANY_TABLE)->last_delivery_ms, db_int(&rows, 2));
        if (db_int(&rows, 3))
            watch->expected_since_ms = db_int(&rows, 3);
    }
    return db_rows_check(&rows, err);
}

bool meters_recall(struct usage *usage, struct db *db, struct error *err)
{
    if (!usage->config.events)
        return true; /* the totals lack the latest deliveries, and would make a punctual table overdue */
    if (!save_expectations(usage, db, err) || !recall_watches(usage, db, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db,
                                   "SELECT table_name, max(last_delivery_ms), 0 FROM totals GROUP BY 1 "
                                   "UNION ALL SELECT table_name, 0, since_ms FROM expected",
                                   NULL);
    while (db_next(&rows)) {
        LOCKED(&usage->mutex);
        struct table_meter *meter = table_meter(usage, db_text(&rows, 0));
        note_delivery(&meter->last_delivery_ms, db_int(&rows, 1));
        if (db_int(&rows, 2))
            meter->expected_since_ms = db_int(&rows, 2);
    }
    return db_rows_check(&rows, err);
}
