/* landfall check */
#include <strings.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/upgrade.h"
#include "lib/buffer/buffer.h"
#include "lib/catalog/fit.h"
#include "lib/config/document.h"
#include "lib/config/stand_in.h"
#include "lib/gateway/health.h"
#include "lib/publish/publish.h"
#include "lib/pull/pull.h"
#include "lib/sink/delta.h"
#include "lib/sink/landed.h"
#include "server/app.h"
#include "server/listener.h"
#include "server/tls.h"

struct findings {
    struct reporter reporter;
    json_t *errors, *warnings;
};

static void collect(struct reporter *reporter, bool is_error, const char *message)
{
    struct findings *findings = CONTAINER_OF(reporter, struct findings, reporter);
    json_array_append_new(is_error ? findings->errors : findings->warnings, document_text(message));
}

static void check_server_settings(const struct settings *settings, struct reporter *reporter)
{
    struct error err;
    if (!listener_check(settings->listen, &err))
        report_error(reporter, "%s: listen: %s", settings->scope.file, err.message);
    if (settings->metrics_listen && !listener_check(settings->metrics_listen, &err))
        report_error(reporter, "%s: metrics_listen: %s", settings->scope.file, err.message);
    const char *key = settings->tls.key;
    if (key && access(key, R_OK) < 0) {
        option_fail(&settings->scope, "tls.key", &err, "cannot read %s: %m", key);
        if (stand_in_excuses(&err))
            return;
    }
    struct tls *tls = settings->tls.certificate ? tls_open(&settings->tls, &err) : NULL;
    if (settings->tls.certificate && !tls)
        report_error(reporter, "%s", err.message);
    tls_close(tls);
}

/* Such as the meal.json.txt that Notepad saves. */
static void name_passed_over(const char *folder, struct reporter *reporter)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error reported_by_the_loader;
    folder_list(folder, &arena, &names, &reported_by_the_loader);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = path_join(&arena, folder, names.items[i]), *ending = strrchr(names.items[i], '.');
        struct stat status;
        bool is_expected = ending && (strcasecmp(ending, ".json") == 0 || strcmp(ending, ".md") == 0 ||
                                      strcmp(ending, ".pem") == 0);
        if (!is_expected && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            report_warning(reporter, "%s is passed over, as its name does not end in .json", path);
    }
}

static void check_grants(struct guard *guard, const struct catalog *catalog, struct reporter *reporter)
{
    for (size_t i = 0; i < policy_set_count(catalog->policies); i++) {
        const struct client *client = policy_set_client(catalog->policies, i);
        json_auto_t *description = guard_describe(guard, client);
        const char *table;
        json_t *rights;
        json_object_foreach (json_object_get(description, "grants"), table, rights) {
            /* Any other name may be that of a table to come. */
            struct hint hint = catalog_hint(catalog, slice_of(table));
            if (strcmp(table, "*") != 0 && !catalog_table(catalog, slice_of(table)))
                (*hint.text ? report_error
                            : report_warning)(reporter, "client %s has a grant on %s, which is not a table%s",
                                              client_name(client), table, hint.text);
        }
    }
}

static void check_buffers(const struct gateway *gateway, struct reporter *reporter)
{
    struct error err;
    struct log_size size;
    if (!buffer_check_orphans(gateway->settings->state, gateway->sinks, gateway->sink_count, &err) &&
        err.kind == ERROR_CONFIG)
        report_error(reporter, "%s", err.message);
    for (size_t i = 0; i < gateway->sink_count; i++) {
        struct sink *sink = gateway->sinks[i];
        if (sink->wrapped &&
            !(buffer_measure(sink, ALL_SEGMENTS, &size, &err) && buffer_check_losses(sink, &err)))
            (err.kind == ERROR_CONFIG ? report_error : report_warning)(reporter, "sink %s: %s", sink->name,
                                                                       err.message);
    }
}

/* A schema that a table cannot take has been reported as it was loaded, if that could be told. */
static void check_delta_tables(const struct table *table, bool may_connect, struct reporter *reporter)
{
    for (size_t i = 0; i < table->sink_count; i++) {
        struct sink *sink = table->sinks[i];
        struct error err;
        if (may_connect && !landed_check_folder(sink, table->name, true, &err))
            report_error(reporter, "table %s: %s", table->name, err.message);
        for (size_t k = 0; sink->delta && k < table->version_count; k++) {
            const struct columns *columns = table->versions[k].columns;
            if (columns &&
                !delta_would_take(sink_delta_table(sink, table->name), columns, may_connect, &err)) {
                report_error(reporter, "sink %s, table %s: %s", sink->name, table->name, err.message);
                break;
            }
        }
    }
}

static void check_sinks(struct gateway *gateway, json_t *report, struct reporter *reporter)
{
    json_auto_t *probed = health_probe_sinks(gateway);
    json_t *sinks = json_object_get(probed, "sinks"), *sink;
    size_t i;
    json_array_foreach (sinks, i, sink)
        if (!json_is_true(json_object_get(sink, "ok")))
            report_error(reporter, "sink %s: %s", json_string_value(json_object_get(sink, "name")),
                         json_string_value(json_object_get(sink, "error")));
    json_object_set(report, "sinks", sinks);
}

