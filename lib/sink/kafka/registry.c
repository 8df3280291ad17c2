#include "lib/sink/kafka/registry.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/base/map.h"
#include "lib/config/document.h"
#include "lib/sink/kafka/avro.h"

struct registry {
    struct registry_options options;
    const char *url, *user, *password, *ca_file;
    bool may_register;
    int64_t refresh_ms;

    pthread_mutex_t mutex;
    struct map bindings;
};

static const struct option_spec registry_settings[] = {
    {OPTION(struct registry, url, OPTION_STRING), .required = true, .help = "The registry's address."},
    {OPTION(struct registry, user, OPTION_STRING), .help = "For HTTP Basic, such as an API key."},
    {OPTION(struct registry, password, OPTION_STRING), .help = "For HTTP Basic, such as that key's secret."},
    {OPTION(struct registry, ca_file, OPTION_FILE),
     .help = "A PEM file with a private certificate authority."},
    {OPTION_AS("register", struct registry, may_register, OPTION_BOOL), .fallback = "true",
     .help = "`false` only looks the schema up."},
    {OPTION_AS("refresh", struct registry, refresh_ms, OPTION_DURATION), .fallback = "1m", .min = 1,
     .help = "How often an Avro schema is read again."},
    {0},
};
DESCRIBE_OPTIONS(registry_settings, "settings.sinks.*.=kafka.registry");

/* What one version of one table uses in one topic. */
struct binding {
    char *key;
    struct subject *subject;
    struct schema *schema; /* the JSON Schema that `subject` was last seen to match */
    struct schema *wanted; /* the latest request's, for a buffer's drain, whose parcels have none */
    int64_t refresh_at_ms;
};

struct registry *registry_open(json_t *settings, const struct option_scope *scope,
                               const struct registry_options *options, struct error *err)
{
    struct registry *registry = arena_alloc(scope->arena, sizeof *registry);
    registry->options = *options;
    if (!options_read(scope, settings, registry_settings, registry, err))
        return NULL;
    struct slice url = slice_of(registry->url);
    if (!slice_starts_with(url, SLICE("http://")) && !slice_starts_with(url, SLICE("https://"))) {
        option_fail(scope, "url", err, "must start with http:// or https://");
        return NULL;
    }
    url.len -= slice_ends_with(url, SLICE("/"));
    registry->url = arena_text(scope->arena, url);
    return registry;
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    MAP_EACH (entry, &registry->bindings) {
        struct binding *binding = entry->value;
        subject_release(&binding->subject);
        schema_unref(binding->schema);
        schema_unref(binding->wanted);
        free(binding->key);
        free(binding);
    }
    map_release(&registry->bindings);
}

static struct subject *subject_ref(struct subject *subject)
{
    subject->references++;
    return subject;
}

void subject_release(struct subject **subject)
{
    if (*subject && --(*subject)->references == 0) {
#if HAVE_AVRO
        avro_codec_free((*subject)->avro);
#endif
        free((*subject)->text);
        free(*subject);
    }
    *subject = NULL;
}

void subject_add_frame(const struct subject *subject, struct buf *out)
{
    buf_add_char(out, 0);
    for (int shift = 24; shift >= 0; shift -= 8)
        buf_add_char(out, (char)(subject->id >> shift));
}

/* A POST if there is a body. Ownership: json_decref() the reply. */
static json_t *call(const struct registry *registry, const char *path, const json_t *body, struct error *err)
{
    SCOPED(heap_release) char *url = must_printf("%s%s", registry->url, path);
    SCOPED(buf_release) struct buf text = {0};
    if (body)
        document_write(&text, body);
    struct http_request request = {.method = body ? "POST" : "GET",
                                   .url = url,
                                   .headers = {"Content-Type: application/vnd.schemaregistry.v1+json"},
                                   .user = registry->user,
                                   .password = registry->password,
                                   .body.bytes = buf_slice(&text),
                                   .ca_file = registry->ca_file,
                                   .timeout_ms = registry->options.timeout_ms,
                                   .retries = 1};
    SCOPED(http_response_release) struct http_response response = {0};
    if (!http_send(&request, &response, err))
        return NULL;
    json_auto_t *reply = document_parse(buf_slice(&response.body), "reply", err);
    if (reply && response.status == 200)
        return json_incref(reply);
    const char *message = json_string_value(json_object_get(reply, "message"));
    return fail_null(err, message && response.status == 404 ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE,
                     "the Schema Registry answered %ld: %s", response.status,
                     message ? message : "not a registry's reply");
}

bool registry_probe(struct registry *registry, struct error *err)
{
    json_auto_t *subjects = call(registry, "/subjects", NULL, err);
    return subjects != NULL;
}

