/* GET /openapi.json. Paths, methods, summaries and access come from the route table, and request bodies from
 * the live schemas. openapi/base.json adds each route's parameters and replies. */
#include "handlers/handlers.h"

#include <ctype.h>

#include "lib/base/embed.h"
#include "lib/config/document.h"
#include "lib/ingest/example.h"
#include "lib/schema/components.h"

EMBED(openapi_base, "handlers/openapi/base.json");

enum { MAX_DESCRIBED_INDEX = 100 };

struct description {
    struct request *request;
    const json_t *operations; /* by method and path, as the route table has them */
    json_t *paths;            /* those of one table, until they are written */
    struct buf schemas;       /* as text, because jansson would respell their numbers */
};

static const char *replace(struct arena *arena, const char *text, const char *old, const char *with)
{
    const char *found = strstr(text, old);
    return found ? arena_printf(arena, "%.*s%s%s", (int)(found - text), text, with, found + strlen(old))
                 : text;
}

static bool may_call(const struct client *client, const struct route *route, const struct table *table)
{
    static const unsigned needed[] = {
        [ACCESS_WRITE] = GRANT_WRITE, [ACCESS_READ] = GRANT_READ, [ACCESS_DOWNLOAD] = GRANT_DOWNLOAD};
    switch (route->access) {
    case ACCESS_NOBODY:
        return false;
    case ACCESS_SIGNED: /* which no key opens */
    case ACCESS_ADMIN:
        return client && client_is_admin(client);
    case ACCESS_WRITE:
    case ACCESS_READ:
    case ACCESS_DOWNLOAD:
        return client && table && client_grants(client, slice_of(table->name)) & needed[route->access];
    default:
        return true;
    }
}

/* Turns each reply that is given as a component's name into a reference, and adds those of the dispatcher. */
static void complete_responses(json_t *operation, const struct route *route)
{
    json_t *responses = json_object_get(operation, "responses"), *response;
    json_object_update_missing_new(responses,
                                   json_pack("{ss, ss}", "400", "BadRequest", "503", "Unavailable"));
    if (route->access != ACCESS_PUBLIC)
        json_object_update_missing_new(responses, json_pack("{ss, ss, ss}", "401", "Unauthenticated", "403",
                                                            "Forbidden", "429", "Throttled"));
    if (strchr(route->path, '{'))
        json_object_update_missing_new(responses, json_pack("{ss}", "404", "NotFound"));
    const char *status;
    json_object_foreach (responses, status, response)
        if (json_is_string(response))
            json_object_set_new(
                responses, status,
                json_pack("{ss+}", "$ref", "#/components/responses/", json_string_value(response)));
}

/* Takes the reference to `records`, the schema of what lies at the pointer. */
static json_t *describe_envelope(struct slice pointer, json_t *records)
{
    struct slice step;
    if (!pointer_next_step(&pointer, &step))
        return records;
    json_auto_t *inner = describe_envelope(pointer, records);
    int64_t index = pointer_step_index(step);
    if (index > MAX_DESCRIBED_INDEX)
        return json_object();
    SCOPED(buf_release) struct buf key = {0};
    for (const char *c = step.ptr; c < step.ptr + step.len; c++)
        buf_add_char(&key, (char)(*c != '~' ? *c : *++c == '0' ? '~' : '/'));
    json_t *object = json_pack("{ss, s[s], s{sO}}", "type", "object", "required", buf_text(&key),
                               "properties", buf_text(&key), inner);
    if (index < 0)
        return object;
    json_t *items = json_array();
    while (json_array_size(items) < (size_t)index)
        json_array_append_new(items, json_object());
    json_array_append(items, inner);
    return json_pack("{s[{ss, sI, so}, o]}", "anyOf", "type", "array", "minItems", (json_int_t)index + 1,
                     "prefixItems", items, object);
}

static json_t *one_or_many(json_t *schema)
{
    return json_pack("{s[O, {ss, sO}]}", "anyOf", schema, "type", "array", "items", schema);
}

