#include "lib/pull/infer.h"

#include "lib/config/document.h"

/* Pinot cuts text at 512 characters unless it is given a length. */
enum { PINOT_MAX_LENGTH = INT32_MAX };

/* JSON Schema's "time" and "date-time" need a zone, so what has none gets a pattern instead. */
static const struct {
    const char *json_type, *keyword, *argument, *pinot_type;
} drafts[] = {
    [VALUE_TEXT] = {"string", .pinot_type = "STRING"},
    [VALUE_BOOLEAN] = {"boolean", .pinot_type = "BOOLEAN"},
    [VALUE_INTEGER] = {"integer", .pinot_type = "LONG"},
    [VALUE_DECIMAL] = {"number", .pinot_type = "BIG_DECIMAL"},
    [VALUE_FLOAT] = {"number", .pinot_type = "DOUBLE"},
    [VALUE_DATE] = {"string", "format", "date", "STRING"},
    [VALUE_TIME] = {"string", "pattern", "^\\d\\d:\\d\\d:\\d\\d", "STRING"},
    [VALUE_TIMESTAMP] = {"string", "pattern", "^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d:\\d\\d", "TIMESTAMP"},
    [VALUE_INSTANT] = {"string", "format", "date-time", "TIMESTAMP"},
    [VALUE_BINARY] = {"string", "contentEncoding", "base16", "BYTES"},
    [VALUE_JSON] = {.pinot_type = "JSON"},
};

static struct source_column column_at(const struct rows *rows, size_t index)
{
    struct source_column column = rows->columns[index];
    enum value_type seen = rows->values[index].type;
    if (column.type == VALUE_TEXT && seen != VALUE_NULL)
        column.type = seen == VALUE_INTEGER ? VALUE_DECIMAL : seen; /* the next may have a fraction */
    return column;
}

static json_t *draft_property(struct source_column column)
{
    const typeof(drafts[0]) *draft = &drafts[column.type];
    json_t *property = json_object();
    if (draft->json_type)
        json_object_set_new(property, "type",
                            column.nullable ? json_pack("[s, s]", draft->json_type, "null")
                                            : json_string(draft->json_type));
    if (draft->keyword)
        json_object_set_new(property, draft->keyword, json_string(draft->argument));
    return property;
}

json_t *infer_json_schema(const struct pull_job *job, const struct rows *rows)
{
    json_t *properties = json_object(), *required = json_array();
    for (size_t i = 0; i < rows->column_count; i++) {
        json_t *name = document_text(rows->columns[i].name);
        json_object_set_new(properties, json_string_value(name), draft_property(column_at(rows, i)));
        json_array_append_new(required, name);
    }
    return json_pack("{s:s, s:o, s:s, s:o, s:o}", "$schema", "https://json-schema.org/draft/2020-12/schema",
                     "title", document_text(job->table), "type", "object", "properties", properties,
                     "required", required);
}

static json_t *draft_field(struct source_column column)
{
    const char *type = drafts[column.type].pinot_type;
    json_t *field = json_pack("{s:o, s:s}", "name", document_text(column.name), "dataType", type);
    if (strcmp(type, "STRING") == 0 || column.type == VALUE_JSON || column.type == VALUE_BINARY)
        json_object_set_new(field, "maxLength", json_integer(PINOT_MAX_LENGTH));
    return field;
}

static json_t *draft_time_field(const struct time_style *style, struct source_column column)
{
    bool is_timestamp = column.type == VALUE_TIMESTAMP || column.type == VALUE_INSTANT;
    SCOPED(buf_release) struct buf format = {0};
    const char *type = "STRING", *unit = "MILLISECONDS";
    if (column.type == VALUE_DATE) {
        unit = "DAYS";
        buf_add_text(&format, "SIMPLE_DATE_FORMAT:yyyy-MM-dd");
    } else if (is_timestamp || style->kind == STYLE_ISO) {
        buf_add_text(&format, type = "TIMESTAMP");
    } else if (style->kind == STYLE_EPOCH) {
        type = "LONG";
        unit = style->unit;
        buf_add_text(&format, "EPOCH");
    } else {
        buf_add_text(&format, "SIMPLE_DATE_FORMAT:");
        time_style_describe(style, &format);
    }
    return json_pack("{s:o, s:s, s:o, s:o}", "name", document_text(column.name), "dataType", type, "format",
                     json_sprintf("1:%s:%s", unit, buf_text(&format)), "granularity",
                     json_sprintf("1:%s", unit));
}

json_t *infer_pinot(const struct pull_job *job, const struct rows *rows, struct error *err)
{
    size_t time_column = rows->column_count;
    if (job->time_column && !pull_job_find_time(job, rows, &time_column, err))
        return NULL;
    json_t *dimensions = json_array(), *times = json_array();
    for (size_t i = 0; i < rows->column_count; i++)
        if (i == time_column)
            json_array_append_new(times, draft_time_field(&job->style, column_at(rows, i)));
        else
            json_array_append_new(dimensions, draft_field(column_at(rows, i)));
    json_t *time_name = json_object_get(json_array_get(times, 0), "name");
    json_t *schema = json_pack("{s:o, s:b, s:o, s:o}", "schemaName", document_text(job->table),
                               "enableColumnBasedNullHandling", true, "dimensionFieldSpecs", dimensions,
                               "dateTimeFieldSpecs", times);
    json_t *table =
        json_pack("{s:o, s:s, s:{s:O*, s:s}, s:{}, s:{}, s:{}}", "tableName", document_text(job->table),
                  "tableType", "OFFLINE", "segmentsConfig", "timeColumnName", time_name, "replication", "1",
                  "tenants", "tableIndexConfig", "metadata");
    return json_pack("{s:o, s:o}", "schema", schema, "table", table);
}
