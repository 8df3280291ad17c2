#include "lib/sink/drivers.h"

#include "lib/sink/files.h"

/* Besides these, every store is a type of sink. */
static const struct sink_driver *const drivers[] = {
#if HAVE_KAFKA
    &kafka_driver,
#endif
    &pinot_driver,
};

static struct sink *open_driver(const struct sink_driver *driver, json_t *settings,
                                const struct option_scope *scope, struct error *err)
{
    void *config = arena_alloc(scope->arena, driver->config_size);
    struct sink *sink =
        options_read(scope, settings, driver->options, config, err) ? driver->open(config, scope, err) : NULL;
    if (sink)
        sink->driver = driver;
    return sink;
}

static struct sink *open_type(const char *type, json_t *settings, const struct option_scope *scope,
                              struct error *err)
{
    SCOPED(buf_release) struct buf known = {0};
    for (const struct store_driver *const *store = store_drivers; *store; store++) {
        if (strcmp((*store)->name, type) == 0)
            return files_open(*store, settings, scope, err);
        buf_printf(&known, "%s%s", known.len ? ", " : "", (*store)->name);
    }
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        if (strcmp(drivers[i]->name, type) == 0)
            return open_driver(drivers[i], settings, scope, err);
        buf_printf(&known, ", %s", drivers[i]->name);
    }
    option_fail(scope, "type", err, "this build has no \"%s\" sink; it has %s", type, buf_text(&known));
    return NULL;
}

struct sink *sink_open(const char *name, json_t *settings, const struct option_scope *scope,
                       struct error *err)
{
    static const struct option_spec type_option[] = {
        {.name = "type", .type = OPTION_STRING, .required = true}, {0}};
    const char *type;
    json_t *rest;
    struct sink *sink = options_read_some(scope, settings, type_option, &type, &rest, err)
                            ? open_type(type, rest, scope, err)
                            : NULL;
    if (sink)
        sink_set_name(sink, name);
    return sink;
}