/* Calls `before`, the topic's subject and `after`, posting `text` as a schema if there is one. */
static json_t *call_subject(const struct registry *registry, const char *before, const char *topic,
                            const char *after, const char *text, struct error *err)
{
    SCOPED(buf_release) struct buf path = {0};
    buf_printf(&path, "%s/subjects/", before);
    percent_encode(&path, slice_of(topic));
    buf_printf(&path, "-value%s", after);
    json_auto_t *body = text ? json_pack("{s:o, s:s*}", "schema", document_text(text), "schemaType",
                                         registry->options.avro ? NULL : "JSON")
                             : NULL;
    return call(registry, buf_text(&path), body, err);
}

static bool read_reply(const struct registry *registry, const json_t *reply, struct subject *subject,
                       struct error *err)
{
    json_int_t id = json_integer_value(json_object_get(reply, "id"));
    const char *text = json_string_value(json_object_get(reply, "schema"));
    if (id <= 0 || id > INT32_MAX || (!subject->text && !text))
        return fail(err, ERROR_UNAVAILABLE, "the Schema Registry's reply has no schema id or no schema");
    subject->id = (uint32_t)id;
    if (subject->text)
        return true;
    const char *type = json_string_value(json_object_get(reply, "schemaType"));
    const char *wanted = registry->options.avro ? "AVRO" : "JSON";
    if (strcmp(type ? type : "AVRO", wanted) != 0)
        return fail(err, ERROR_UNAVAILABLE, "its latest version is not of the type %s", wanted);
    subject->text = must_strdup(text);
    return true;
}

static bool compile(const struct registry *registry, struct subject *subject, struct error *err)
{
#if HAVE_AVRO
    if (registry->options.avro && subject->text && !subject->avro)
        return (subject->avro = avro_codec_new(slice_of(subject->text), err)) != NULL;
#endif
    (void)registry, (void)subject, (void)err;
    return true;
}

/* Our own text is compiled first, so that one which cannot be used is never registered. */
static struct subject *fetch(const struct registry *registry, const char *topic, const char *text,
                             struct error *err)
{
    SCOPED(subject_release) struct subject *subject = subject_ref(must_alloc(sizeof *subject));
    subject->text = text ? must_strdup(text) : NULL;
    /* This registers or looks up `text`; without one, it takes the latest version. */
    const char *after = !text ? "/versions/latest" : registry->may_register ? "/versions" : "";
    json_auto_t *reply =
        compile(registry, subject, err) ? call_subject(registry, "", topic, after, text, err) : NULL;
    return reply && read_reply(registry, reply, subject, err) && compile(registry, subject, err)
               ? subject_ref(subject)
               : NULL;
}

/* Leaves `text` empty if the registry is to supply the schema. */
static bool read_own_schema(const struct registry *registry, const struct parcel *parcel,
                            const struct schema *wanted, struct buf *text, struct error *err)
{
    const char *folder = registry->options.avro_schemas;
    if (wanted)
        schema_bundle(wanted, text);
    if (!folder)
        return buf_check(text, err);
    SCOPED(heap_release)
    char *versioned = must_printf("%s/%s@%s.avsc", folder, parcel->table, slice_of(parcel->version).ptr);
    SCOPED(heap_release) char *plain = must_printf("%s/%s.avsc", folder, parcel->table);
    const char *path = access(versioned, F_OK) == 0 ? versioned : plain;
    SCOPED(buf_release) struct buf saved = {0};
    json_auto_t *schema = file_read(path, &saved, err) ? document_parse(buf_slice(&saved), path, err) : NULL;
    if (schema)
        document_write(text, schema);
    return schema && buf_check(text, err);
}

static void hold_schema(struct schema **slot, const struct schema *schema)
{
    if (*slot == schema)
        return;
    schema_unref(*slot);
    *slot = schema ? schema_ref((struct schema *)schema) : NULL;
}

/* What a caller has learned from a binding. */
struct recollection {
    struct subject *subject;
    struct schema *wanted;
};

static void recollection_release(struct recollection *known)
{
    subject_release(&known->subject);
    schema_unref(known->wanted);
}

/* Needs the mutex. */
static struct binding *binding_of(struct registry *registry, const char *key)
{
    struct binding *binding = map_get(&registry->bindings, slice_of(key));
    if (!binding) {
        binding = must_alloc(sizeof *binding);
        binding->key = must_strdup(key);
        map_put(&registry->bindings, slice_of(binding->key), binding);
    }
    return binding;
}

