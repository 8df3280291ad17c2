/* The publisher's settings, and its work in the server's background. */
#include "lib/publish/private.h"

#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/name.h"
#include "lib/config/document.h"
#include "lib/schedule/scheduler.h"

enum { RUNNERS = 4, MAX_WAITING = 1024, MIN_SECRET_LENGTH = 32 };

/* How soon the server notices what a command has registered. */
#define LOOK_EVERY_MS SECOND_MS

static const char *const metadata_places[] = {"extras", "fields", NULL};

static const struct option_spec publish_options[] = {
    {OPTION(struct publish_settings, portal, OPTION_STRING), .required = true, .help = "CKAN's address."},
    {OPTION(struct publish_settings, api_key, OPTION_STRING), .required = true,
     .help = "An API token, sent as `Authorization` and `X-CKAN-API-Key`."},
    {OPTION(struct publish_settings, ca_file, OPTION_FILE),
     .help = "A PEM file with a private certificate authority."},
    {OPTION(struct publish_settings, tables, OPTION_STRINGS),
     .help = "The landed tables that may be published."},
    {OPTION(struct publish_settings, source, OPTION_STRING),
     .help = "A member of `sources` whose tables and views may be published."},
    {OPTION(struct publish_settings, schema, OPTION_STRING),
     .help = "The one schema of `source` to offer, spelt exactly. Empty if it has no schemas."},
    {OPTION(struct publish_settings, store, OPTION_STRING),
     .help = "The sink for extracts, which go under `published/`. By default the first that keeps files."},
    {OPTION(struct publish_settings, schedule, OPTION_STRING), .fallback = "0 * * * *",
     .help = "When data is checked, besides at each start. Five-field or Quartz cron, in UTC."},
    {OPTION(struct publish_settings, link_secret, OPTION_STRING),
     .help = "Signs the gateway's links; 32 characters or more. By default a random one in `state/`."},
    {OPTION_AS("link_lifetime", struct publish_settings, link_lifetime_ms, OPTION_DURATION), .fallback = "7d",
     .min = 4 * LOOK_EVERY_MS, .max = 366 * DAY_MS, .help = "Links are renewed when half of it has passed."},
    {OPTION_AS("timeout", struct publish_settings, timeout_ms, OPTION_DURATION), .fallback = "1m",
     .min = SECOND_MS, .help = "For one call to CKAN. An upload has an hour more."},
    {OPTION(struct publish_settings, upload, OPTION_BOOL),
     .help = "Sends the file to CKAN's own store, within its `ckan.max_resource_size`."},
    {OPTION(struct publish_settings, metadata, OPTION_CHOICE), .fallback = "extras",
     .choices = metadata_places,
     .help = "`fields` is for a portal that has `accesslevel` and the like at the top level."},
    {0},
};
DESCRIBE_OPTIONS(publish_options, "settings.publish");

static const char *without_final_slash(const char *url, struct arena *arena)
{
    struct slice text = slice_of(url);
    text.len -= slice_ends_with(text, SLICE("/"));
    return url ? arena_text(arena, text) : NULL;
}

static bool check_settings(const struct publish_settings *settings, const struct option_scope *scope,
                           struct error *err)
{
    struct slice portal = slice_of(settings->portal);
    if (!slice_starts_with(portal, SLICE("http://")) && !slice_starts_with(portal, SLICE("https://")))
        return option_fail(scope, "portal", err, "must start with http:// or https://");
    if (strpbrk(settings->api_key, "\r\n"))
        return option_fail(scope, "api_key", err, "must be one line");
    if (!settings->source != !settings->schema)
        return option_fail(scope, NULL, err, "needs both of \"source\" and \"schema\", or neither");
    if (settings->link_secret && strlen(settings->link_secret) < MIN_SECRET_LENGTH)
        return option_fail(scope, "link_secret", err, "must have at least %d characters", MIN_SECRET_LENGTH);
    for (size_t i = 0; i < settings->tables.count; i++)
        if (!name_is_valid(slice_of(settings->tables.items[i])))
            return option_fail(scope, "tables", err, "must name each table in full: " NAME_RULE);
    return true;
}

static bool choose_store(struct publisher *publisher, const struct option_scope *scope, struct error *err)
{
    const struct gateway *gateway = publisher->gateway;
    const char *name = publisher->settings.store;
    for (size_t i = 0; i < gateway->sink_count; i++) {
        if (gateway->sinks[i]->store && (!name || strcmp(name, gateway->sinks[i]->name) == 0)) {
            publisher->store = gateway->sinks[i]->store;
            publisher->settings.store = gateway->sinks[i]->name;
            return true;
        }
    }
    return (!name && publisher->settings.upload) ||
           option_fail(scope, "store", err, "must name a sink that keeps files");
}

