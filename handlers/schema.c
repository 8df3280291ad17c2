/* GET /api/{table}/schema */
#include "handlers/handlers.h"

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
