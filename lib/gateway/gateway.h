/* A gateway's folder, opened: what the server and every command work on. */
#pragma once

#include "lib/base/pool.h"
#include "lib/buffer/column_files.h"
#include "lib/catalog/load.h"
#include "lib/policy/guard.h"
#include "lib/quarantine/quarantine.h"
#include "lib/state/lease.h"

struct ingest;
enum via { VIA_UPLOAD, VIA_PULL, VIA_REPLAY };

/* Hears of each finished delivery. It must not block. Threads: any. */
struct delivery_observer {
    void (*finished)(void *context, const struct ingest *ingest, enum via via);
    void *context;
};

/* All of this stays fixed from open to close, and may be used from any thread. */
struct gateway {
    struct settings *settings; /* as at the start: only the catalog follows later changes */
    struct state *state;
    struct sink **sinks;
    size_t sink_count;
    struct sink *quarantine_sink;
    struct quarantine *quarantine;
    struct receipts *receipts;
    struct guard *guard;
    struct audit *audit;
    struct blocklist *blocklist;
    struct budget budget;
    struct pool *workers;              /* one a core, for work that only computes */
    struct pool *waiters;              /* for work that waits on a disk or a network */
    struct delivery_observer observer; /* optional; set before the first delivery */

    /* The gateway's own. */
    struct load_base base;
    struct column_finder column_finder;
    pthread_mutex_t catalog_mutex; /* only the watch changes the catalog, so it reads without this */
    struct catalog *catalog;
    struct watch *watch;
};

/* Reads settings, schemas and policies, and writes nothing, so it works beside a running server; buffered
 * sinks deliver directly. Broken settings fail it, and broken schemas and policies are only reported.
 * From here on, nothing that the process makes is open to users outside its group. */
struct gateway *gateway_open(const char *config_path, struct reporter *reporter, struct error *err);

/* For the server: starts the guard and the buffers, and follows changes to the folder. */
bool gateway_start(struct gateway *gateway, struct error *err);

/* For a command that is about to land records. */
bool gateway_prepare_to_land(struct gateway *gateway, struct error *err);

/* Reloads now, on the watching thread. */
void gateway_reload(struct gateway *gateway);

void gateway_release(struct gateway **reference); /* for SCOPED(); NULL is fine */

/* The newest snapshot. Ownership: catalog_release() it. */
struct catalog *gateway_catalog(struct gateway *gateway);

/* NULL if there is none of that name. */
struct sink *gateway_sink(const struct gateway *gateway, const char *name);

/* Where data goes when the settings do not say: the sink named "landing", or else the only one, or NULL. */
struct sink *gateway_default_sink(const struct gateway *gateway);

/* The store of the sink with that name, or NULL. For no name it is where the gateway keeps files of its own:
 * the quarantine's, or else the first that there is. */
struct store *gateway_store(const struct gateway *gateway, const char *sink);

/* Refreshes the copies of the catalog's remote schemas, in the background. NULL is fine to stop. */
struct schema_fetcher *schema_fetcher_start(struct gateway *gateway);
void schema_fetcher_stop(struct schema_fetcher *fetcher);
