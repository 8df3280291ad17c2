#include "lib/table/ddl.h"

#include "lib/base/encode.h"

const char *const engine_names[] = {[ENGINE_SPARK] = "spark",
                                    [ENGINE_DUCKDB] = "duckdb",
                                    [ENGINE_SNOWFLAKE] = "snowflake",
                                    [ENGINE_ATHENA] = "athena",
                                    NULL};

/* Apart from the first two, these are templates for fill(). */
struct dialect {
    char name_quote;
    bool has_backslashes; /* in a literal */
    const char *string, *timestamp, *real;
    const char *struct_type, *field_type, *list_type, *map_type;

    /* Engines read JSON numbers and times wrongly or not at all. So a line is first parsed into types that
     * lose nothing, and each value is then converted. */
    const char *parsed_integer, *parsed_fraction, *parsed_json; /* NULL is the column's own type */
    const char *to_number, *to_timestamp, *to_json, *matches;
    const char *member, *to_struct, *to_field, *to_list, *to_map;
};

/* DuckDB parses a number into a double, so one that is too long for that goes through as a marked string. The
 * pattern skips strings, and the long 0 after the record lets it do so to the very end. */
#define NUMBER_MARK "landfall.number:"
#define DUCKDB_MARKED_LINE \
    "regexp_replace('{\"r\":' || json || ',\"end\":0.000000000000000}',\n" \
    "      '((?:\"(?:[^\"\\\\]|\\\\.)*\"|[^\"])*?)(-?[0-9][0-9.]{15,}[0-9eE+-]*)', '\\1\"" NUMBER_MARK \
    "\\2\"', 'g')"

// clang-format off
static const struct dialect duckdb = {
    '"', false, "VARCHAR", "TIMESTAMPTZ", "FLOAT", "STRUCT($1)", "$1 $2", "$1[]", "MAP(VARCHAR, $1)",
    .parsed_integer = "VARCHAR", .parsed_fraction = "VARCHAR", .parsed_json = "JSON",
    .to_number = "TRY_CAST(replace($1, '" NUMBER_MARK "', '') AS $2)",
    .to_timestamp = "TRY_CAST($1 AS TIMESTAMPTZ)",
    .to_json = "regexp_replace($1, '\"" NUMBER_MARK "([^\"]*)\"', '\\1', 'g')",
    .matches = "regexp_matches($1, $2)",
    .member = "$1[$3]", .to_struct = "{$1}", .to_field = "$1: $2",
    .to_list = "list_transform($1, lambda $2: $3)",
    .to_map = "map(map_keys($1), list_transform(map_values($1), lambda $2: $3))",
};

/* Athena's tables are declared in this too. */
static const struct dialect spark = {
    '`', true, "STRING", "TIMESTAMP", "FLOAT", "STRUCT<$1>", "$1:$2", "ARRAY<$1>", "MAP<STRING, $1>",
    .parsed_integer = "DECIMAL(38,0)",
    .to_number = "TRY_CAST($1 AS $2)",
    .to_timestamp = "TRY_CAST($1 AS TIMESTAMP)",
    .to_json = "$1",
    .matches = "regexp_like($1, $2)",
    .member = "$1[$3]", .to_struct = "named_struct($1)", .to_field = "$1, $2",
    .to_list = "transform($1, $2 -> $3)",
    .to_map = "transform_values($1, (k$2, $2) -> $3)",
};

/* Athena's queries. */
static const struct dialect trino = {
    '"', false, "VARCHAR", "TIMESTAMP", "REAL", "ROW($1)", "$1 $2", "ARRAY($1)", "MAP(VARCHAR, $1)",
    .parsed_integer = "DECIMAL(38,0)", .parsed_json = "JSON",
    .to_number = "TRY_CAST($1 AS $2)",
    .to_timestamp = "CAST(TRY(from_iso8601_timestamp($1)) AT TIME ZONE 'UTC' AS TIMESTAMP)",
    .to_json = "json_format($1)",
    .matches = "regexp_like($1, $2)",
    .member = "$1.$2", .to_struct = "CAST(ROW($1) AS $2)", .to_field = "$2",
    .to_list = "transform($1, $2 -> $3)",
    .to_map = "transform_values($1, (k$2, $2) -> $3)",
};

static const struct dialect snowflake = {
    '"', true, "VARCHAR", "TIMESTAMP_LTZ", "FLOAT", "OBJECT", "", "ARRAY", "OBJECT",
};
// clang-format on

/* Every string here lives in the arena. */
struct sql {
    const struct ddl_table *table;
    const struct dialect *dialect;
    struct arena *arena;
};

