/* The metrics that events move, and each table's last delivery. */
#include "lib/usage/private.h"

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
};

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
    };
    map_put(&table->clients, slice_of(meter->name), meter);
    return meter;
}

static void note_delivery(struct table_meter *meter, int64_t time_ms)
{
    if (time_ms > meter->last_delivery_ms)
        meter->last_delivery_ms = time_ms;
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
    if (usage_is_delivery(event))
        note_delivery(table, event->time_ms);
}

void meters_release(struct usage *usage)
{
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&usage->meters, &position));)
        map_release(&((struct table_meter *)entry->value)->clients);
    map_release(&usage->meters);
}

static struct table_meter read_meter(struct usage *usage, const struct table *table)
{
    LOCKED(&usage->mutex);
    struct table_meter *meter = table_meter(usage, table->name);
    if (table->expect_every_ms && !meter->expected_since_ms)
        meter->expected_since_ms = clock_now_ms();
    return *meter;
}

struct punctuality usage_punctuality(struct usage *usage, const struct table *table)
{
    struct table_meter meter = read_meter(usage, table);
    int64_t quiet_since_ms = meter.last_delivery_ms ? meter.last_delivery_ms : meter.expected_since_ms;
    return (struct punctuality){
        .last_delivery_ms = meter.last_delivery_ms,
        .expected_since_ms = meter.expected_since_ms,
        .overdue = table->expect_every_ms && clock_now_ms() - quiet_since_ms > table->expect_every_ms,
    };
}

void usage_set_gauges(struct usage *usage, const struct catalog *catalog)
{
    metric_hide_all(&last_delivery_metric);
    metric_hide_all(&expect_every_metric);
    metric_hide_all(&overdue_metric);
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
    return db_end(db, ok, err);
}

bool meters_recall(struct usage *usage, struct db *db, struct error *err)
{
    if (!usage->config.events)
        return true; /* the totals lack the latest deliveries, and would make a punctual table overdue */
    if (!save_expectations(usage, db, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db,
                                   "SELECT table_name, max(last_delivery_ms), 0 FROM totals GROUP BY 1 "
                                   "UNION ALL SELECT table_name, 0, since_ms FROM expected",
                                   NULL);
    while (db_next(&rows)) {
        LOCKED(&usage->mutex);
        struct table_meter *meter = table_meter(usage, db_text(&rows, 0));
        note_delivery(meter, db_int(&rows, 1));
        if (db_int(&rows, 2))
            meter->expected_since_ms = db_int(&rows, 2);
    }
    return db_rows_check(&rows, err);
}
