/* GET /api and /api/{table}/schema */
#include "handlers/handlers.h"
#include "lib/decode/csv_options.h"

/* What a client must know to cut an envelope into several. NULL if the table has none. */
static json_t *describe_envelope(const struct envelope *envelope)
{
    if (!envelope->records)
        return NULL;
    json_t *context = json_array();
    for (size_t i = 0; i < envelope->context.count; i++)
        json_array_append_new(context, json_string(envelope->context.items[i]));
    return json_pack("{s:s, s:o}", "records", envelope->records, "context", context);
}

static json_t *describe(const struct table *table, unsigned grants)
{
    json_t *versions = json_array();
    for (size_t i = 0; i < table->version_count; i++)
        json_array_append_new(versions, json_string(table->versions[i].name));
    return json_pack("{s:s, s:o, s:o, s:s, s:I, s:o*, s:o*}", "name", table->name, "grants",
                     grants_describe(grants), "versions", versions, "on_invalid",
                     table->on_invalid == ON_INVALID_SPLIT ? "split" : "reject", "body_bytes",
                     (json_int_t)table->body_bytes, "csv", csv_options_describe(table->body.csv), "envelope",
                     describe_envelope(&table->body.envelope));
}

bool handle_tables(struct request *request, struct error *err)
{
    const struct client *client = request->caller.client;
    reply_json(request, 200,
               json_pack("{s:s, s:b}", "client", client_name(client), "admin", client_is_admin(client)));
    reply_list(request, "tables");
    for (size_t i = 0; i < request->catalog->table_count; i++) {
        const struct table *table = &request->catalog->tables[i];
        unsigned grants = client_grants(client, slice_of(table->name));
        if (grants && !reply_item(request, describe(table, grants), err))
            return false;
    }
    return true;
}

bool handle_schema(struct request *request, struct error *err)
{
    const struct table_version *version =
        table_version(request->table, request_query(request, "schema_version"), err);
    if (!version)
        return false;
    reply_bytes(request, 200, "application/schema+json", SLICE(""));
    schema_bundle(version->schema, &request->reply.body);
    return buf_check(&request->reply.body, err);
}
