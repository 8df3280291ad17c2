#include "server/app.h"

#include <sys/param.h>

#include "lib/audit/audit.h"
#include "lib/backup/backup.h"
#include "lib/block/blocklist.h"
#include "lib/erase/erase.h"
#include "lib/expiry/expiry.h"
#include "lib/gateway/health.h"
#include "lib/gateway/roster.h"
#include "lib/idempotency/idempotency.h"
#include "lib/idempotency/key_store.h"
#include "lib/policy/accounts.h"
#include "lib/publish/publish.h"
#include "lib/pull/arrivals.h"
#include "lib/pull/pull.h"
#include "lib/quarantine/index.h"
#include "lib/rejects/retention.h"
#include "lib/state/state.h"
#include "lib/usage/figures.h"
#include "server/routes.h"

enum { SLOW_THREADS = 64, MAX_SLOW_WAITING = 8192 };

/* With the parts that no handler needs. */
struct whole_app {
    struct app app;
    char *public_url;
    struct schema_fetcher *fetcher;
    struct retention *retention;
    struct expiry *expiry;
    struct roster *roster;
    int restore_lock;
};

struct app *app_open(struct gateway *gateway, const char *own_url, struct error *err)
{
    struct whole_app *whole = must_alloc(sizeof *whole);
    struct app *app = &whole->app;
    whole->restore_lock = -1;
    whole->public_url = must_strdup(gateway->settings->public_url ? gateway->settings->public_url : own_url);
    for (size_t end = strlen(whole->public_url); end && whole->public_url[end - 1] == '/';)
        whole->public_url[--end] = '\0';
    app->public_url = whole->public_url;
    app->gateway = gateway;
    const struct limits *limits = &gateway->settings->limits;
    app->unproven.limit = (size_t)MAX(limits->memory_bytes / 16, limits->webhook_bytes);
    app->routes = routes;
    app->slow_lane = pool_new("slow", SLOW_THREADS, MAX_SLOW_WAITING);
    if (!(app->usage = usage_open(gateway, err)) || !(app->pulls = pulls_open(gateway, err)) ||
        !(app->publisher = publisher_open(gateway, app->public_url, err)))
        app_release(&app);
    else
        app->eraser = eraser_open(gateway, app->pulls, app->publisher);
    return app;
}

static const struct db_file *const files[] = {&accounts_db, &audit_db,     &blocklist_db, &erasures_db,
                                              &expiry_db,   &key_store_db, &publish_db,   &pull_db,
                                              &receipts_db, &rejects_db,   &usage_db};

const struct db_file *const *app_databases(size_t *count)
{
    *count = COUNT_OF(files);
    return files;
}

bool app_probe_fleet(const struct gateway *gateway, struct error *err)
{
    return state_probe(gateway->state, files, COUNT_OF(files), err);
}

void app_examine_state(const struct gateway *gateway, bool reads_it_all, struct reporter *reporter)
{
    struct error err;
    if (!state_check_fleet(gateway->state, &err))
        report_error(reporter, "%s", err.message);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        db_examine(gateway->settings->state, files[i], reads_it_all, reporter);
    if (reads_it_all)
        index_examine_totals(gateway->settings->state, gateway->settings->limits.quarantine_bytes, reporter);
}

/* The table may well have no dataset. */
static void publish_again(void *publisher, const char *table)
{
    if (publisher_portal(publisher))
        publisher_request(publisher, (struct actor){0}, table, &(struct error){0});
}

static struct expiry_hooks expiry_hooks_of(const struct app *app)
{
    return (struct expiry_hooks){pulls_find_late_buckets, publish_again, app->publisher};
}

json_t *app_preview_expiry(const struct app *app, bool connects, struct reporter *reporter)
{
    return expiry_preview(app->gateway, expiry_hooks_of(app), connects, reporter);
}

bool app_start(struct app *app, struct error *err)
{
    /* Before any file is migrated, so that the release which wrote one of them can still read the others. */
    const struct gateway *gateway = app->gateway;
    if (!state_check_fleet(gateway->state, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (!db_check_version(gateway->state->folder, files[i], err))
            return false;
    struct whole_app *whole = CONTAINER_OF(app, struct whole_app, app);
    if ((whole->restore_lock = backup_exclude_restore(gateway->state->folder, err)) < 0)
        return false;
    app->idempotency = idempotency_open(gateway->state, gateway->settings->idempotency_ttl_ms, gateway->sinks,
                                        gateway->sink_count, err);
    if (!app->idempotency || !gateway_start(app->gateway, err))
        return false;
    whole->roster = roster_join(app->gateway);
    app->health = health_start(app->gateway);
    whole->fetcher = schema_fetcher_start(app->gateway);
    whole->retention = retention_start(app->gateway);
    whole->expiry = expiry_start(app->gateway, expiry_hooks_of(app));
    if (!usage_start(app->usage, err) || !pulls_start(app->pulls, err) ||
        !publisher_start(app->publisher, err))
        return false;
    eraser_start(app->eraser);
    return true;
}

void app_release(struct app **reference)
{
    struct app *app = *reference;
    *reference = NULL;
    if (!app)
        return;
    struct whole_app *whole = CONTAINER_OF(app, struct whole_app, app);
    pool_free(app->slow_lane);
    eraser_close(app->eraser);
    expiry_stop(whole->expiry);
    publisher_close(app->publisher);
    pulls_close(app->pulls);
    retention_stop(whole->retention);
    schema_fetcher_stop(whole->fetcher);
    health_stop(app->health);
    usage_close(app->usage);
    idempotency_close(app->idempotency);
    roster_leave(whole->roster);
    gateway_release(&app->gateway);
    fd_release(&whole->restore_lock);
    free(whole->public_url);
    free(whole);
}
