/* landfall rejects */
#include <signal.h>

#include "cli/schema_flags.h"
#include "lib/base/clock.h"
#include "lib/base/name.h"
#include "lib/decode/body.h"
#include "lib/rejects/replay.h"
#include "lib/usage/usage.h"

#define FILTER_FLAGS \
    {"client", "NAME", "Only this client's."}, \
        {"cause", "ID", "Only those of this cause, by the id that `rejects list` gives it."}, \
        {"since", "TIME", "Only from this time on, or an age such as 24h."}, \
    { \
        "until", "TIME", "Only before this time, or older than an age such as 30d." \
    }

/* What each of these commands works on. */
struct scene {
    struct gateway *gateway;
    struct catalog *catalog;
    struct reject_index *index;
    const struct table *table; /* NULL for one that has been deleted */
    struct selection selection;
};

static void scene_release(struct scene *scene)
{
    catalog_release(&scene->catalog);
    gateway_release(&scene->gateway);
}

/* A table that has been deleted is known for as long as it has rejects. */
static bool find_table(struct scene *scene, const char *name, struct error *err)
{
    struct error unknown;
    scene->table = call_table(scene->catalog, name, &unknown);
    scene->selection.filter.table = scene->table ? scene->table->name : name;
    if (scene->table)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    struct reject_page page = {0};
    if (name_is_valid(slice_of(name)) &&
        !(index_refresh(scene->index, name, err) &&
          index_select(scene->index, &(struct reject_filter){.table = name}, 1, &arena, &page, err)))
        return false;
    *err = unknown;
    return page.count > 0;
}

static bool set_scene(struct scene *scene, const struct call *call, struct error *err)
{
    struct selection *selection = &scene->selection;
    if (call->arguments.count)
        selection->ids = (struct strings){call->arguments.items + 1, call->arguments.count - 1};
    selection->actor = actor_of_process();
    selection->filter.client = call_value(call, "client");
    selection->filter.cause = call_value(call, "cause");
    selection->filter.state = call_has(call, "replayed") ? REJECT_REPLAYED : REJECT_ANY;
    if (!call_time_or_age(call, "since", &selection->filter.since_ms, err) ||
        !call_time_or_age(call, "until", &selection->filter.until_ms, err) ||
        !(scene->gateway = call_gateway(call, err)))
        return false;
    scene->catalog = gateway_catalog(scene->gateway);
    scene->index = quarantine_index(scene->gateway->quarantine, err);
    return scene->index && (!call->arguments.count || find_table(scene, call->arguments.items[0], err));
}

static bool refresh(struct scene *scene, const char *table, struct error *err)
{
    scene->selection.filter.table = table;
    return index_refresh(scene->index, table, err);
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "-";
}

static long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_page(const char *table, const json_t *page)
{
    const json_t *causes = json_object_get(page, "causes");
    if (json_array_size(causes)) {
        print_line(stdout, "%s: the commonest causes", table);
        print_table(causes, (const char *[]){"count", "pointer", "keyword", "message", "id", NULL});
        if (number_at(page, "cause_count") > (long long)json_array_size(causes))
            print_line(stdout, "There are more causes: --causes %lld", number_at(page, "cause_count"));
        putchar('\n');
    }
    print_line(stdout, "%s: the newest rejects", table);
    print_table(json_object_get(page, "rejects"),
                (const char *[]){"id", "time", "client", "bytes", "replayed", "detail", NULL});
    if (json_is_string(json_object_get(page, "next")))
        print_line(stdout, "There are more: --cursor %s", text_at(page, "next"));
}

/* Those that have rejects, deleted or not. */
static bool find_all_tables(struct scene *scene, struct arena *arena, struct strings *out, struct error *err)
{
    for (size_t i = 0; i < scene->catalog->table_count; i++)
        if (!index_refresh(scene->index, scene->catalog->tables[i].name, err))
            return false;
    return index_survey(scene->index, true, err) && index_tables(scene->index, arena, out, err);
}

static enum exit_code run_list(struct call *call)
{
    SCOPED(scene_release) struct scene scene = {0};
    struct error err;
    int64_t limit = 20, causes = USUAL_CAUSES;
    if (!call_int(call, "limit", 1, 100000, &limit, &err) ||
        !call_int(call, "causes", 1, INT32_MAX, &causes, &err) || !set_scene(&scene, call, &err))
        return call_failed(&err);
    struct uuid cursor;
    if (call_has(call, "cursor") && !uuid_parse(slice_of(call_value(call, "cursor")), &cursor)) {
        fail(&err, ERROR_CONFIG, "--cursor must be the id that an earlier page ended with");
        return call_failed(&err);
    }
    scene.selection.filter.past_id = call_has(call, "cursor") ? cursor.text : NULL;
    SCOPED(arena_release) struct arena arena = {0};
    const char *named = scene.selection.filter.table;
    struct strings tables = {&named, 1};
    if (!named && !find_all_tables(&scene, &arena, &tables, &err))
        return call_failed(&err);
    bool found = false;
    for (size_t i = 0; i < tables.count; i++) {
        const char *table = tables.items[i];
        json_auto_t *page =
            refresh(&scene, table, &err)
                ? rejects_page(scene.gateway, &scene.selection.filter, (size_t)limit, (size_t)causes, &err)
                : NULL;
        if (!page)
            return call_failed(&err);
        json_object_set_new(page, "table", json_string(table));
        bool has_any = json_array_size(json_object_get(page, "rejects"));
        if (call_has(call, "json") && (has_any || named)) {
            print_json(json_incref(page));
        } else if (has_any) {
            fputs(found ? "\n" : "", stdout);
            print_page(table, page);
        }
        found |= has_any;
    }
    if (!found && !call_has(call, "json"))
        puts("No rejects.");
    return EXIT_OK;
}

