/* GET /api/{table}/contract */
#include "handlers/handlers.h"

#include "lib/config/document.h"
#include "lib/ingest/example.h"
#include "lib/schema/contract.h"
#include "lib/table/columns.h"

struct field_list {
    struct request *request;
    const struct columns *columns; /* NULL unless the table is typed */
};

static const struct column *column_within(const struct column *parent, struct slice step)
{
    if (parent->type == PARQUET_LIST || parent->type == PARQUET_MAP)
        return &parent->children[parent->child_count - 1];
    for (size_t i = 0; i < parent->child_count; i++)
        if (parent->children[i].key.ptr && pointer_step_is_key(step, parent->children[i].key))
            return &parent->children[i];
    return NULL;
}

/* A field within JSON text is given the column that holds that text. */
static void add_column(json_t *field, const struct columns *columns, struct slice pointer)
{
    const struct column *column = columns->record ?: &columns->root;
    SCOPED(buf_release) struct buf name = {0};
    buf_add_text(&name, columns->record ? RECORD_COLUMN : "");
    for (struct slice step;
         column && parquet_is_nested(column->type) && pointer_next_step(&pointer, &step);) {
        column = column_within(column, step);
        if (column && column->name)
            buf_printf(&name, "%s%s", name.len ? "." : "", column->name);
        else
            buf_add_text(&name, "[]");
    }
    if (column != &columns->root)
        json_object_update_new(
            field,
            json_pack("{so, ss}", "column", document_text(column ? buf_text(&name) : RESCUED_COLUMN),
                      "column_type", !column || column->is_json ? "json" : column_type_name(column).text));
}

static bool add_field(void *context, json_t *field, struct error *err)
{
    const struct field_list *listing = context;
    const struct transform *transform = listing->request->table->transform;
    struct slice pointer = slice_of(document_string(field, "pointer"));
    bool is_dropped = transform_drops(transform, pointer);
    if (is_dropped || (transform && transform_rules_over(transform, pointer) & transform->hashing))
        json_object_set_new(field, "transform", json_string(is_dropped ? "dropped" : "hashed"));
    if (listing->columns && !is_dropped)
        add_column(field, listing->columns, pointer);
    return reply_item(listing->request, field, err);
}

bool handle_contract(struct request *request, struct error *err)
{
    const struct table *table = request->table;
    const struct table_version *version = table_version(table, request_query(request, "schema_version"), err);
    if (!version)
        return false;
    reply_json(request, 200,
               json_pack("{ss, ss, ss, sI, so, sb, so}", "table", table->name, "schema_version",
                         version->name, "on_invalid",
                         table->on_invalid == ON_INVALID_SPLIT ? "split" : "reject", "body_bytes",
                         (json_int_t)table->body_bytes, "records",
                         document_text(table->body.envelope.records), "typed", version->columns != NULL,
                         "examples", example_bodies(request->app->gateway, table, version)));
    reply_list(request, "fields");
    bool is_whole;
    if (!contract_each_field(version->schema, add_field, &(struct field_list){request, version->columns},
                             &is_whole, err))
        return false;
    reply_member(request, "complete", is_whole ? "true" : "false");
    return buf_check(&request->reply.body, err);
}