static const char *keep(const struct sql *sql, struct buf *text)
{
    must_have(text->failed ? NULL : text);
    return arena_text(sql->arena, buf_slice(text));
}

/* Puts the arguments in place of $1, $2 and so on. */
#define fill(sql, template, ...) fill_from(sql, template, (const char *[]){__VA_ARGS__})

static const char *fill_from(const struct sql *sql, const char *template, const char *const *arguments)
{
    SCOPED(buf_release) struct buf text = {0};
    for (const char *at = template; *at; at++) {
        if (at[0] == '$' && at[1] >= '1' && at[1] <= '9')
            buf_add_text(&text, arguments[*++at - '1']);
        else
            buf_add_char(&text, *at);
    }
    return keep(sql, &text);
}

static void add_item(struct buf *list, const char *separator, const char *item)
{
    buf_add_text(list, list->len ? separator : "");
    buf_add_text(list, item);
}

static const char *identifier(const struct sql *sql, const char *name)
{
    SCOPED(buf_release) struct buf text = {0};
    char quote = sql->dialect->name_quote;
    buf_add_char(&text, quote);
    for (; *name; name++) {
        if (*name == quote)
            buf_add_char(&text, quote);
        buf_add_char(&text, *name);
    }
    buf_add_char(&text, quote);
    return keep(sql, &text);
}

static const char *literal(const struct sql *sql, const char *value)
{
    SCOPED(buf_release) struct buf text = {0};
    bool has_backslashes = sql->dialect->has_backslashes;
    buf_add_char(&text, '\'');
    for (; *value; value++) {
        if (has_backslashes && *value == '$') { /* Spark would expand ${name}, even here */
            buf_add_text(&text, "\\u0024");
            continue;
        }
        if (*value == '\'' || (has_backslashes && *value == '\\'))
            buf_add_char(&text, has_backslashes ? '\\' : '\'');
        buf_add_char(&text, *value);
    }
    buf_add_char(&text, '\'');
    return keep(sql, &text);
}

static const char *key_of(const struct sql *sql, const struct column *field)
{
    return arena_text(sql->arena, field->key);
}

static const struct column *entry_of(const struct column *list_or_map)
{
    return &list_or_map->children[list_or_map->child_count - 1];
}

static const char *scalar_type(const struct sql *sql, const struct column *column)
{
    switch (column->type) {
    case PARQUET_BOOLEAN:
        return "BOOLEAN";
    case PARQUET_INT8:
        return "TINYINT";
    case PARQUET_INT16:
        return "SMALLINT";
    case PARQUET_INT32:
        return "INT";
    case PARQUET_INT64:
        return "BIGINT";
    case PARQUET_FLOAT:
        return sql->dialect->real;
    case PARQUET_DOUBLE:
        return "DOUBLE";
    case PARQUET_DECIMAL:
        return arena_printf(sql->arena, "DECIMAL(%d,%d)", column->precision, column->scale);
    case PARQUET_DATE:
        return "DATE";
    case PARQUET_TIMESTAMP:
        return sql->dialect->timestamp;
    default:
        return sql->dialect->string;
    }
}

/* What a value is parsed into, or NULL if that is its column's type already. */
static const char *parsed_scalar_type(const struct dialect *dialect, const struct column *column)
{
    switch (column->type) {
    case PARQUET_INT8:
    case PARQUET_INT16:
    case PARQUET_INT32:
    case PARQUET_INT64:
        return dialect->parsed_integer;
    case PARQUET_FLOAT:
    case PARQUET_DOUBLE:
    case PARQUET_DECIMAL:
        return dialect->parsed_fraction;
    case PARQUET_DATE:
    case PARQUET_TIMESTAMP:
        return dialect->string;
    default:
        return column->is_json ? dialect->parsed_json : NULL;
    }
}

enum stage { AS_COLUMN, AS_PARSED };

static bool is_ours(const struct sql *sql, const struct column *field)
{
    return field == sql->table->columns->rescued || field == sql->table->columns->raw;
}

static const char *type_of(const struct sql *sql, const struct column *column, enum stage stage)
{
    const struct dialect *dialect = sql->dialect;
    if (column->type == PARQUET_LIST || column->type == PARQUET_MAP)
        return fill(sql, column->type == PARQUET_LIST ? dialect->list_type : dialect->map_type,
                    type_of(sql, entry_of(column), stage));
    if (column->type != PARQUET_STRUCT)
        return (stage == AS_PARSED ? parsed_scalar_type(dialect, column) : NULL) ?: scalar_type(sql, column);
    SCOPED(buf_release) struct buf fields = {0};
    for (const struct column *field = column->children; field < column->children + column->child_count;
         field++)
        if (!is_ours(sql, field))
            add_item(&fields, ", ",
                     fill(sql, dialect->field_type,
                          identifier(sql, stage == AS_PARSED ? key_of(sql, field) : field->name),
                          type_of(sql, field, stage)));
    return fill(sql, dialect->struct_type, keep(sql, &fields));
}

