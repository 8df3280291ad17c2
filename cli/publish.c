#include "cli/command.h"

#include "lib/config/document.h"
#include "lib/publish/publish.h"

enum { DEFAULT_ATTEMPTS = 20, MAX_ATTEMPTS = 100000 };

static const char *const attempt_columns[] = {"time", "table_name", "outcome", "rows", "message", NULL};

typedef bool publish_step(struct call *call, struct publisher *publisher, struct error *err);

static enum exit_code with_publisher(struct call *call, publish_step *step)
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    struct publisher *publisher = gateway ? publisher_open(gateway, NULL, &err) : NULL;
    bool succeeded =
        publisher &&
        (publisher_portal(publisher) || fail(&err, ERROR_CONFIG, "%s has no \"publish\"", call->config)) &&
        step(call, publisher, &err);
    publisher_close(publisher);
    if (!succeeded && (err.kind == ERROR_INVALID || err.kind == ERROR_NOT_FOUND))
        err.kind = ERROR_CONFIG; /* a wrong call */
    return succeeded ? EXIT_OK : call_failed(&err);
}

/* Takes the reference. */
static bool print_rows(const struct call *call, json_t *rows, const char *const *columns, const char *if_none)
{
    json_auto_t *owned = rows;
    if (rows && call_has(call, "json"))
        print_json(json_incref(rows));
    else if (json_array_size(rows))
        print_table(rows, columns);
    else if (rows)
        puts(if_none);
    return owned != NULL;
}

/* Each flag with a value sets the field of its name. */
static const struct flag add_flags[] = {
    {"notes", "TEXT", "The description."},
    {"accesslevel", "LEVEL", "public (the default), \"restricted public\" or non-public."},
    {"contact-name", "NAME", "Who answers for the data."},
    {"contact-email", "ADDRESS", "Where to reach them."},
    {"rights", "TEXT", "Terms of use, or why access is restricted."},
    {"accrualperiodicity", "TEXT", "How often the data changes, such as R/P1D."},
    {"tag-string", "TAGS", "Tags, with commas between."},
    {"owner-org", "ORG", "The CKAN organisation's name or id."},
    {"name", "NAME", "The name in the portal's address; by default the table's."},
    {"title", "TEXT", "The title; by default the table's name."},
    {"license-id", "ID", "A licence that the portal knows, such as cc-by."},
    {"columns", "NAMES", "Publish only these, with commas between; \"\" for all that are declared."},
    FLAG_JSON,
    {0},
};

static bool add(struct call *call, struct publisher *publisher, struct error *err)
{
    json_auto_t *fields = json_object();
    for (const struct flag *flag = add_flags; flag->name; flag++) {
        if (!flag->value || !call_has(call, flag->name))
            continue;
        char *field = arena_text(&call->arena, slice_of(flag->name));
        for (char *dash; (dash = strchr(field, '-'));)
            *dash = '_';
        if (json_object_set_new(fields, field, json_string(call_value(call, flag->name))) != 0)
            return fail(err, ERROR_CONFIG, "--%s is not UTF-8 text", flag->name);
    }
    json_auto_t *dataset =
        publisher_register(publisher, actor_of_process(), call->arguments.items[0], fields, err);
    if (dataset && call_has(call, "json"))
        print_json(json_incref(dataset));
    else if (dataset)
        print_line(stdout,
                   "Registered %s. A running server now publishes it at %s/dataset/%s, as does `landfall "
                   "publish run`.",
                   document_string(dataset, "table_name"), publisher_portal(publisher),
                   document_string(dataset, "name"));
    return dataset != NULL;
}

static bool list(struct call *call, struct publisher *publisher, struct error *err)
{
    static const char *const columns[] = {"table_name", "origin",      "name", "status",
                                          "package_id", "resource_id", NULL};
    static const char *const choice_columns[] = {"table_name", "origin", NULL};
    if (!call_has(call, "allowed"))
        return print_rows(call, publisher_datasets(publisher, err), columns, "No dataset is registered.");
    json_t *choices = json_array();
    bool is_whole = publisher_choices(publisher, choices, err);
    return print_rows(call, choices, choice_columns, "Nothing may be published.") && is_whole;
}

