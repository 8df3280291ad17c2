#include "lib/gateway/gateway.h"

#include <sys/stat.h>

#include "lib/audit/audit.h"
#include "lib/base/name.h"
#include "lib/block/blocklist.h"
#include "lib/buffer/buffer.h"
#include "lib/catalog/hash_keys.h"
#include "lib/gateway/watch.h"
#include "lib/sink/drivers.h"

/* More workers than cores, so that a few huge bodies do not make every ordinary batch wait its turn. */
enum { WORKERS_A_CORE = 3, WAITERS = 64, MAX_WAITING_TASKS = 8192 };

struct sink *gateway_sink(const struct gateway *gateway, const char *name)
{
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (strcmp(gateway->sinks[i]->name, name) == 0)
            return gateway->sinks[i];
    return NULL;
}

struct sink *gateway_default_sink(const struct gateway *gateway)
{
    return gateway->sink_count == 1 ? gateway->sinks[0] : gateway_sink(gateway, DEFAULT_SINK);
}

struct store *gateway_store(const struct gateway *gateway, const char *sink)
{
    const struct sink *chosen = sink ? gateway_sink(gateway, sink) : gateway->quarantine_sink;
    struct store *store = chosen ? chosen->store : NULL;
    for (size_t i = 0; !store && !sink && i < gateway->sink_count; i++)
        store = gateway->sinks[i]->store;
    return store;
}

static const struct option_spec buffer_option[] = {
    {.name = "buffer",
     .type = OPTION_JSON,
     .help = "Answers 202 from a log on disk, and delivers later. `true` takes the defaults."},
    {0},
};
DESCRIBE_OPTIONS(buffer_option, "settings.sinks.*");

static struct sink *open_sink(const struct settings *settings, const char *name, json_t *entry,
                              struct error *err)
{
    struct option_scope sinks = option_scope_enter(&settings->scope, "sinks");
    struct option_scope scope = option_scope_enter(&sinks, name);
    json_t *buffer = NULL, *rest;
    if (!name_is_valid(slice_of(name))) {
        option_fail(&scope, NULL, err, "a sink's name is made of " NAME_RULE);
        return NULL;
    }
    struct sink *sink = options_read_some(&scope, entry, buffer_option, &buffer, &rest, err)
                            ? sink_open(name, rest, &scope, err)
                            : NULL;
    if (sink && sink->delta && json_is_false(buffer)) {
        option_fail(&scope, "buffer", err, "a Delta sink is always buffered");
        sink_close(sink);
        return NULL;
    }
    if (sink && sink->delta && !buffer)
        buffer = json_true();
    if (!sink || !buffer || json_is_false(buffer))
        return sink;
    struct option_scope inner = option_scope_enter(&scope, "buffer");
    return buffer_open(sink, buffer, &inner, settings->state, err);
}

static struct columns *find_columns(struct column_finder *finder, const char *name, const char *version)
{
    SCOPED(catalog_release)
    struct catalog *catalog = gateway_catalog(CONTAINER_OF(finder, struct gateway, column_finder));
    const struct table *table = catalog_table(catalog, slice_of(name));
    for (size_t i = 0; table && version && i < table->version_count; i++)
        if (table->versions[i].columns && strcmp(table->versions[i].name, version) == 0)
            return columns_ref(table->versions[i].columns);
    return NULL;
}

static bool open_sinks(struct gateway *gateway, struct error *err)
{
    struct settings *settings = gateway->settings;
    gateway->sinks = arena_alloc(&settings->arena, json_object_size(settings->sinks) * sizeof(struct sink *));
    const char *name;
    json_t *entry;
    json_object_foreach (settings->sinks, name, entry) {
        struct sink *sink = open_sink(settings, name, entry, err);
        if (!sink)
            return false;
        if (sink->wrapped)
            buffer_give_receipts(sink, gateway->receipts);
        gateway->sinks[gateway->sink_count++] = sink;
        if (sink->wrapped)
            buffer_find_columns(sink, &gateway->column_finder);
    }
    gateway->column_finder.find = find_columns;
    return true;
}

static bool open_quarantine(struct gateway *gateway, struct error *err)
{
    const struct settings *settings = gateway->settings;
    struct sink *sink =
        settings->quarantine ? gateway_sink(gateway, settings->quarantine) : gateway_default_sink(gateway);
    if (!sink && settings->quarantine)
        return option_fail(&settings->scope, "quarantine", err, "there is no sink \"%s\"",
                           settings->quarantine);
    /* A quarantine that cannot be listed or replayed is never chosen by default. */
    if (!sink || (!sink->store && !settings->quarantine))
        return option_fail(&settings->scope, "quarantine", err, "name the sink that keeps refused data");
    if (strcmp(sink_type(sink), "pinot") == 0)
        return option_fail(&settings->scope, "quarantine", err, "Pinot cannot keep refused data");
    gateway->quarantine_sink = sink;
    gateway->quarantine = quarantine_open(sink, gateway->state, settings->limits.quarantine_bytes);
    return true;
}