static json_t *describe_json_body(const struct table *table, const struct schema *schema)
{
    json_auto_t *record = json_pack("{ss+}", "$ref", COMPONENT_PREFIX, table->name);
    json_t *records = schema && schema_wants_array(schema) ? json_incref(record) : one_or_many(record);
    struct slice pointer = slice_of(table->body.envelope.records);
    json_auto_t *value = describe_envelope(pointer, records);
    return pointer.len && pointer_step_index(pointer_step_at(pointer, 0)) < 0 ? one_or_many(value)
                                                                              : json_incref(value);
}

static void list_added_headers(json_t *operation, const struct transform *transform)
{
    json_t *parameters = json_object_get(operation, "parameters"), *parameter;
    for (size_t i = 0; transform && i < transform->addition_count; i++) {
        const struct addition *addition = &transform->additions[i];
        bool is_listed = !addition->header;
        size_t k;
        json_array_foreach (parameters, k, parameter)
            is_listed = is_listed || strcasecmp(document_string(parameter, "name"), addition->header) == 0;
        if (!is_listed)
            json_array_append_new(parameters,
                                  json_pack("{ss, ss, s{ss}, ss++}", "name", addition->header, "in", "header",
                                            "schema", "type", "string", "description",
                                            "Lands in each record as `", addition->name.ptr, "`."));
    }
}

static json_t *request_body(struct gateway *gateway, const struct table *table,
                            const struct table_version *version)
{
    json_t *json = describe_json_body(table, version ? version->schema : NULL);
    bool has_envelope = table->body.envelope.records;
    /* Schemathesis, for one, fails on an "example" of a type that it cannot write. */
    const struct {
        const char *type, *example_key, *description;
    } texts[] = {
        {"application/x-ndjson", "x-example", has_envelope ? "One envelope a line." : "One record a line."},
        {"text/csv", "example", "A header, and then one record a row."},
        {"application/xml", "example",
         has_envelope ? "An envelope, as in JSON." : "One record, or a root that wraps many."},
    };
    json_auto_t *examples = version ? example_bodies(gateway, table, version) : NULL;
    json_t *content = json_pack("{s{so}}", "application/json", "schema", json);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        json_object_set_new(content, texts[i].type,
                            json_pack("{s{ss, ss}, sO*}", "schema", "type", "string", "description",
                                      texts[i].description, texts[i].example_key,
                                      json_object_get(examples, texts[i].type)));
    return json_pack("{sb, so}", "required", true, "content", content);
}

static void list_versions(json_t *operation, const struct table *table)
{
    json_t *parameter;
    size_t i;
    json_array_foreach (json_object_get(operation, "parameters"), i, parameter) {
        if (strcmp(document_string(parameter, "name"), "schema_version") != 0)
            continue;
        json_t *names = json_array();
        for (size_t v = 0; v < table->version_count; v++)
            json_array_append_new(names, document_text(table->versions[v].name));
        json_object_set_new(json_object_get(parameter, "schema"), "enum", names);
    }
}

/* One that is "x-like" another has all of that one's parameters, and whatever else it lacks itself. */
static json_t *copy_operation(const struct description *description, const json_t *base)
{
    json_t *operation = json_deep_copy(base);
    const char *like = json_string_value(json_object_get(base, "x-like"));
    if (like) {
        json_auto_t *other = json_deep_copy(json_object_get(description->operations, like));
        json_array_extend(json_object_get(operation, "parameters"), json_object_get(other, "parameters"));
        json_object_update_missing(operation, other);
        json_object_del(operation, "x-like");
    }
    return operation;
}

