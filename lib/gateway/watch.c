#include "lib/gateway/watch.h"

#include <malloc.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/catalog/hash_keys.h"
#include "lib/catalog/load.h"
#include "lib/catalog/refused.h"
#include "lib/gateway/edits.h"
#include "lib/record/edited.h"

enum { POLL_MS = 400, MAX_FOLDER_DEPTH = 8 };

struct fingerprints {
    uint64_t settings, schemas, policies;
};

struct watch {
    struct gateway *gateway;
    struct ticker *ticker;
    atomic_bool forced;
    struct fingerprints seen;
    json_t *digests;           /* of the files, as the audit trail has heard of them */
    struct settings *reloaded; /* the last good settings, if they are newer than the gateway's */
    struct refused *refused;   /* NULL unless those on disk are; a change to the schemas may make them fit */
    pthread_mutex_t mutex;     /* held to change `reloaded`, and by other threads to read it */
};

static struct metric reload_failures = {
    .name = "landfall_reload_failures_total",
    .help = "Broken settings, schemas and policies that a start or reload met.",
    .type = METRIC_COUNTER,
};

static void log_finding(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter;
    log_event(is_error ? LOG_ERROR : LOG_WARNING, "config_problem", LOG_TEXT("message", message));
    series_add(metric_series(&reload_failures, NULL), is_error);
}

struct reporter watch_reporter(void)
{
    metric_series(&reload_failures, NULL);
    return (struct reporter){log_finding};
}

/* Changes whenever a file at or under the path does. Links are followed. */
static uint64_t fingerprint(const char *path, int depth)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return 0;
    if (!S_ISDIR(status.st_mode)) {
        const int64_t facts[] = {(int64_t)slice_hash(slice_of(path)), (int64_t)status.st_ino, status.st_size,
                                 status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
        return slice_hash((struct slice){(const char *)facts, sizeof facts});
    }
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names;
    struct error ignored;
    if (depth == MAX_FOLDER_DEPTH || !folder_list(path, &arena, &names, &ignored))
        return 0;
    uint64_t sum = 1;
    for (size_t i = 0; i < names.count; i++)
        sum += fingerprint(path_join(&arena, path, names.items[i]), depth + 1);
    return sum;
}

static struct fingerprints look(const struct settings *settings)
{
    SCOPED(heap_release) char *fetched = must_printf("%s/schemas", settings->state);
    struct fingerprints now = {
        .settings = fingerprint(settings->scope.file, 0),
        .schemas = fingerprint(settings->schemas, 0) + fingerprint(fetched, 0),
        .policies = fingerprint(settings->policies, 0),
    };
    for (size_t i = 0; i < settings->mapping_count; i++)
        now.schemas += fingerprint(settings->mappings[i].folder, 0);
    return now;
}

static void note_what_needs_a_restart(json_t *running, json_t *written)
{
    json_auto_t *both = json_copy(running);
    json_object_update(both, written);
    const char *key;
    json_t *value;
    json_object_foreach (both, key, value)
        if (strcmp(key, "defaults") != 0 && strcmp(key, "tables") != 0 && strcmp(key, "$schema") != 0 &&
            !json_equal(json_object_get(running, key), json_object_get(written, key)))
            log_event(LOG_WARNING, "restart_needed", LOG_TEXT("setting", key),
                      LOG_TEXT("message", "this setting has changed, and takes effect after a restart"));
}

/* NULL if the settings on disk are broken. */
static struct catalog *load_with_new_settings(struct watch *watch, struct load load)
{
    struct error err;
    const char *path = watch->gateway->settings->scope.file;
    struct slice in_use = load.settings->text;
    struct settings *settings = settings_load(path, &err);
    load.settings = settings;
    refused_free(watch->refused);
    watch->refused = NULL;
    struct catalog *catalog = settings ? catalog_load(&load, &err) : NULL;
    if (!catalog) {
        report_error(load.reporter, "%s (the last good settings stay in use)", err.message);
        settings_free(settings);
        SCOPED(buf_release) struct buf written = {0};
        file_read(path, &written, &err);
        watch->refused = refused_compare(in_use, buf_slice(&written));
        return NULL;
    }
    note_what_needs_a_restart(watch->gateway->settings->document, settings->document);
    LOCKED(&watch->mutex);
    settings_free(watch->reloaded);
    watch->reloaded = settings;
    return catalog;
}