static const char *member_of(const struct sql *sql, const char *object, const struct column *field)
{
    const char *key = key_of(sql, field);
    return fill(sql, sql->dialect->member, object, identifier(sql, key), literal(sql, key));
}

static const char *timestamp_of(const struct sql *sql, const struct column *column, const char *parsed)
{
    const char *text = fill(sql, "upper($1)", parsed);
    if (column->assumes_utc)
        text = fill(sql, "IF($2, $1, $1 || 'Z')", text, fill(sql, sql->dialect->matches, text, "':.*[Z+-]'"));
    return fill(sql, sql->dialect->to_timestamp, text);
}

/* The expression that makes a column's value of what was parsed. */
static const char *converted(const struct sql *sql, const struct column *column, const char *parsed,
                             unsigned depth)
{
    const struct dialect *dialect = sql->dialect;
    const char *type = type_of(sql, column, AS_COLUMN);
    if (strcmp(type, type_of(sql, column, AS_PARSED)) == 0)
        return parsed;
    if (column->type == PARQUET_LIST || column->type == PARQUET_MAP) {
        const char *each = arena_printf(sql->arena, "_%u", depth);
        return fill(sql, column->type == PARQUET_LIST ? dialect->to_list : dialect->to_map, parsed, each,
                    converted(sql, entry_of(column), each, depth + 1));
    }
    if (column->type == PARQUET_TIMESTAMP)
        return timestamp_of(sql, column, parsed);
    if (column->type == PARQUET_DATE)
        return fill(sql, "TRY_CAST($1 AS DATE)", parsed);
    if (column->type != PARQUET_STRUCT)
        return fill(sql, column->is_json ? dialect->to_json : dialect->to_number, parsed, type);
    SCOPED(buf_release) struct buf fields = {0};
    for (const struct column *field = column->children; field < column->children + column->child_count;
         field++)
        add_item(&fields, ", ",
                 fill(sql, dialect->to_field, literal(sql, field->name),
                      converted(sql, field, member_of(sql, parsed, field), depth)));
    return fill(sql, "IF($1 IS NULL, NULL, $2)", parsed,
                fill(sql, dialect->to_struct, keep(sql, &fields), type));
}

/* The type to parse {"r": <a line>} into. Not every engine can parse a bare scalar. */
static const char *line_type(const struct sql *sql)
{
    const struct columns *columns = sql->table->columns;
    return fill(
        sql, sql->dialect->struct_type,
        fill(sql, sql->dialect->field_type, "r", type_of(sql, columns->record ?: &columns->root, AS_PARSED)));
}

/* `lines` is a query that gives each `line`, and what it `parsed` into. */
static const char *view_of_lines(const struct sql *sql, const char *lines)
{
    const struct columns *columns = sql->table->columns;
    const struct column *root = &columns->root;
    const char *record = member_of(sql, "parsed", &(struct column){.key = SLICE("r")});
    SCOPED(buf_release) struct buf list = {0};
    for (const struct column *field = root->children; field < root->children + root->child_count; field++)
        if (!is_ours(sql, field))
            buf_printf(&list, "  %s AS %s,\n",
                       converted(sql, field, columns->record ? record : member_of(sql, record, field), 1),
                       identifier(sql, field->name));
    return fill(sql, "CREATE OR REPLACE VIEW $1 AS\nSELECT\n$2  line AS $3\nFROM (\n  $4\n);\n",
                identifier(sql, sql->table->name), keep(sql, &list), identifier(sql, RAW_COLUMN), lines);
}

/* A line for each column, from a template of its name and its type. */
static const char *column_list(const struct sql *sql, const char *template)
{
    const struct column *root = &sql->table->columns->root;
    SCOPED(buf_release) struct buf list = {0};
    for (const struct column *field = root->children; field < root->children + root->child_count; field++)
        add_item(&list, ",\n",
                 fill(sql, template, identifier(sql, field->name), type_of(sql, field, AS_COLUMN)));
    return keep(sql, &list);
}