static void print_errors(const json_t *errors)
{
    if (json_array_size(errors))
        print_table(errors, (const char *[]){"record", "line", "pointer", "keyword", "message", NULL});
}

static enum exit_code run_show(struct call *call)
{
    enum { PREVIEW_BYTES = 2048 };
    SCOPED(scene_release) struct scene scene = {0};
    SCOPED(buf_release) struct buf body = {0};
    struct error err;
    if (!set_scene(&scene, call, &err) || !refresh(&scene, scene.selection.filter.table, &err))
        return call_failed(&err);
    scene.selection.filter.id = call->arguments.items[1];
    json_auto_t *reject = rejects_show(scene.gateway, &scene.selection.filter, scene.selection.actor,
                                       call_has(call, "body") ? 0 : PREVIEW_BYTES, &body, &err);
    if (!reject)
        return call_failed(&err);
    if (call_has(call, "body")) {
        fwrite(buf_text(&body), 1, body.len, stdout);
    } else if (call_has(call, "json")) {
        print_json(json_incref(reject));
    } else {
        static const char *const facts[] = {"id",           "time",  "client", "zone", "schema_version",
                                            "content_type", "detail"};
        for (size_t i = 0; i < COUNT_OF(facts); i++)
            print_line(stdout, "%-15s %s", facts[i], text_at(reject, facts[i]));
        print_line(stdout, "%-15s %s", "replayed",
                   json_is_true(json_object_get(reject, "replayed")) ? "yes" : "no");
        putchar('\n');
        print_errors(json_object_get(reject, "errors"));
        printf("\nThe first %zu of %lld bytes (--body prints them all, as they are):\n", body.len,
               number_at(reject, "bytes"));
        for (struct slice rest = buf_slice(&body), line; slice_split(&rest, '\n', &line);)
            print_line(stdout, "%.*s", SLICE_ARG(line));
    }
    return EXIT_OK;
}

static struct latch stop;

static void note_signal(int number)
{
    (void)number;
    stop.is_set = true; /* latch_set() locks, which a handler may not; every wait on it has a deadline */
}

/* The first SIGTERM or SIGINT stops the work between two rejects, and a second ends the process. */
static struct latch *stop_on_signal(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    return &stop;
}

static bool require_selection(const struct call *call, const struct selection *selection, const char *why,
                              struct error *err)
{
    return call_has(call, "all") || selection_is_narrowed(selection) ||
           fail(err, ERROR_CONFIG, "give ids, --cause, --client, --since or --until, or else --all: %s", why);
}

static bool read_corrected(const struct call *call, struct replay *replay, struct buf *body,
                           struct error *err)
{
    const char *path = call_value(call, "file");
    if (!path)
        return true;
    if (replay->selection.ids.count != 1)
        return fail(err, ERROR_CONFIG, "--file stands in for one reject, so give exactly one id");
    replay->corrected = body;
    replay->corrected_type = body_format_of_file(path)->content_type;
    replay->corrected_encoding = body_encoding_of_file(path);
    return file_read(path, body, err) || fail(err, ERROR_CONFIG, "%s", err->message);
}

static void show_progress(size_t done)
{
    progress_show("Replayed", done, 0);
}

static void print_replay(const json_t *summary)
{
    size_t i;
    json_t *result;
    json_array_foreach (json_object_get(summary, "results"), i, result)
        if (json_object_get(result, "detail"))
            print_line(stdout, "%s  %s: %s", text_at(result, "id"), text_at(result, "outcome"),
                       text_at(result, "detail"));
    print_line(stdout, "%lld %s (%lld records), %lld still invalid, %lld already replayed, %lld failed",
               number_at(summary, "landed"),
               json_is_true(json_object_get(summary, "dry_run")) ? "would land" : "landed",
               number_at(summary, "records"), number_at(summary, "still_invalid"),
               number_at(summary, "already_replayed"), number_at(summary, "failed"));
}

