#include "cli/schema_flags.h"

static bool add_mappings(struct call *call, struct schema_loader_options *options, struct error *err)
{
    struct strings refs = call_values(call, "ref");
    struct schema_mapping *mappings =
        arena_alloc(&call->arena, (refs.count + options->mapping_count) * sizeof *mappings);
    for (size_t i = 0; i < refs.count; i++) {
        const char *ref = refs.items[i], *equals = strchr(ref, '=');
        if (!equals || equals == ref || !equals[1])
            return fail(err, ERROR_CONFIG,
                        "--ref takes URI=DIR, such as https://example.com/schemas/=common");
        mappings[i] = (struct schema_mapping){
            arena_text(&call->arena, (struct slice){ref, (size_t)(equals - ref)}), equals + 1};
    }
    for (size_t i = 0; i < options->mapping_count; i++)
        mappings[refs.count + i] = options->mappings[i];
    options->mappings = mappings;
    options->mapping_count += refs.count;
    return true;
}

static void print_warning(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter;
    print_line(stderr, "%s: %s", is_error ? "error" : "warning", message);
}

void print_warnings_of(const struct schema *schema)
{
    schema_report_warnings(schema, &(struct reporter){.report = print_warning});
}

void print_schema_warnings(const struct table_version *version)
{
    if (version && version->schema)
        print_warnings_of(version->schema);
}

struct schema *call_schema(struct call *call, const struct settings *settings, const char *path,
                           struct error *err)
{
    struct schema_loader_options options = {.strict_across_drafts = call_has(call, "schema"),
                                            .warnings = &(struct reporter){.report = print_warning}};
    const char *draft = call_value(call, "draft");
    if (draft && !schema_draft_parse(draft, &options.draft)) {
        error_set(err, ERROR_CONFIG, "--draft takes 4, 6, 7, 2019-09 or 2020-12");
        return NULL;
    }
    if (settings) {
        options.mappings = settings->mappings;
        options.mapping_count = settings->mapping_count;
    }
    if (!add_mappings(call, &options, err))
        return NULL;
    struct schema_loader *loader = schema_loader_new(&options);
    struct schema *schema = schema_compile_file(loader, path, err);
    schema_loader_free(loader);
    return schema;
}

void print_violations(const char *file, const struct violations *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct violation *item = &list->items[i];
        SCOPED(heap_release)
        char *place = item->line ? must_printf("%s:%zu", file, item->line) : must_strdup(file);
        print_line(stdout, "%s: %.*s%s%s", place, SLICE_ARG(item->pointer), item->pointer.len ? ": " : "",
                   item->message);
    }
}