static json_t *named_or_all(const struct call *call, struct publisher *publisher, struct error *err)
{
    if (call->arguments.count == 0)
        return publisher_datasets(publisher, err);
    json_t *named = json_array();
    for (size_t i = 0; i < call->arguments.count; i++)
        json_array_append_new(named,
                              json_pack("{so}", "table_name", document_text(call->arguments.items[i])));
    return named;
}

static bool run(struct call *call, struct publisher *publisher, struct error *err)
{
    json_auto_t *datasets = named_or_all(call, publisher, err);
    if (!datasets)
        return false;
    json_t *attempts = json_array();
    size_t count = json_array_size(datasets), failed = 0;
    for (size_t i = 0; i < count; i++) {
        const char *table_name = document_string(json_array_get(datasets, i), "table_name");
        progress_show("Publishing", i, count);
        json_t *attempt = publisher_run(publisher, actor_of_process(), table_name, err);
        if (!attempt)
            fail_within(err, "%s", table_name);
        else if (json_array_append_new(attempts, attempt) == 0 && *document_string(attempt, "message"))
            fail(err, ERROR_UNAVAILABLE, "%s: %s", table_name, document_string(attempt, "message"));
        else
            continue;
        failed++;
    }
    progress_end();
    print_rows(call, attempts, attempt_columns, "Nothing was published.");
    return failed == 0;
}

static bool withdraw(struct call *call, struct publisher *publisher, struct error *err)
{
    if (!publisher_remove(publisher, actor_of_process(), call->arguments.items[0], err))
        return false;
    puts("Its extracts and its resource are deleted. The package stays on the portal.");
    return true;
}

static bool show_log(struct call *call, struct publisher *publisher, struct error *err)
{
    int64_t limit = DEFAULT_ATTEMPTS;
    const char *table_name = call->arguments.count ? call->arguments.items[0] : NULL;
    return call_int(call, "limit", 1, MAX_ATTEMPTS, &limit, err) &&
           print_rows(call, publisher_log(publisher, table_name, limit, err), attempt_columns,
                      "No attempt has been made.");
}

static enum exit_code run_add(struct call *call)
{
    return with_publisher(call, add);
}

static enum exit_code run_list(struct call *call)
{
    return with_publisher(call, list);
}

static enum exit_code run_run(struct call *call)
{
    return with_publisher(call, run);
}

static enum exit_code run_remove(struct call *call)
{
    return with_publisher(call, withdraw);
}

static enum exit_code run_log(struct call *call)
{
    return with_publisher(call, show_log);
}

static const struct command add_command = {
    .name = "add",
    .arguments = "TABLE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Register a dataset, or change some of its fields.",
    .example =
        "landfall publish add walking --notes \"Daily counts\" --owner-org city --tag-string transport",
    .flags = add_flags,
    .run = run_add,
};

static const struct command list_command = {
    .name = "list",
    .summary = "List the registered datasets.",
    .example = "landfall publish list --allowed",
    .flags = (const struct flag[]){{"allowed", NULL, "List what may be published instead."}, FLAG_JSON, {0}},
    .run = run_list,
};

static const struct command run_command = {
    .name = "run",
    .arguments = "[TABLE...]",
    .max_arguments = ANY_NUMBER,
    .summary = "Check the data now, and publish what has changed.",
    .example = "landfall publish run walking",
    .flags = (const struct flag[]){FLAG_JSON, {0}},
    .run = run_run,
};

static const struct command remove_command = {
    .name = "remove",
    .arguments = "TABLE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Delete a dataset's extracts and its resource, and stop publishing it.",
    .example = "landfall publish remove walking",
    .run = run_remove,
};

static const struct command log_command = {
    .name = "log",
    .arguments = "[TABLE]",
    .max_arguments = 1,
    .summary = "Show the latest attempts, with CKAN's own errors.",
    .example = "landfall publish log walking --limit 5",
    .flags = (const struct flag[]){{"limit", "N", "How many; 20 by default."}, FLAG_JSON, {0}},
    .run = run_log,
};

const struct command publish_command = {
    .name = "publish",
    .summary = "Publish tables to a CKAN open-data portal.",
    .example = "landfall publish add walking --notes \"Daily counts\" --owner-org city",
    .children = (const struct command *const[]){&add_command, &list_command, &run_command, &remove_command,
                                                &log_command, NULL},
};