static enum exit_code run_replay(struct call *call)
{
    SCOPED(scene_release) struct scene scene = {0};
    SCOPED(buf_release) struct buf corrected = {0};
    struct error err;
    if (!set_scene(&scene, call, &err) ||
        !(scene.table = call_table(scene.catalog, call->arguments.items[0], &err)) ||
        !require_selection(call, &scene.selection, "a provider may have sent the same data again already",
                           &err))
        return call_failed(&err);
    struct usage *usage;
    scene.selection.cancel = stop_on_signal();
    struct replay replay = {scene.gateway,
                            scene.table,
                            scene.selection,
                            call_value(call, "schema-version"),
                            call_has(call, "dry-run"),
                            .progress = show_progress};
    if (!read_corrected(call, &replay, &corrected, &err) ||
        (!replay.dry_run && !gateway_prepare_to_land(scene.gateway, &err)) ||
        !(usage = usage_open(scene.gateway, &err)))
        return call_failed(&err);
    for (size_t i = 0; i < scene.table->version_count; i++)
        print_schema_warnings(&scene.table->versions[i]);
    json_auto_t *summary = replay_run(&replay, &err);
    usage_close(usage);
    progress_end();
    if (!summary)
        return call_failed(&err);
    if (call_has(call, "json"))
        print_json(json_incref(summary));
    else
        print_replay(summary);
    return number_at(summary, "still_invalid") || number_at(summary, "rejected") ||
                   number_at(summary, "failed")
               ? EXIT_FAILED
               : EXIT_OK;
}

static enum exit_code run_purge(struct call *call)
{
    SCOPED(scene_release) struct scene scene = {0};
    struct error err;
    size_t purged = 0;
    bool dry_run = call_has(call, "dry-run");
    if (!set_scene(&scene, call, &err) ||
        !require_selection(call, &scene.selection, "what is purged is gone for good", &err))
        return call_failed(&err);
    scene.selection.cancel = stop_on_signal();
    if (!rejects_purge(scene.gateway, &scene.selection, dry_run, &purged, &err)) {
        if (purged)
            fail_within(&err, "stopped after %zu", purged);
        return call_failed(&err);
    }
    if (call_has(call, "json"))
        print_json(json_pack("{s:I, s:b}", "purged", (json_int_t)purged, "dry_run", dry_run));
    else
        printf("%zu %s\n", purged, dry_run ? "would be purged" : "purged");
    return EXIT_OK;
}

static const struct command list_command = {
    .name = "list",
    .arguments = "[TABLE]",
    .max_arguments = 1,
    .summary = "List refused bodies, with the commonest causes first.",
    .example = "landfall rejects list meal --client acme --since 24h",
    .flags = (const struct flag[]){FILTER_FLAGS,
                                   {"limit", "COUNT", "How many to list for each table (20)."},
                                   {"causes", "COUNT", "How many causes to list (20)."},
                                   {"cursor", "ID", "Go on from an earlier page."},
                                   FLAG_JSON,
                                   {0}},
    .run = run_list,
};

static const struct command show_command = {
    .name = "show",
    .arguments = "TABLE ID",
    .min_arguments = 2,
    .max_arguments = 2,
    .summary = "Show why a body was refused, and the body.",
    .example = "landfall rejects show meal 019ca877-1f20-7c3e-9d41-5b0e6a7f2c18 --body > body.json",
    .flags = (const struct flag[]){{"body", NULL, "Print only the body, byte for byte."}, FLAG_JSON, {0}},
    .run = run_show,
};

static const struct command replay_command = {
    .name = "replay",
    .arguments = "TABLE [ID]...",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .summary = "Run refused bodies through today's schema, as their original clients.",
    .description = "It is safe to repeat or interrupt, and works beside a running server. Exits 1 if any is "
                   "still refused.",
    .example = "landfall rejects replay meal --client acme --since 2026-03-01 --dry-run",
    .flags =
        (const struct flag[]){FILTER_FLAGS,
                              {"all", NULL, "Every reject of the table."},
                              {"file", "FILE", "A corrected body, in place of the one reject that is named."},
                              {"schema-version", "VERSION", "Use this version, not the one that refused it."},
                              {"dry-run", NULL, "Say what would land, and change nothing."},
                              FLAG_JSON,
                              {0}},
    .run = run_replay,
};

static const struct command purge_command = {
    .name = "purge",
    .arguments = "TABLE [ID]...",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .summary = "Delete refused bodies for good.",
    .example = "landfall rejects purge meal --until 30d",
    .flags = (const struct flag[]){FILTER_FLAGS,
                                   {"replayed", NULL, "Only those that have been replayed."},
                                   {"all", NULL, "Every reject of the table."},
                                   {"dry-run", NULL, "Count them, and delete nothing."},
                                   FLAG_JSON,
                                   {0}},
    .run = run_purge,
};

const struct command rejects_command = {
    .name = "rejects",
    .summary = "List, show, replay and purge refused data.",
    .children =
        (const struct command *const[]){&list_command, &show_command, &replay_command, &purge_command, NULL},
};
