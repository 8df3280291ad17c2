/* landfall schema export */
#include "cli/schema.h"
#include "lib/sink/files.h"
#include "lib/table/ddl.h"

static bool read_engine(const struct call *call, enum engine *engine, struct error *err)
{
    struct hint hint = {slice_of(call_value(call, "as"))};
    for (*engine = 0; engine_names[*engine]; ++*engine) {
        if (slice_equal_nocase(hint.typed, slice_of(engine_names[*engine])))
            return true;
        typo_consider(&hint, engine_names[*engine]);
    }
    return fail(err, ERROR_CONFIG, "--as takes spark, duckdb, snowflake or athena%s", hint.text);
}

/* Those of the current schema, and then what only its other versions have, as all land in one folder. */
static struct columns *columns_of_table(const struct table *table, struct error *err)
{
    const struct table_version *current = table_version(table, NULL, err);
    if (!current)
        err->kind = ERROR_CONFIG;
    struct columns *all = current ? columns_from_schema(current->schema, &table->columns, err) : NULL;
    for (size_t i = 0; all && i < table->version_count; i++) {
        const struct table_version *version = &table->versions[i];
        if (version == current || !version->schema)
            continue;
        SCOPED(columns_release) struct columns *so_far = all;
        SCOPED(columns_release)
        struct columns *more = columns_from_schema(version->schema, &table->columns, err);
        struct error why;
        if (more && !columns_can_take(so_far, more, &why))
            print_line(stderr, "landfall: warning: records of version %s do not fit these columns: %s",
                       version->name, why.message);
        all = more ? columns_merge(so_far, more) : NULL;
    }
    return all;
}

static bool has_column(const struct columns *columns, struct slice name)
{
    for (size_t i = 0; i < columns->root.child_count; i++)
        if (slice_equal_nocase(name, slice_of(columns->root.children[i].name)))
            return true;
    return false;
}

/* Engines take folders for partitions only if every level is name=value, and no column has that name. */
static void find_partitions(struct ddl_table *table, const char *layout, struct arena *arena)
{
    const char *below = strchr(strstr(layout, "{table}"), '/');
    struct slice rest = slice_of(below ? below + 1 : NULL);
    struct ddl_partition *partitions = arena_alloc(arena, rest.len * sizeof *partitions);
    size_t count = 0;
    for (struct slice level, name; slice_split(&rest, '/', &level);) {
        if (!slice_split(&level, '=', &name) || !name.len || !level.len || memchr(name.ptr, '{', name.len) ||
            has_column(table->columns, name))
            return;
        partitions[count++] =
            (struct ddl_partition){arena_text(arena, name), slice_equal(level, SLICE("{date}"))};
    }
    table->partitions = partitions;
    table->partition_count = count;
}

static const char *location_of(struct call *call, struct sink *sink, const char *table, enum engine engine)
{
    struct arena *arena = &call->arena;
    const char *root = call_value(call, "location");
    if (!root && engine == ENGINE_SNOWFLAKE) {
        root = arena_printf(arena, "@%s", sink->name);
    } else if (!root) {
        SCOPED(heap_release) char *here = getcwd(NULL, 0);
        root = sink->store->location;
        root = strstr(root, "://") || !here ? root : path_join(arena, here, root);
    }
    struct slice start = slice_of(root);
    start.len -= slice_ends_with(start, SLICE("/"));
    return arena_printf(arena, "%.*s/%s", SLICE_ARG(start),
                        files_table_folder(sink, ZONE_INCOMING, table, arena));
}

static enum exit_code run(struct call *call)
{
    struct error err;
    enum engine engine;
    if (!read_engine(call, &engine, &err))
        return call_failed(&err);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    const struct table *table = catalog ? call_table(catalog, call->arguments.items[0], &err) : NULL;
    struct sink *sink = table ? call_file_sink(call, "sink", gateway, table, &err) : NULL;
    SCOPED(columns_release) struct columns *columns = sink ? columns_of_table(table, &err) : NULL;
    if (!columns)
        return call_failed(&err);

    struct ddl_table ddl = {table->name, location_of(call, sink, table->name, engine),
                            sink->delta           ? DDL_DELTA
                            : sink_is_typed(sink) ? DDL_PARQUET
                                                  : DDL_JSONL,
                            columns};
    if (ddl.format != DDL_JSONL)
        find_partitions(&ddl, files_layout(sink), &call->arena);
    const char *sql = ddl_write(&ddl, engine, &call->arena, &err);
    if (!sql)
        return call_failed(&err);
    fputs(sql, stdout);
    return EXIT_OK;
}

static const struct flag flags[] = {
    {"as", "ENGINE", "spark, duckdb, snowflake or athena."},
    {"sink", "SINK", "The table in this one, not in its first that keeps files."},
    {"location", "URL", "Where the engine finds the sink's root, such as s3a://bucket/raw or @stage."},
    {0},
};

const struct command schema_export_command = {
    .name = "export",
    .arguments = "TABLE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print the SQL by which a query engine reads a landed table.",
    .description = "For JSON Lines it is a view with typed columns, which reads 310.0 and 1e3 as integers.",
    .example = "landfall schema export meal --as duckdb | duckdb lake.db",
    .flags = flags,
    .run = run,
};