/* Empty if there are none. `each` is a template of one's name, its type, and its name as a literal. */
static const char *partition_list(const struct sql *sql, const char *whole, const char *each,
                                  const char *separator)
{
    SCOPED(buf_release) struct buf list = {0};
    for (size_t i = 0; i < sql->table->partition_count; i++) {
        const struct ddl_partition *partition = &sql->table->partitions[i];
        add_item(&list, separator,
                 fill(sql, each, identifier(sql, partition->name),
                      partition->is_date ? "DATE" : sql->dialect->string, literal(sql, partition->name)));
    }
    return list.len ? fill(sql, whole, keep(sql, &list)) : "";
}

static const char *duckdb_files(const struct sql *sql, const char *pattern)
{
    SCOPED(buf_release) struct buf glob = {0};
    for (const char *at = sql->table->location; *at; at++)
        buf_printf(&glob, strchr("*?[", *at) ? "[%c]" : "%c", *at);
    buf_printf(&glob, "/**/%s", pattern);
    return literal(sql, keep(sql, &glob));
}

static const char *for_duckdb(struct sql *sql)
{
    const struct ddl_table *table = sql->table;
    const char *name = identifier(sql, table->name);
    if (table->format == DDL_DELTA)
        return fill(sql, "CREATE OR REPLACE VIEW $1 AS\nSELECT * FROM delta_scan($2);\n", name,
                    literal(sql, table->location));
    /* The empty SELECT gives the view the columns that no file has yet. */
    if (table->format == DDL_PARQUET)
        return fill(sql,
                    "CREATE OR REPLACE VIEW $1 AS\nSELECT\n$2\nWHERE false\nUNION ALL BY NAME\n"
                    "SELECT * FROM read_parquet($3, union_by_name = true, hive_partitioning = $4$5);\n",
                    name, column_list(sql, "  NULL::$2 AS $1"), duckdb_files(sql, "*.parquet"),
                    table->partition_count ? "true" : "false",
                    partition_list(sql, ", hive_types = {$1}", "$3: '$2'", ", "));
    SCOPED(buf_release) struct buf type = {0};
    json_quote(&type, slice_of(line_type(sql)));
    return view_of_lines(sql, fill(sql,
                                   "SELECT json::VARCHAR AS line, from_json(\n    " DUCKDB_MARKED_LINE
                                   ",\n    $1) AS parsed\n"
                                   "  FROM read_ndjson_objects($2, hive_partitioning = false)",
                                   literal(sql, keep(sql, &type)), duckdb_files(sql, "*.json*")));
}

static const char *for_spark(struct sql *sql)
{
    const struct ddl_table *table = sql->table;
    const char *name = identifier(sql, table->name), *location = literal(sql, table->location);
    if (table->format == DDL_DELTA)
        return fill(sql, "CREATE TABLE $1 USING DELTA LOCATION $2;\n", name, location);
    if (table->format == DDL_PARQUET)
        return fill(sql,
                    "CREATE TABLE $1 (\n$2$3\n) USING PARQUET\nOPTIONS (pathGlobFilter "
                    "'*.parquet'$4)\nLOCATION $5;\n$6",
                    name, column_list(sql, "  $1 $2"), partition_list(sql, ",\n$1", "  $1 $2", ",\n"),
                    table->partition_count ? partition_list(sql, ")\nPARTITIONED BY ($1", "$1", ", ")
                                           : ", recursiveFileLookup 'true'",
                    location, table->partition_count ? fill(sql, "MSCK REPAIR TABLE $1;\n", name) : "");
    const char *lines = identifier(sql, fill(sql, "$1_lines", table->name));
    return fill(
        sql,
        "CREATE TABLE IF NOT EXISTS $1 (value STRING) USING TEXT\n"
        "OPTIONS (pathGlobFilter '*.{json,json.gz}', recursiveFileLookup 'true')\nLOCATION $2;\n$3",
        lines, location,
        view_of_lines(sql, fill(sql,
                                "SELECT value AS line, from_json('{\"r\":' || value || '}', $1) AS parsed\n"
                                "  FROM $2",
                                literal(sql, line_type(sql)), lines)));
}