/* `table` is NULL for a route that has none. */
static void describe_operation(struct description *description, const struct route *route,
                               const struct table *table)
{
    SCOPED(arena_release) struct arena scratch = {0};
    struct arena *arena = &scratch;
    const json_t *base =
        json_object_get(description->operations, arena_printf(arena, "%s %s", route->method, route->path));
    if (!base || !may_call(description->request->caller.client, route, table))
        return;
    json_t *operation = copy_operation(description, base);
    json_object_set_new(operation, "summary", json_string(route->summary));
    complete_responses(operation, route);
    if (route->access == ACCESS_PUBLIC || route->access == ACCESS_SIGNED)
        json_object_set_new(operation, "security", json_array());

    const char *path = replace(arena, route->path, "...", "");
    if (table) {
        path = replace(arena, path, "{table}", table->name);
        const char *id = json_string_value(json_object_get(base, "operationId"));
        json_object_update_new(
            operation, json_pack("{ss++, s[s]}", "operationId", table->name, ".", id, "tags", table->name));
        list_versions(operation, table);
    }
    if (table && route->handle == handle_ingest && strcmp(route->method, "PUT") == 0) {
        json_object_set_new(operation, "requestBody",
                            json_pack("{sb, s{s{s{ss, ss}}}}", "required", true, "content",
                                      "application/octet-stream", "schema", "type", "string", "format",
                                      "binary"));
    } else if (table && route->handle == handle_ingest && route->access != ACCESS_SIGNED) {
        struct error unusable;
        const struct table_version *current = table_version(table, NULL, &unusable);
        if (current)
            schema_write_components(current->schema, table->name, &description->schemas);
        else
            buf_printf(&description->schemas, ",\"%s\":{\"description\":\"There is no current schema.\"}",
                       table->name);
        json_object_set_new(operation, "requestBody",
                            request_body(description->request->app->gateway, table, current));
        list_added_headers(operation, table->transform);
    }

    char *method = arena_text(arena, slice_of(route->method));
    for (char *c = method; *c; c++)
        *c = (char)tolower(*c);
    if (!json_object_get(description->paths, path))
        json_object_set_new(description->paths, path, json_object());
    json_object_set_new(json_object_get(description->paths, path), method, operation);
}

/* Appends the members of "paths" for one table. A tree of them all would be many times
 * the size of its text, and outside the memory budget. */
static void write_paths(struct description *description, const struct table *table, struct buf *out)
{
    json_auto_t *paths = description->paths = json_object();
    for (const struct route *route = description->request->app->routes; route->path; route++)
        if (!strstr(route->path, "{table}") == !table)
            describe_operation(description, route, table);
    const char *path;
    json_t *item;
    json_object_foreach (paths, path, item) {
        buf_printf(out, "%s\"%s\":", slice_ends_with(buf_slice(out), SLICE("{")) ? "" : ",", path);
        document_write(out, item);
    }
}

/* Leaves the object open, and its last member too. */
static void write_unclosed(struct buf *out, const json_t *object)
{
    document_write(out, object);
    if (!out->failed)
        out->len -= strlen("}}");
}

bool handle_openapi(struct request *request, struct error *err)
{
    json_auto_t *document = document_parse(EMBEDDED(openapi_base), "base.json", err);
    if (!document)
        return false;
    json_auto_t *operations = json_incref(json_object_get(document, "x-operations"));
    json_auto_t *components = json_incref(json_object_get(document, "components"));
    json_object_del(document, "x-operations");
    json_object_del(document, "components");
    json_object_set_new(json_object_get(document, "info"), "version", json_string(LANDFALL_VERSION));
    json_array_append_new(json_object_get(document, "servers"),
                          json_pack("{so}", "url", document_text(request->app->public_url)));

    /* What is left of the document ends with "paths", and the components end with "schemas". */
    struct buf *out = &request->reply.body;
    struct description description = {request, operations, .schemas = {.reservation = &request->reservation}};
    reply_bytes(request, 200, "application/json", SLICE(""));
    write_unclosed(out, document);
    for (size_t i = 0; i < request->catalog->table_count && !out->failed; i++)
        write_paths(&description, &request->catalog->tables[i], out);
    write_paths(&description, NULL, out);
    buf_add_text(out, "},\"components\":");
    write_unclosed(out, components);
    SCOPED(buf_release) struct buf schemas = description.schemas;
    buf_add(out, buf_slice(&schemas));
    buf_add_text(out, "}}}");
    return buf_check(&schemas, err);
}