/* Gives what is known, and says whether its subject can be used as it is. */
static bool recall(struct registry *registry, const char *key, const struct delivery *delivery,
                   struct recollection *out)
{
    LOCKED(&registry->mutex);
    struct binding *binding = binding_of(registry, key);
    if (!registry->options.avro && delivery->parcel->schema)
        hold_schema(&binding->wanted, delivery->parcel->schema);
    hold_schema(&out->wanted, binding->wanted);
    if (!binding->subject)
        return false;
    out->subject = subject_ref(binding->subject);
    if (!registry->options.avro)
        return binding->wanted == binding->schema;
    int64_t now_ms = clock_steady_ms();
    if (now_ms < binding->refresh_at_ms)
        return true;
    if (delivery->may_wait) /* this caller refreshes it, and the others need not wait */
        binding->refresh_at_ms = now_ms + registry->refresh_ms;
    return false;
}

static void remember(struct registry *registry, const char *key, struct subject *subject,
                     const struct schema *schema)
{
    LOCKED(&registry->mutex);
    struct binding *binding = binding_of(registry, key);
    subject_release(&binding->subject);
    binding->subject = subject_ref(subject);
    hold_schema(&binding->schema, schema);
    binding->refresh_at_ms = clock_steady_ms() + registry->refresh_ms;
}

/* An id holds for good, so a text that has not changed needs no call. */
static struct subject *renew(const struct registry *registry, const char *topic, const struct parcel *parcel,
                             const struct recollection *known, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    if (!read_own_schema(registry, parcel, known->wanted, &text, err))
        return NULL;
    if (known->subject && slice_equal(slice_of(known->subject->text), buf_slice(&text)))
        return subject_ref(known->subject);
    return fetch(registry, topic, text.len ? buf_text(&text) : NULL, err);
}

enum preparation registry_subject(struct registry *registry, const char *topic, struct delivery *delivery,
                                  struct subject **out)
{
    const struct parcel *parcel = delivery->parcel;
    struct error *err = &delivery->error;
    SCOPED(heap_release)
    char *key = must_printf("%s %s %s", topic, parcel->table, slice_of(parcel->version).ptr);
    SCOPED(recollection_release) struct recollection known = {0};
    if (recall(registry, key, delivery, &known)) {
        *out = subject_ref(known.subject);
        return PREPARED;
    }
    if (!delivery->may_wait)
        return PREPARATION_MUST_WAIT;
    if ((*out = renew(registry, topic, parcel, &known, err))) {
        remember(registry, key, *out, known.wanted);
        return PREPARED;
    }
    err->kind = ERROR_UNAVAILABLE; /* whatever went wrong, it was not the sender's doing */
    fail_within(err, "subject %s-value", topic);
    /* An older Avro schema still describes what is written with it. An older JSON Schema may not. */
    if (!known.subject || !registry->options.avro)
        return PREPARATION_FAILED;
    log_event(LOG_WARNING, "avro_refresh_failed", LOG_TEXT("table", parcel->table),
              LOG_TEXT("message", err->message));
    *out = subject_ref(known.subject);
    return PREPARED;
}

static bool would_register(const struct registry *registry, const char *topic, const char *text,
                           struct error *err)
{
    json_auto_t *known = call_subject(registry, "", topic, "", text, err);
    if (known || err->kind != ERROR_NOT_FOUND)
        return known;
    if (!registry->may_register)
        return fail(err, ERROR_INVALID, "this schema is not registered, and \"register\" is false");
    json_auto_t *reply =
        call_subject(registry, "/compatibility", topic, "/versions/latest?verbose=true", text, err);
    if (!reply)
        return err->kind == ERROR_NOT_FOUND; /* a first version is always taken */
    return json_is_true(json_object_get(reply, "is_compatible")) ||
           fail(err, ERROR_INVALID,
                "the Schema Registry finds it incompatible; relax the subject's compatibility first. It "
                "says: %s",
                slice_of(json_string_value(json_array_get(json_object_get(reply, "messages"), 0))).ptr);
}

bool registry_would_take(struct registry *registry, const char *topic, const struct parcel *parcel,
                         const struct transform *transform, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    if (!read_own_schema(registry, parcel, registry->options.avro ? NULL : parcel->schema, &text, err) ||
        (text.len && !would_register(registry, topic, buf_text(&text), err)))
        return false;
#if HAVE_AVRO
    if (registry->options.avro) {
        SCOPED(subject_release)
        struct subject *subject =
            text.len ? subject_ref(must_alloc(sizeof *subject)) : fetch(registry, topic, NULL, err);
        if (text.len)
            subject->text = must_strdup(buf_text(&text));
        return subject && compile(registry, subject, err) &&
               avro_has_fields_for(subject->avro, parcel->schema, transform, err);
    }
#endif
    (void)transform;
    return true;
}
