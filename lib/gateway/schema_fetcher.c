/* Decides when each remote schema is refreshed. The downloads run side by side, so that a source which hangs
 * holds up no other. */
#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/catalog/remote_schema.h"
#include "lib/gateway/gateway.h"

enum { LOOK_EVERY_MS = 500, FIRST_RETRY_MS = 1000, MAX_DOWNLOADS = 8, MAX_WAITING = 4096 };

/* One table's source. While it is busy, all but `next` and `wanted` is the worker's. */
struct watched {
    struct task task;
    struct schema_fetcher *fetcher;
    char *identity;
    atomic_bool busy;
    struct catalog *catalog; /* keeps `table` alive */
    const struct table *table;
    int64_t due_ms;
    unsigned failures;
    bool wanted;
    struct watched *next;
};

struct schema_fetcher {
    struct gateway *gateway;
    struct ticker *ticker;
    struct pool *pool;
    struct latch stopping;
    struct map by_identity;
    struct watched *all;
};

static void refresh(struct task *task)
{
    struct watched *watched = CONTAINER_OF(task, struct watched, task);
    struct schema_fetcher *fetcher = watched->fetcher;
    const struct table *table = watched->table;
    int64_t wait_ms = remote_schema_period_ms(table->remote);
    bool changed = false;
    struct error err;
    if (remote_schema_refresh(table->remote, fetcher->gateway->settings, &fetcher->stopping, &changed,
                              &err)) {
        if (changed || watched->failures)
            log_event(LOG_INFO, "schema_fetched", LOG_TEXT("table", table->name));
        watched->failures = 0;
    } else if (!latch_is_set(&fetcher->stopping)) {
        log_event(LOG_WARNING, "schema_fetch_failed", LOG_TEXT("table", table->name),
                  LOG_TEXT("message", err.message));
        wait_ms = backoff_ms(watched->failures++, FIRST_RETRY_MS, wait_ms < MINUTE_MS ? wait_ms : MINUTE_MS);
    }
    watched->due_ms = clock_steady_ms() + wait_ms;
    catalog_release(&watched->catalog);
    watched->busy = false;
}

static struct watched *watched_for(struct schema_fetcher *fetcher, const struct remote_schema *remote)
{
    struct watched *watched = map_get(&fetcher->by_identity, slice_of(remote_schema_identity(remote)));
    if (watched)
        return watched;
    watched = must_alloc(sizeof *watched);
    watched->task.run = refresh;
    watched->fetcher = fetcher;
    watched->identity = must_strdup(remote_schema_identity(remote));
    watched->next = fetcher->all;
    fetcher->all = watched;
    map_put(&fetcher->by_identity, slice_of(watched->identity), watched);
    return watched;
}

static void start_if_due(struct watched *watched, struct catalog *catalog, const struct table *table)
{
    if (watched->busy || watched->due_ms > clock_steady_ms())
        return;
    watched->busy = true;
    watched->catalog = catalog_ref(catalog);
    watched->table = table;
    if (!pool_submit(watched->fetcher->pool, &watched->task)) {
        catalog_release(&watched->catalog);
        watched->busy = false;
    }
}

/* Forgets the sources that have not been wanted since the last call. */
static void sweep(struct schema_fetcher *fetcher)
{
    for (struct watched **link = &fetcher->all, *watched; (watched = *link);) {
        if (watched->wanted || watched->busy) {
            watched->wanted = false;
            link = &watched->next;
            continue;
        }
        *link = watched->next;
        map_remove(&fetcher->by_identity, slice_of(watched->identity));
        free(watched->identity);
        free(watched);
    }
}

static void look(void *context)
{
    struct schema_fetcher *fetcher = context;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(fetcher->gateway);
    for (const struct table *table = catalog->tables; table < catalog->tables + catalog->table_count;
         table++) {
        if (!table->remote)
            continue;
        struct watched *watched = watched_for(fetcher, table->remote);
        watched->wanted = true;
        start_if_due(watched, catalog, table);
    }
    sweep(fetcher);
}

struct schema_fetcher *schema_fetcher_start(struct gateway *gateway)
{
    struct schema_fetcher *fetcher = must_alloc(sizeof *fetcher);
    fetcher->gateway = gateway;
    fetcher->pool = pool_new("schema-fetch", MAX_DOWNLOADS, MAX_WAITING);
    fetcher->ticker = ticker_start("schema-timer", LOOK_EVERY_MS, look, fetcher);
    ticker_poke(fetcher->ticker);
    return fetcher;
}

void schema_fetcher_stop(struct schema_fetcher *fetcher)
{
    if (!fetcher)
        return;
    latch_set(&fetcher->stopping);
    ticker_stop(fetcher->ticker);
    pool_free(fetcher->pool);
    sweep(fetcher);
    map_release(&fetcher->by_identity);
    free(fetcher);
}
