#include "lib/catalog/remote_schema.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/config/stand_in.h"
#include "lib/net/http.h"
#include "lib/net/url.h"
#include "lib/record/reader.h"
#include "lib/state/folder_format.h"

enum { COPY_FORMAT = 1, MAX_REPLY_DEPTH = 256, MAX_HEADERS = 16 };

struct remote_schema {
    const char *url, *ontology, *subject, *pointer;
    json_t *headers;
    int64_t refresh_ms;
    struct http_request request;
    const char *older_url; /* tried after a 404; may be NULL */
    const char *path, *identity;
};

static const struct option_spec remote_options[] = {
    {OPTION(struct remote_schema, url, OPTION_STRING), .required = true,
     .help = "The document. With `ontology` or `subject`, the service's base address."},
    {OPTION(struct remote_schema, ontology, OPTION_STRING), .help = "An Onesait Platform ontology."},
    {OPTION(struct remote_schema, subject, OPTION_STRING),
     .help = "A Schema Registry subject of the type JSON, at its latest version."},
    {OPTION(struct remote_schema, pointer, OPTION_STRING),
     .help = "A JSON Pointer to the schema within the document."},
    {OPTION(struct remote_schema, headers, OPTION_OBJECT), .help = "Headers to send, such as a credential."},
    {OPTION_AS("user", struct remote_schema, request.user, OPTION_STRING), .help = "For HTTP Basic."},
    {OPTION_AS("password", struct remote_schema, request.password, OPTION_STRING), .help = "For HTTP Basic."},
    {OPTION_AS("ca_file", struct remote_schema, request.ca_file, OPTION_FILE),
     .help = "A PEM file with a private certificate authority."},
    {OPTION_AS("timeout", struct remote_schema, request.timeout_ms, OPTION_DURATION), .fallback = "10s",
     .min = 1, .help = "For one fetch."},
    {OPTION_AS("refresh", struct remote_schema, refresh_ms, OPTION_DURATION), .fallback = "1m",
     .min = SECOND_MS, .help = "How often it is fetched again."},
    {0},
};
DESCRIBE_OPTIONS(remote_options, "settings.tables.*.schema");

static bool read_headers(struct remote_schema *remote, const struct option_scope *scope, struct error *err)
{
    if (json_object_size(remote->headers) > MAX_HEADERS)
        return option_fail(scope, "headers", err, "may have at most %d entries", MAX_HEADERS);
    const char *name;
    json_t *value;
    json_object_foreach (remote->headers, name, value) {
        const char *text = json_string_value(value);
        if (!text || strpbrk(text, "\r\n") || !name[0] || strpbrk(name, ": \t\r\n"))
            return option_fail(scope, "headers", err, "must map header names to strings of one line");
        http_add_header(&remote->request, arena_printf(scope->arena, "%s: %s", name, text));
    }
    return true;
}

static const char *url_under(struct arena *arena, const struct url *base, const char *before,
                             const char *name, const char *after)
{
    SCOPED(buf_release) struct buf encoded = {0};
    percent_encode(&encoded, slice_of(name));
    return arena_printf(arena, "%s://%s%s%s%s%s", base->scheme, base->host, base->path, before,
                        buf_text(&encoded), after);
}

static bool read_address(struct remote_schema *remote, const struct option_scope *scope, struct error *err)
{
    struct url base;
    const char *pointer = "";
    if (!strstr(remote->url, "://") || !url_parse(remote->url, scope->arena, &base))
        return option_fail(scope, "url", err, "must start with http:// or https://");
    if (base.has_user)
        return option_fail(scope, "url", err, "must hold no credentials; set \"user\" and \"password\"");
    if (remote->ontology && remote->subject)
        return option_fail(scope, NULL, err, "may have \"ontology\" or \"subject\", but not both");
    remote->request.url = remote->url;
    if (remote->ontology) {
        remote->request.url = url_under(scope->arena, &base, "/controlpanel/api/ontologies/identification/",
                                        remote->ontology, "");
        remote->older_url =
            url_under(scope->arena, &base, "/controlpanel/api/ontologies/", remote->ontology, "");
        pointer = "/jsonSchema";
    } else if (remote->subject) {
        remote->request.url =
            url_under(scope->arena, &base, "/subjects/", remote->subject, "/versions/latest");
        pointer = "/schema";
    }
    remote->pointer = remote->pointer ? remote->pointer : pointer;
    return pointer_is_valid(slice_of(remote->pointer)) ||
           option_fail(scope, "pointer", err, "must be a JSON Pointer, such as /jsonSchema");
}