static bool configure(struct publisher *publisher, struct error *err)
{
    const struct settings *all = publisher->gateway->settings;
    struct publish_settings *settings = &publisher->settings;
    struct option_scope scope = {&publisher->arena, all->scope.file, all->scope.folder, "publish"};
    if (!options_read(&scope, all->publish, publish_options, settings, err) ||
        !check_settings(settings, &scope, err))
        return false;
    publisher->table_is_withdrawn = arena_alloc(&publisher->arena, settings->tables.count + 1);
    settings->portal = without_final_slash(settings->portal, &publisher->arena);
    struct error why;
    if (!cron_parse(slice_of(settings->schedule), &publisher->schedule, &why))
        return option_fail(&scope, "schedule", err, "%s", why.message);
    if (settings->source && !json_object_get(all->sources, settings->source))
        return option_fail(&scope, "source", err, "must name a member of \"sources\"");
    return (!settings->source || (publisher->source = source_open(all, settings->source, err))) &&
           choose_store(publisher, &scope, err);
}

struct publisher *publisher_open(struct gateway *gateway, const char *public_url, struct error *err)
{
    struct publisher *publisher = must_alloc(sizeof *publisher);
    publisher->gateway = gateway;
    publisher->public_url =
        without_final_slash(public_url ? public_url : gateway->settings->public_url, &publisher->arena);
    if (!gateway->settings->publish || configure(publisher, err))
        return publisher;
    publisher_close(publisher);
    return NULL;
}

const char *publisher_portal(const struct publisher *publisher)
{
    return publisher->settings.portal;
}

struct db *publisher_db(const struct publisher *publisher, struct error *err)
{
    if (publisher->settings.portal)
        return state_connect(publisher->gateway->state, &publish_db, err);
    fail(err, ERROR_INVALID, "publishing is not set up: the settings have no \"publish\"");
    return NULL;
}

static void log_failure(const struct error *err)
{
    log_event(LOG_ERROR, "publish_stalled", LOG_TEXT("message", err->message));
}

struct runner {
    struct task task;
    struct publisher *publisher;
    char table_name[];
};

static void forget_runner(struct runner *runner)
{
    LOCKED(&runner->publisher->mutex);
    map_remove(&runner->publisher->running, slice_of(runner->table_name));
    free(runner);
}

static void run_dataset(struct task *task)
{
    struct runner *runner = CONTAINER_OF(task, struct runner, task);
    SCOPED(arena_release) struct arena arena = {0};
    struct attempt_note note;
    struct error err;
    if (!latch_is_set(&runner->publisher->stop) &&
        !dataset_run(runner->publisher, runner->table_name, RUN_DUE, &arena, &note, &err) &&
        err.kind == ERROR_UNAVAILABLE)
        log_failure(&err);
    forget_runner(runner);
}

static void start_runner(struct publisher *publisher, const char *table_name)
{
    LOCKED(&publisher->mutex);
    if (map_get(&publisher->running, slice_of(table_name)))
        return;
    size_t size = strlen(table_name) + 1;
    struct runner *runner = must_alloc(sizeof *runner + size);
    runner->task.run = run_dataset;
    runner->publisher = publisher;
    memcpy(runner->table_name, table_name, size);
    if (pool_submit(publisher->runners, &runner->task))
        map_put(&publisher->running, slice_of(runner->table_name), runner);
    else
        free(runner);
}

static bool names(struct strings tables, const char *name)
{
    for (size_t i = 0; i < tables.count; i++)
        if (slice_equal_nocase(slice_of(tables.items[i]), slice_of(name)))
            return true;
    return false;
}

/* Returns whether the allow-list has changed. Settings that cannot be read change nothing. */
static bool reread_allow_list(struct publisher *publisher)
{
    const struct publish_settings *running = &publisher->settings;
    struct publish_settings written = {0};
    struct error ignored;
    struct settings *all = settings_load(publisher->gateway->settings->scope.file, &ignored);
    bool changed = false;
    if (all &&
        (!all->publish || options_read(&all->scope, all->publish, publish_options, &written, &ignored))) {
        LOCKED(&publisher->mutex);
        for (size_t i = 0; i < running->tables.count; i++) {
            bool is_withdrawn = !names(written.tables, running->tables.items[i]);
            changed |= is_withdrawn != publisher->table_is_withdrawn[i];
            publisher->table_is_withdrawn[i] = is_withdrawn;
        }
        bool is_withdrawn = running->source && (!written.source || !written.schema ||
                                                strcmp(written.source, running->source) != 0 ||
                                                strcmp(written.schema, running->schema) != 0);
        changed |= is_withdrawn != publisher->source_is_withdrawn;
        publisher->source_is_withdrawn = is_withdrawn;
    }
    settings_free(all);
    return changed;
}

