#include "cli/send_simulate.h"

#include "lib/client/scenario.h"

struct simulation {
    struct call *call;
    const struct send_client *client;
    struct strings chosen; /* scenarios; none means all */
    int64_t rounds;
    json_t *rows;
    size_t sent, failed;
};

/* People also write "missing field" and "missing_field". */
static bool names_scenario(const char *name, const struct scenario *scenario)
{
    const char *wanted = scenario->name;
    for (; *name && (*name == *wanted || (*wanted == '-' && strchr(" _", *name))); name++)
        wanted++;
    return !*name && !*wanted;
}

static bool is_chosen(const struct simulation *simulation, const struct scenario *scenario)
{
    for (size_t i = 0; i < simulation->chosen.count; i++)
        if (names_scenario(simulation->chosen.items[i], scenario))
            return true;
    return !simulation->chosen.count;
}

static bool check_scenario_names(struct strings names, struct error *err)
{
    for (size_t i = 0; i < names.count; i++) {
        SCOPED(buf_release) struct buf known = {0};
        const struct scenario *scenario = scenarios;
        for (; scenario->name && !names_scenario(names.items[i], scenario); scenario++)
            buf_printf(&known, "%s%s", known.len ? ", " : "", scenario->name);
        if (!scenario->name)
            return fail(err, ERROR_CONFIG, "there is no scenario %s; choose from %s", names.items[i],
                        buf_text(&known));
    }
    return true;
}

static bool run_scenario(struct simulation *simulation, const struct scenario *scenario,
                         struct subject subject, struct error *err)
{
    struct trial trial = {.passed = true};
    size_t sent = 0;
    for (; trial.passed && subject.round < (size_t)simulation->rounds; subject.round++) {
        progress_show(subject.table, subject.round, (uint64_t)simulation->rounds);
        if (!scenario_try(scenario, simulation->client, &subject, &trial, err))
            return false;
        sent += !trial.skipped;
    }
    bool failed = !trial.skipped && !trial.passed;
    simulation->sent += sent;
    simulation->failed += failed;
    json_array_append_new(
        simulation->rows,
        json_pack("{s:s, s:s, s:I, s:I, s:o, s:s, s:o}", "table", subject.table, "scenario", scenario->name,
                  "sent", (json_int_t)sent, "expected", (json_int_t)scenario->status, "status",
                  trial.skipped ? json_null() : json_integer(trial.status), "result",
                  trial.skipped ? "skipped"
                  : failed      ? "failed"
                                : "ok",
                  "detail", document_text(failed ? trial.detail : slice_of(trial.skipped).ptr)));
    return true;
}

static bool run_table(struct simulation *simulation, const json_t *table, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct subject subject = {
        .table = json_string_value(json_object_get(table, "name")),
        .body_bytes = json_integer_value(json_object_get(table, "body_bytes")),
    };
    if (!(subject.schema = send_get_schema(simulation->client, subject.table, &arena, err)))
        return fail_within(err, "%s", subject.table);
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
        if (is_chosen(simulation, scenario) && !run_scenario(simulation, scenario, subject, err))
            return false;
    return true;
}

static bool may_write(const json_t *table)
{
    const json_t *grants = json_object_get(table, "grants");
    for (size_t i = 0; i < json_array_size(grants); i++)
        if (slice_equal(slice_of(json_string_value(json_array_get(grants, i))), SLICE("write")))
            return json_is_string(json_object_get(table, "name"));
    return false;
}

static json_t *find_table(const json_t *tables, const char *name)
{
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        if (may_write(table) && strcasecmp(json_string_value(json_object_get(table, "name")), name) == 0)
            return table;
    }
    return NULL;
}

static bool run_tables(struct simulation *simulation, struct error *err)
{
    json_auto_t *listing = send_get_tables(simulation->client, err);
    if (!listing)
        return false;
    const json_t *tables = json_object_get(listing, "tables");
    struct strings names = simulation->call->arguments;
    for (size_t i = 0; i < names.count; i++)
        if (!find_table(tables, names.items[i]))
            return fail(err, ERROR_CONFIG, "there is no table %s that this key may write to", names.items[i]);
    for (size_t i = 0; i < (names.count ? names.count : json_array_size(tables)); i++) {
        const json_t *table = names.count ? find_table(tables, names.items[i]) : json_array_get(tables, i);
        if (may_write(table) && !run_table(simulation, table, err))
            return false;
    }
    return simulation->sent || fail(err, ERROR_INVALID,
                                    "nothing was sent: this needs a table that the key may write to, with "
                                    "\"examples\" in its schema");
}

enum exit_code send_simulate(struct call *call, const struct send_client *client)
{
    static const char *const columns[] = {"table",  "scenario", "sent",   "expected",
                                          "status", "result",   "detail", NULL};
    json_auto_t *rows = json_array();
    struct simulation simulation = {call, client, call_values(call, "scenario"), .rounds = 1, .rows = rows};
    struct error err;
    bool finished = check_scenario_names(simulation.chosen, &err) &&
                    call_int(call, "count", 1, INT32_MAX, &simulation.rounds, &err) &&
                    run_tables(&simulation, &err);
    progress_end();
    if (call_has(call, "json")) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            print_json(json_incref(json_array_get(rows, i)));
    } else if (json_array_size(rows)) {
        print_table(rows, columns);
    }
    return !finished ? call_failed(&err) : simulation.failed ? EXIT_FAILED : EXIT_OK;
}