static void install(struct gateway *gateway, struct catalog *catalog, bool has_new_policies)
{
    if (has_new_policies)
        guard_adopt(gateway->guard, catalog->policies);
    SCOPED(catalog_release) struct catalog *old = NULL;
    LOCKED(&gateway->catalog_mutex);
    old = gateway->catalog;
    gateway->catalog = catalog;
}

static void reload(struct watch *watch, struct fingerprints now, bool forced)
{
    struct gateway *gateway = watch->gateway;
    struct reporter reporter = watch_reporter();
    SCOPED(catalog_release) struct catalog *previous = catalog_ref(gateway->catalog);
    bool new_schemas = now.schemas != watch->seen.schemas;
    bool new_settings = forced || now.settings != watch->seen.settings || (watch->refused && new_schemas);
    struct load load = {
        .base = gateway->base,
        .settings = watch->reloaded ? watch->reloaded : gateway->settings,
        .previous = previous,
        .keep_schemas = !new_settings && !new_schemas,
        .keep_policies = !forced && now.policies == watch->seen.policies,
        .reporter = &reporter,
    };
    struct error err;
    struct catalog *catalog = new_settings ? load_with_new_settings(watch, load) : NULL;
    load.refused = watch->refused;
    load.settings_in_use = true;
    if (!catalog && !(catalog = catalog_load(&load, &err))) {
        /* Whatever is wrong with the tables, it must not keep a revoked key alive. */
        report_error(&reporter, "%s (the tables stay as they were)", err.message);
        catalog = catalog_with_new_policies(&load);
    }
    if (!hash_keys_remember(catalog, gateway->settings->state, &err))
        report_error(&reporter, "%s", err.message);
    install(gateway, catalog, catalog->policies != previous->policies);
    edits_notice(gateway, &watch->digests);
    log_event(LOG_INFO, "reloaded", LOG_TEXT("trigger", forced ? "signal" : "change"),
              LOG_NUMBER("tables", catalog->table_count),
              LOG_NUMBER("clients", policy_set_count(catalog->policies)),
              LOG_NUMBER("errors", reporter.errors));
}

static void poll_folder(void *context)
{
    struct watch *watch = context;
    bool forced = atomic_exchange(&watch->forced, false);
    struct fingerprints now = look(watch->gateway->settings);
    if (policy_set_is_stale(watch->gateway->catalog->policies))
        watch->seen.policies = ~now.policies;
    if (forced || memcmp(&now, &watch->seen, sizeof now) != 0) {
        reload(watch, now, forced);
        malloc_trim(0);
    }
    watch->seen = now;
}

struct watch *watch_new(struct gateway *gateway)
{
    struct watch *watch = must_alloc(sizeof *watch);
    watch->gateway = gateway;
    watch->seen = look(gateway->settings);
    return watch;
}

void watch_start(struct watch *watch)
{
    edits_notice(watch->gateway, &watch->digests);
    watch->ticker = ticker_start("watch", POLL_MS, poll_folder, watch);
}

void watch_force(struct watch *watch)
{
    watch->forced = true;
    ticker_poke(watch->ticker);
}

struct digest watch_settings_digest(struct watch *watch)
{
    static const char *const own[] = {"listen", "metrics_listen", "state", "loops", "fleet", "$schema"};
    static const char *const reloadable[] = {"defaults", "tables"};
    const struct settings *running = watch->gateway->settings;
    struct error ignored; /* both texts have been parsed before */
    LOCKED(&watch->mutex);
    json_auto_t *in_use = edited_parse(running->text, "", &ignored);
    json_auto_t *newest = edited_parse((watch->reloaded ?: running)->text, "", &ignored);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        json_object_del(in_use, own[i]);
    for (size_t i = 0; i < COUNT_OF(reloadable); i++)
        json_object_set(in_use, reloadable[i], json_object_get(newest, reloadable[i]) ?: json_null());
    SCOPED(heap_release) char *text = json_dumps(in_use, JSON_COMPACT | JSON_SORT_KEYS);
    return sha256(slice_of(text));
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    ticker_stop(watch->ticker);
    settings_free(watch->reloaded);
    refused_free(watch->refused);
    json_decref(watch->digests);
    free(watch);
}
