/* What a command asks of its command line. */
#include "cli/command.h"
#include "lib/base/clock.h"
#include "lib/base/typo.h"

const struct flag common_flags[] = {
    {"config", "FILE", "The settings; otherwise $LANDFALL_CONFIG, or ./landfall.json."},
    {"help", NULL, "Show this help."},
    {0},
};

static const struct flag *find_flag(const struct flag *flags, struct slice name)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++)
        if (slice_equal(name, slice_of(flag->name)))
            return flag;
    return NULL;
}

const struct flag *command_flag(const struct command *command, struct slice name)
{
    const struct flag *own = find_flag(command->flags, name);
    return own ? own : find_flag(common_flags, name);
}

const struct command *command_child(const struct command *group, const char *name)
{
    const struct command *const *child = group->children;
    while (*child && strcmp((*child)->name, name) != 0)
        child++;
    return *child;
}

const char *call_value(const struct call *call, const char *flag)
{
    const char *value = NULL;
    for (const struct given_flag *given = call->flags; given; given = given->next)
        if (strcmp(given->name, flag) == 0)
            value = given->value;
    return value;
}

bool call_has(const struct call *call, const char *flag)
{
    return call_value(call, flag) != NULL;
}

struct strings call_values(struct call *call, const char *flag)
{
    size_t max = 0;
    for (const struct given_flag *given = call->flags; given; given = given->next)
        max++;
    struct strings values = {arena_alloc(&call->arena, max * sizeof *values.items)};
    for (const struct given_flag *given = call->flags; given; given = given->next)
        if (strcmp(given->name, flag) == 0)
            values.items[values.count++] = given->value;
    return values;
}

bool call_int(const struct call *call, const char *flag, int64_t min, int64_t max, int64_t *out,
              struct error *err)
{
    const char *value = call_value(call, flag);
    return !value || (slice_to_int(slice_of(value), out) && *out >= min && *out <= max) ||
           fail(err, ERROR_CONFIG, "--%s must be a whole number from %lld to %lld", flag, (long long)min,
                (long long)max);
}

bool call_duration(const struct call *call, const char *flag, int64_t *out, struct error *err)
{
    const char *value = call_value(call, flag);
    return !value || duration_parse(slice_of(value), out) ||
           fail(err, ERROR_CONFIG, "--%s must be a duration such as 90s, 24h or 7d", flag);
}

bool call_time(const struct call *call, const char *flag, int64_t *out, struct error *err)
{
    const char *value = call_value(call, flag);
    return !value || time_parse(slice_of(value), out) ||
           fail(err, ERROR_CONFIG, "--%s must be a time such as 2026-03-01 or 2026-03-01T08:00:00Z", flag);
}

bool call_time_or_age(const struct call *call, const char *flag, int64_t *out, struct error *err)
{
    struct slice text = slice_of(call_value(call, flag));
    int64_t age;
    if (!slice_to_int(text, &age) && duration_parse(text, &age)) /* a bare number could be a year */
        *out = clock_now_ms() - age;
    else if (!call_time(call, flag, out, err))
        return false;
    *out -= text.len && !*out; /* 0 would mean no bound */
    return true;
}

static void print_error(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter;
    if (is_error)
        print_line(stderr, "landfall: warning: %s", message);
}

struct gateway *call_gateway(const struct call *call, struct error *err)
{
    return gateway_open(call->config, &(struct reporter){print_error}, err);
}

const struct table *call_table(const struct catalog *catalog, const char *name, struct error *err)
{
    const struct table *table = catalog_table(catalog, slice_of(name));
    if (table)
        return table;
    SCOPED(buf_release) struct buf known = {0};
    struct hint hint = {slice_of(name)};
    for (size_t i = 0; i < catalog->table_count; i++) {
        buf_printf(&known, "%s%s", i ? ", " : "", catalog->tables[i].name);
        typo_consider(&hint, catalog->tables[i].name);
    }
    fail(err, ERROR_CONFIG, "there is no table \"%s\"; the tables are: %s%s", name,
         known.len ? buf_text(&known) : "none", hint.text);
    return NULL;
}

enum exit_code call_failed(const struct error *err)
{
    progress_end();
    print_line(stderr, "landfall: %s", err->message);
    return err->kind == ERROR_CONFIG ? EXIT_USAGE : EXIT_FAILED;
}

struct sink *call_file_sink(const struct call *call, const char *flag, const struct gateway *gateway,
                            const struct table *table, struct error *err)
{
    const char *name = call_value(call, flag);
    struct sink *sink = name ? gateway_sink(gateway, name) : table_file_sink(table);
    if (sink && sink->store)
        return sink;
    struct hint hint = {slice_of(name)};
    for (size_t i = 0; name && !sink && i < gateway->sink_count; i++)
        typo_consider(&hint, gateway->sinks[i]->name);
    if (name)
        error_set(err, ERROR_CONFIG, "--%s: no sink named %s keeps files%s", flag, name, hint.text);
    else
        error_set(err, ERROR_CONFIG, "none of the sinks of %s keeps files", table->name);
    return NULL;
}
