#include "lib/ingest/kept.h"

#include "lib/config/document.h"

static const char *text_of(const json_t *reason, const char *key)
{
    return json_string_value(json_object_get(reason, key));
}

bool ingest_as_kept(struct ingest *ingest, struct replay_source *source, json_t *reason, struct error *err)
{
    source->is_split = json_is_true(json_object_get(reason, "split"));
    source->sinks = reason_sinks(reason, ingest->arena);
    ingest->source = source;
    ingest->content_type = text_of(reason, "content_type");
    ingest->content_encoding = text_of(reason, "content_encoding");
    ingest->headers = document_fields(json_object_get(reason, "headers"), ingest->arena);

    /* A body as it was sent is read by today's settings. One that the gateway wrote says how it is laid out.
     */
    bool is_pulled = slice_starts_with(slice_of(text_of(reason, "client")), SLICE("pull."));
    if (source->is_split || source->sinks.count || is_pulled)
        ingest->records = document_string(reason, "records");
    if (!pointer_is_valid(slice_of(ingest->records)) ||
        pointer_length(slice_of(ingest->records)) > ENVELOPE_MAX_STEPS / 2)
        return fail(err, ERROR_INVALID, "the \"records\" of its reason is damaged");

    const char *sender = text_of(reason, "sender");
    ingest->sender = sender_named(sender);
    return ingest->sender || !sender ||
           fail(err, ERROR_INVALID, "it is from a sender that this release does not know: %s", sender);
}