const struct remote_schema *remote_schema_read(json_t *settings, const struct option_scope *scope,
                                               const char *table, const char *state_folder, struct error *err)
{
    struct arena *arena = scope->arena;
    struct remote_schema *remote = arena_alloc(arena, sizeof *remote);
    const char *url = json_string_value(settings);
    if (stand_in_within(url))
        url = stand_in_shape(arena, "url", url);
    if (url)
        settings = document_keep(arena, json_pack("{s:s}", "url", url));
    if (!options_read(scope, settings, remote_options, remote, err) || !read_address(remote, scope, err) ||
        !read_headers(remote, scope, err))
        return NULL;
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, settings);
    remote->identity = arena_printf(arena, "%s %s", table, digest_to_hex(sha256(buf_slice(&text))).text);
    remote->path = arena_printf(arena, "%s/schemas/%s.json", state_folder, table);
    return remote;
}

const char *remote_schema_path(const struct remote_schema *remote, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    return folder_format_check(path_parent(&arena, remote->path), COPY_FORMAT, err) ? remote->path : NULL;
}

const char *remote_schema_identity(const struct remote_schema *remote)
{
    return remote->identity;
}

int64_t remote_schema_period_ms(const struct remote_schema *remote)
{
    return remote->refresh_ms;
}

static bool download(const struct remote_schema *remote, struct latch *cancel, struct http_response *response,
                     struct error *err)
{
    struct http_request request = remote->request;
    request.cancel = cancel;
    request.decompress = true;
    if (!http_send(&request, response, err))
        return false;
    if (response->status == 404 && remote->older_url) {
        http_response_release(response);
        request.url = remote->older_url;
        if (!http_send(&request, response, err))
            return false;
    }
    return response->status == 200 ||
           fail(err, ERROR_UNAVAILABLE, "the source answered %ld", response->status);
}

/* A registry leaves "schemaType" out for Avro. */
static bool is_json_subject(const struct node *reply)
{
    const struct node *type = node_member(reply, SLICE("schemaType"));
    return type && type->type == NODE_STRING && slice_equal(node_text(type), SLICE("JSON"));
}

/* The schema may stand in the reply as itself, or as a string that holds it. */
static const struct node *extract(const struct remote_schema *remote, struct slice body, struct arena *arena,
                                  struct error *err)
{
    const struct node *reply = node_parse(arena, body, MAX_REPLY_DEPTH, err);
    const struct node *found = reply ? node_at(reply, slice_of(remote->pointer)) : NULL;
    if (!reply)
        error_prefix(err, "the reply is not JSON");
    else if (!found)
        error_set(err, ERROR_UNAVAILABLE, "the reply has nothing at %s", remote->pointer);
    else if (remote->subject && !is_json_subject(reply))
        error_set(err, ERROR_UNAVAILABLE, "the subject's schema is not of the type JSON");
    else if (found->type != NODE_STRING ||
             (found = node_parse(arena, node_text(found), MAX_REPLY_DEPTH, err)))
        return found;
    else
        error_prefix(err, "the schema in the reply is not JSON");
    return NULL;
}

/* To JSON Schema, {"error": "try later"} is a schema that accepts anything, and so is a whole reply whose
 * pointer was forgotten. Neither may turn validation off. */
static bool check(const struct remote_schema *remote, const struct settings *settings, struct slice text,
                  struct error *err)
{
    const struct schema_loader_options options = {
        .mappings = settings->mappings, .mapping_count = settings->mapping_count, .mapped_files_only = true};
    struct schema_loader *loader = schema_loader_new(&options);
    struct schema *schema = schema_compile_text(loader, text, remote->path, err);
    schema_loader_free(loader);
    if (!schema)
        return fail_within(err, "the new schema was not taken");
    bool is_empty = schema_checks_nothing(schema);
    schema_unref(schema);
    return !is_empty || fail(err, ERROR_UNAVAILABLE,
                             "the reply has no keyword that checks anything; is \"pointer\" right?");
}

bool remote_schema_refresh(const struct remote_schema *remote, const struct settings *settings,
                           struct latch *cancel, bool *changed, struct error *err)
{
    SCOPED(http_response_release) struct http_response response = {0};
    SCOPED(arena_release) struct arena arena = {0};
    const struct node *schema = download(remote, cancel, &response, err)
                                    ? extract(remote, buf_slice(&response.body), &arena, err)
                                    : NULL;
    if (!schema)
        return false;
    SCOPED(buf_release) struct buf fresh = {0};
    SCOPED(buf_release) struct buf kept = {0};
    node_write(&fresh, schema);
    buf_add_char(&fresh, '\n');
    if (!buf_check(&fresh, err) || !folder_format_make(path_parent(&arena, remote->path), COPY_FORMAT, err))
        return false;
    *changed = !file_read(remote->path, &kept, err) || !slice_equal(buf_slice(&kept), buf_slice(&fresh));
    return !*changed || (check(remote, settings, buf_slice(&fresh), err) &&
                         file_replace(remote->path, buf_slice(&fresh), 0644, err));
}