static struct store *find_store(void *gateway, const char *sink)
{
    return gateway_store(gateway, sink);
}

static bool open_audit(struct gateway *gateway, struct error *err)
{
    struct option_scope scope = option_scope_enter(&gateway->settings->scope, "audit");
    gateway->audit = audit_open(gateway->state);
    return audit_configure(gateway->audit, gateway->settings->audit, &scope, find_store, gateway, err);
}

static bool open_parts(struct gateway *gateway, struct reporter *reporter, struct error *err)
{
    const struct settings *settings = gateway->settings;
    gateway->state = must_alloc(sizeof *gateway->state);
    *gateway->state = (struct state){settings->state, settings->fleet.postgres ? &settings->fleet : NULL};
    gateway->receipts = receipts_open(gateway->state, &settings->receipts);
    gateway->blocklist = blocklist_new(gateway->state);
    gateway->budget.limit = (size_t)settings->limits.memory_bytes;
    gateway->workers = pool_new("worker", WORKERS_A_CORE * core_count(), MAX_WAITING_TASKS);
    gateway->waiters = pool_new("waiter", WAITERS, MAX_WAITING_TASKS);
    if (!open_sinks(gateway, err) || !open_quarantine(gateway, err) || !open_audit(gateway, err))
        return false;
    struct guard_config guard = {gateway->state, settings->trusted_proxies, settings->jwt_leeway_ms};
    if (!(gateway->guard = guard_new(&guard, err)))
        return false;
    gateway->watch = watch_new(gateway);
    gateway->base =
        (struct load_base){settings, gateway->sinks, gateway->sink_count, gateway_default_sink(gateway)};
    gateway->catalog = catalog_load(&(struct load){gateway->base, settings, .reporter = reporter}, err);
    if (gateway->catalog)
        guard_adopt(gateway->guard, gateway->catalog->policies);
    return gateway->catalog != NULL;
}

struct gateway *gateway_open(const char *config_path, struct reporter *reporter, struct error *err)
{
    umask(umask(S_IRWXO) | S_IRWXO);
    struct gateway *gateway = must_alloc(sizeof *gateway);
    gateway->settings = settings_load(config_path, err);
    if (!gateway->settings || !open_parts(gateway, reporter, err))
        gateway_release(&gateway);
    return gateway;
}

bool gateway_prepare_to_land(struct gateway *gateway, struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    return hash_keys_remember(catalog, gateway->settings->state, err);
}

bool gateway_start(struct gateway *gateway, struct error *err)
{
    const char *state = gateway->settings->state;
    if (!folder_make(state, err) || !buffer_check_orphans(state, gateway->sinks, gateway->sink_count, err) ||
        !gateway_prepare_to_land(gateway, err) || !guard_start(gateway->guard, err))
        return false;
    quarantine_start(gateway->quarantine);
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->wrapped && !buffer_start(gateway->sinks[i], gateway->quarantine, err))
            return false;
    if (!receipts_start(gateway->receipts, err))
        return false;
    audit_start(gateway->audit);
    watch_start(gateway->watch);
    return true;
}

void gateway_reload(struct gateway *gateway)
{
    watch_force(gateway->watch);
}

struct catalog *gateway_catalog(struct gateway *gateway)
{
    LOCKED(&gateway->catalog_mutex);
    return catalog_ref(gateway->catalog);
}

void gateway_release(struct gateway **reference)
{
    struct gateway *gateway = *reference;
    *reference = NULL;
    if (!gateway)
        return;
    watch_free(gateway->watch);
    pool_free(gateway->workers);
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->wrapped)
            buffer_stop_draining(gateway->sinks[i]);
    pool_free(gateway->waiters);
    audit_release(&gateway->audit);
    quarantine_close(gateway->quarantine);
    for (size_t i = 0; i < gateway->sink_count; i++)
        sink_close(gateway->sinks[i]);
    receipts_close(gateway->receipts);
    guard_free(gateway->guard);
    blocklist_free(gateway->blocklist);
    catalog_release(&gateway->catalog);
    if (gateway->state)
        session_end(gateway->state);
    free(gateway->state);
    settings_free(gateway->settings);
    free(gateway);
}