static enum exit_code examine(const struct call *call, json_t *report, struct reporter *reporter)
{
    struct error err;
    struct gateway *gateway = gateway_open(call->config, reporter, &err);
    SCOPED(app_release) struct app *app = gateway ? app_open(gateway, "http://localhost", &err) : NULL;
    if (!app) {
        report_error(reporter, "%s", err.message);
        return EXIT_USAGE;
    }
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    json_object_set_new(report, "tables", json_integer((json_int_t)catalog->table_count));
    json_object_set_new(report, "clients", json_integer((json_int_t)policy_set_count(catalog->policies)));
    check_server_settings(gateway->settings, reporter);
    app_examine_state(gateway, true, reporter);
    check_buffers(gateway, reporter);
    for (size_t i = 0; i < catalog->table_count; i++)
        table_advise(&catalog->tables[i], reporter);
    name_passed_over(gateway->settings->schemas, reporter);
    name_passed_over(gateway->settings->policies, reporter);
    check_grants(gateway->guard, catalog, reporter);
    pulls_check(app->pulls, call_has(call, "connect"), reporter);
    upgrade_advise(gateway, reporter);
    publisher_check(app->publisher, call_has(call, "connect"), reporter);
    for (size_t i = 0; i < catalog->table_count; i++)
        check_delta_tables(&catalog->tables[i], call_has(call, "connect"), reporter);
    json_auto_t *expiry = app_preview_expiry(app, call_has(call, "connect"), reporter);
    if (json_array_size(expiry))
        json_object_set(report, "expiry", expiry);
    bool is_broken = reporter->errors;
    if (call_has(call, "connect") && !app_probe_fleet(gateway, &err)) {
        report_error(reporter, "%s", err.message);
        is_broken |= err.kind == ERROR_CONFIG;
    }
    if (call_has(call, "connect"))
        check_sinks(gateway, report, reporter);
    return is_broken ? EXIT_USAGE : reporter->errors ? EXIT_FAILED : EXIT_OK;
}

static void print_each(const json_t *messages, const char *label)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        print_line(stderr, "%s: %s", label, json_string_value(json_array_get(messages, i)));
}

static void print_expiry(const json_t *entries)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        SCOPED(buf_release) struct buf what = {0};
        const json_t *entry = json_array_get(entries, i), *files = json_object_get(entry, "files");
        if (json_object_get(entry, "rows"))
            buf_printf(&what, "%lld rows in ", json_integer_value(json_object_get(entry, "rows")));
        if (files)
            buf_printf(&what, "%lld files", json_integer_value(files));
        print_line(
            stdout, "retention: table %s, sink %s: the next pass would delete %s that arrived before %s%s",
            document_string(entry, "table"), document_string(entry, "sink"), files ? buf_text(&what) : "all",
            document_string(entry, "before"), files ? "" : " (--connect counts it)");
    }
}

static enum exit_code run(struct call *call)
{
    if (call_has(call, "no-secrets") && call_has(call, "connect")) {
        struct error err;
        fail(&err, ERROR_CONFIG, "--connect needs the secrets, so it cannot go with --no-secrets");
        return call_failed(&err);
    }
    struct findings findings = {{collect}, json_array(), json_array()};
    if (call_has(call, "no-secrets"))
        stand_ins_allow(&findings.reporter);
    json_auto_t *report =
        json_pack("{s:b, s:o, s:o}", "ok", false, "errors", findings.errors, "warnings", findings.warnings);
    enum exit_code code = examine(call, report, &findings.reporter);
    json_object_set_new(report, "ok", json_boolean(code == EXIT_OK));
    if (call_has(call, "json")) {
        print_json(json_incref(report));
        return code;
    }
    print_each(findings.warnings, "warning");
    print_each(findings.errors, "error");
    print_expiry(json_object_get(report, "expiry"));
    if (json_object_get(report, "sinks"))
        print_table(json_object_get(report, "sinks"), (const char *[]){"name", "type", "ok", NULL});
    if (code == EXIT_OK)
        print_line(stdout, "OK: %lld tables, %lld clients",
                   json_integer_value(json_object_get(report, "tables")),
                   json_integer_value(json_object_get(report, "clients")));
    return code;
}

const struct command check_command = {
    .name = "check",
    .summary = "Check the settings, schemas, policies and state.",
    .description = "Exits 2 if any of them is broken, and 1 if only a probe fails. Warnings do not fail it.",
    .example = "landfall check --connect",
    .flags = (const struct flag[]){{"connect", NULL, "Also probe every sink, and the fleet's database."},
                                   {"no-secrets", NULL,
                                    "Warn of a secret that is not set, and check all the rest."},
                                   FLAG_JSON,
                                   {0}},
    .run = run,
};