static const char *for_athena(struct sql *sql)
{
    const struct ddl_table *table = sql->table;
    const char *name = identifier(sql, table->name),
               *location = literal(sql, fill(sql, "$1/", table->location));
    if (table->format == DDL_DELTA)
        return fill(sql, "CREATE EXTERNAL TABLE $1\nLOCATION $2\nTBLPROPERTIES ('table_type' = 'DELTA');\n",
                    name, location);
    if (table->format == DDL_PARQUET)
        return fill(sql, "CREATE EXTERNAL TABLE $1 (\n$2\n)\n$3STORED AS PARQUET\nLOCATION $4;\n$5", name,
                    column_list(sql, "  $1 $2"), partition_list(sql, "PARTITIONED BY ($1)\n", "$1 $2", ", "),
                    location, table->partition_count ? fill(sql, "MSCK REPAIR TABLE $1;\n", name) : "");
    const char *lines = fill(sql, "$1_lines", table->name);
    const char *declaration =
        fill(sql, "CREATE EXTERNAL TABLE IF NOT EXISTS $1 (line STRING)\nSTORED AS TEXTFILE\nLOCATION $2;\n",
             identifier(sql, lines), location);
    sql->dialect = &trino;
    return fill(
        sql, "$1$2", declaration,
        view_of_lines(sql, fill(sql,
                                "SELECT line, CAST(json_parse('{\"r\":' || line || '}') AS $1) AS parsed\n"
                                "  FROM $2",
                                line_type(sql), identifier(sql, lines))));
}

/* Each row is a VARIANT, which keeps a number's value however it is spelled. */
static const char *snowflake_column(const struct sql *sql, const struct column *field)
{
    bool is_jsonl = sql->table->format == DDL_JSONL;
    const char *value =
        is_jsonl && field == sql->table->columns->record
            ? "VALUE"
            : fill(sql, "GET(VALUE, $1)", literal(sql, is_jsonl ? key_of(sql, field) : field->name));
    return fill(sql, is_jsonl && field->is_json ? "  $1 VARIANT AS ($3)" : "  $1 $2 AS ($3::$2)",
                identifier(sql, field->name), type_of(sql, field, AS_COLUMN), value);
}

static const char *for_snowflake(struct sql *sql)
{
    static const char *const formats[] = {
        [DDL_JSONL] = "PATTERN = '.*[.]json([.]gz)?'\nFILE_FORMAT = (TYPE = JSON)",
        [DDL_PARQUET] = "PATTERN = '.*[.]parquet'\nFILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE)",
        [DDL_DELTA] = ("FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE)\nTABLE_FORMAT = DELTA\n"
                       "REFRESH_ON_CREATE = FALSE"),
    };
    const struct ddl_table *table = sql->table;
    const struct column *root = &table->columns->root;
    SCOPED(buf_release) struct buf list = {0};
    for (const struct column *field = root->children; field < root->children + root->child_count; field++)
        if (table->format != DDL_JSONL || !is_ours(sql, field))
            add_item(&list, ",\n", snowflake_column(sql, field));
    const char *partition =
        "  $1 $2 AS (SPLIT_PART(SPLIT_PART(METADATA$FILENAME, '/' || $3 || '=', 2), '/', 1)::$2)";
    return fill(sql,
                "CREATE OR REPLACE EXTERNAL TABLE $1 (\n$2$3\n)\n$4LOCATION = $5\n$6\nAUTO_REFRESH = FALSE;\n"
                "ALTER EXTERNAL TABLE $1 REFRESH;\n",
                identifier(sql, table->name), keep(sql, &list),
                partition_list(sql, ",\n$1", partition, ",\n"),
                partition_list(sql, "PARTITION BY ($1)\n", "$1", ", "),
                literal(sql, fill(sql, "$1/", table->location)), formats[table->format]);
}

static bool check_keys(const struct column *column, struct error *err)
{
    for (const struct column *child = column->children; child < column->children + column->child_count;
         child++) {
        if (child->name && (!child->key.len || memchr(child->key.ptr, '\0', child->key.len)))
            return fail(
                err, ERROR_CONFIG,
                "SQL cannot name the property of the column %s, which is empty or holds a NUL. Give it "
                "the type \"none\" under \"columns\"",
                child->name);
        if (!check_keys(child, err))
            return false;
    }
    return true;
}

const char *ddl_write(const struct ddl_table *table, enum engine engine, struct arena *arena,
                      struct error *err)
{
    static const struct {
        const struct dialect *dialect;
        const char *(*write)(struct sql *sql);
    } engines[] = {
        [ENGINE_SPARK] = {&spark, for_spark},
        [ENGINE_DUCKDB] = {&duckdb, for_duckdb},
        [ENGINE_SNOWFLAKE] = {&snowflake, for_snowflake},
        [ENGINE_ATHENA] = {&spark, for_athena},
    };
    if (table->format == DDL_JSONL && !check_keys(&table->columns->root, err))
        return NULL;
    return engines[engine].write(&(struct sql){table, engines[engine].dialect, arena});
}