/* What a reload takes away must not stay public until the schedule comes round. */
static bool follow_reload(struct publisher *publisher, struct db *db, struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    if (catalog == publisher->seen)
        return true;
    json_auto_t *datasets = list_datasets(db, NULL, err);
    if (!datasets || (reread_allow_list(publisher) && !list_want(db, NULL, err)))
        return false;
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        SCOPED(arena_release) struct arena arena = {0};
        const char *table_name = document_string(json_array_get(datasets, i), "table_name");
        struct dataset dataset;
        json_t *scope;
        if (!list_load(db, table_name, &arena, &dataset, &(struct error){0}))
            continue; /* its own run reports that */
        scope_of(publisher, &dataset, &arena, &scope, &(struct error){0});
        bool is_gone =
            strcmp(dataset.origin, ORIGIN_LANDED) == 0 && !catalog_table(catalog, slice_of(table_name));
        if ((is_gone || !json_equal(scope, dataset.scope)) && !list_want(db, table_name, err))
            return false;
    }
    catalog_release(&publisher->seen);
    publisher->seen = catalog_ref(catalog);
    return true;
}

/* A start checks every dataset, since the settings may have changed and firings been missed. */
static bool begin(struct publisher *publisher, struct error *err)
{
    if (!state_reconnect(publisher->gateway->state, &publish_db, &publisher->db, err))
        return false;
    publisher->has_begun = publisher->has_begun ||
                           (list_set_fact(publisher->db, "public_url", publisher->public_url, true, err) &&
                            list_want(publisher->db, NULL, err));
    return publisher->has_begun;
}

/* Every replica's schedule fires, and the first to say so calls for the runs. */
static bool follow_schedule(struct publisher *publisher, struct db *db, struct error *err)
{
    int64_t next_ms = publisher->owed_check_ms;
    if (!next_ms)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    struct time_text next = time_format(next_ms);
    const char *noted = db_begin(db, err) ? list_fact(db, "next_check", &arena, err) : NULL;
    if (!db_end(db,
                noted &&
                    (strcmp(noted, next.text) == 0 ||
                     (list_set_fact(db, "next_check", next.text, true, err) && list_want(db, NULL, err))),
                err))
        return false;
    atomic_compare_exchange_strong(&publisher->owed_check_ms, &next_ms, 0);
    return true;
}

/* Another replica may bring one in at any time. A secret in the settings ends them all. */
static bool read_old_secrets(struct publisher *publisher, struct db *db, struct error *err)
{
    if (!publisher->gateway->state->fleet || publisher->settings.link_secret)
        return true;
    json_t *secrets = list_old_link_secrets(db, err);
    if (!secrets)
        return false;
    LOCKED(&publisher->mutex);
    json_decref(publisher->old_link_secrets);
    publisher->old_link_secrets = secrets;
    return true;
}

static void start_due_runs(void *context)
{
    struct publisher *publisher = context;
    struct error err;
    bool ok = begin(publisher, &err) && read_old_secrets(publisher, publisher->db, &err) &&
              follow_schedule(publisher, publisher->db, &err) &&
              follow_reload(publisher, publisher->db, &err);
    json_auto_t *due = ok ? list_due(publisher->db, &err) : NULL;
    for (size_t i = 0; i < json_array_size(due); i++)
        start_runner(publisher, json_string_value(json_array_get(due, i)));
    if (!due && !publisher->is_stalled)
        log_failure(&err);
    publisher->is_stalled = !due;
    if (!due)
        db_release(&publisher->db);
}

static void want_all(void *context, struct latch *stop)
{
    (void)stop;
    struct publisher *publisher = context;
    int64_t next_ms = clock_now_ms();
    cron_next(&publisher->schedule, next_ms, &next_ms);
    publisher->owed_check_ms = next_ms;
    ticker_poke(publisher->ticker);
}

bool publisher_start(struct publisher *publisher, struct error *err)
{
    if (!publisher->settings.portal)
        return true;
    if (!(begin(publisher, err) && read_old_secrets(publisher, publisher->db, err)) &&
        !(publisher->gateway->state->fleet && err->kind == ERROR_UNAVAILABLE))
        return false;
    publisher->seen = gateway_catalog(publisher->gateway);
    publisher->runners = pool_new("publish", RUNNERS, MAX_WAITING);
    publisher->ticker = ticker_start("publish-due", LOOK_EVERY_MS, start_due_runs, publisher);
    publisher->scheduler = scheduler_new();
    scheduler_add(publisher->scheduler, &publisher->schedule, want_all, publisher);
    return true;
}

void publisher_close(struct publisher *publisher)
{
    if (!publisher)
        return;
    latch_set(&publisher->stop);
    scheduler_free(publisher->scheduler);
    ticker_stop(publisher->ticker);
    pool_free(publisher->runners);
    db_release(&publisher->db);
    json_decref(publisher->old_link_secrets);
    catalog_release(&publisher->seen);
    source_release(&publisher->source);
    map_release(&publisher->running);
    free(publisher->link_secret);
    arena_release(&publisher->arena);
    free(publisher);
}
