#include "lib/sender/cloud_push.h"

#include <ctype.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/sender/wrapping.h"

/* Empty unless that member is a string, or a number, as a sender's own code may write an id. */
static struct slice text_of(const struct node *object, const char *key)
{
    const struct node *member = node_member(object, slice_of(key));
    return member && (member->type == NODE_STRING || member->type == NODE_NUMBER) ? node_text(member)
                                                                                  : SLICE("");
}

static struct slice either(struct slice first, struct slice second)
{
    return first.len ? first : second;
}

/* An id is unique only within its `scope`, such as a topic. */
static struct digest scoped_id(struct slice scope, struct slice id)
{
    struct digest key = sha256(scope);
    return hmac_sha256(digest_slice(&key), id);
}

static void name_delivery(struct message *message, struct digest id)
{
    message->id = slice_of(arena_text(message->arena, slice_of(digest_to_hex(id).text)));
}

static void set_id(struct message *message, struct slice scope, struct slice id)
{
    if (id.len)
        name_delivery(message, scoped_id(scope, id));
}

/* Amazon Data Firehose. */

#define FIREHOSE_ID_HEADER "X-Amz-Firehose-Request-Id"

static bool unwrap_firehose(struct message *message, struct buf *room, struct error *err)
{
    SCOPED(wrapping_release) struct wrapping wrapping = wrapping_open(message, false, room);
    const struct node *root = wrapping_read_one(&wrapping, err);
    if (!root)
        return false;
    set_id(message, SLICE(""), either(message->id, text_of(root, "requestId")));
    const struct node *records = node_member(root, SLICE("records"));
    if (!records || records->type != NODE_ARRAY)
        return fail(err, ERROR_INVALID, "this is no request of Firehose: it has no list of \"records\"");
    buf_add_char(&wrapping.start, '{');
    wrapping_copy_members(&wrapping, root, "records " PAYLOAD_KEYS);
    NODE_EACH_CHILD (record, records) {
        const struct node *data = node_member(record, SLICE("data"));
        bool is_empty = data && data->type == NODE_STRING && !data->length;
        if (!is_empty && !wrapping_add_base64(&wrapping, data ? data : record, NULL, err))
            return false;
    }
    return wrapping_finish(&wrapping, err);
}

static json_t *word_firehose_reply(struct fields headers, const char *failure)
{
    return json_pack("{s:o, s:I, s:o*}", "requestId",
                     document_text(first_header(headers, FIREHOSE_ID_HEADER).ptr), "timestamp",
                     (json_int_t)clock_now_ms(), "errorMessage", failure ? document_text(failure) : NULL);
}

const struct sender firehose_sender = {
    .name = "firehose",
    .key_header = "X-Amz-Firehose-Access-Key",
    .unwrap = unwrap_firehose,
    .payload = "/data",
    .id_headers = FIREHOSE_ID_HEADER,
    .retries_for_ms = 2 * HOUR_MS,
    .word_reply = word_firehose_reply,
};

/* Google Pub/Sub. */

#define PUBSUB_HEADERS "x-goog-pubsub-"

/* With "payload unwrapping" the body is the data, and the rest may be in headers. */
static bool wrap_pubsub_data(struct wrapping *wrapping, struct error *err)
{
    struct message *message = wrapping->message;
    struct slice subscription = first_header(message->headers, PUBSUB_HEADERS "subscription-name"),
                 id = first_header(message->headers, PUBSUB_HEADERS "message-id"),
                 time = first_header(message->headers, PUBSUB_HEADERS "publish-time");
    set_id(message, subscription, id);
    if (subscription.len)
        wrapping_add_member(wrapping, SLICE("subscription"), subscription);
    json_add_key(&wrapping->start, SLICE("message"));
    buf_add_char(&wrapping->start, '{');
    if (id.len)
        wrapping_add_member(wrapping, SLICE("messageId"), id);
    if (time.len)
        wrapping_add_member(wrapping, SLICE("publishTime"), time);
    return wrapping_add_bytes(wrapping, message->body, message->content_type, err);
}

static bool unwrap_pubsub(struct message *message, struct buf *room, struct error *err)
{
    SCOPED(wrapping_release) struct wrapping wrapping = wrapping_open(message, false, room);
    buf_add_char(&wrapping.start, '{');
    wrapping.end = "}}";
    const struct node *root = NULL;
    if (!first_header(message->headers, PUBSUB_HEADERS "message-id").len &&
        !(root = wrapping_read_one(&wrapping, err)) && err->kind != ERROR_INVALID)
        return false;
    const struct node *inner = node_member(root, SLICE("message"));
    struct slice subscription = text_of(root, "subscription"),
                 id = either(text_of(inner, "messageId"), text_of(inner, "message_id"));
    if (!inner || inner->type != NODE_OBJECT || (!id.len && !subscription.len))
        return wrap_pubsub_data(&wrapping, err) && wrapping_finish(&wrapping, err);
    set_id(message, subscription, id);
    wrapping_copy_members(&wrapping, root, "message");
    json_add_key(&wrapping.start, SLICE("message"));
    buf_add_char(&wrapping.start, '{');
    wrapping_copy_members(&wrapping, inner, PAYLOAD_KEYS);
    return wrapping_add_base64(&wrapping, node_member(inner, SLICE("data")), NULL, err) &&
           wrapping_finish(&wrapping, err);
}

const struct sender pubsub_sender = {
    .name = "pubsub",
    .unwrap = unwrap_pubsub,
    .payload = "/message/data",
    .wrapping_headers = PUBSUB_HEADERS,
    .retries_for_ms = 7 * DAY_MS,
    .retries_429 = true,
};

/* CloudEvents, and Azure Event Grid, which sends either those or events of its own that are much alike. */

#define EVENT_HEADERS "ce-"

enum { MAX_MEDIA_TYPE_BYTES = 200, MAX_EXTRA_DEPTH = 512 };

static bool add_event(struct wrapping *wrapping, const struct record *event, struct error *err)
{
    const struct node *data = node_member(event->root, SLICE("data"));
    const struct node *base64 =
        data && data->type != NODE_NULL ? NULL : node_member(event->root, SLICE("data_base64"));
    struct slice named = text_of(event->root, "datacontenttype");
    char type[MAX_MEDIA_TYPE_BYTES + 1] = "";
    memcpy(type, named.ptr, named.len <= MAX_MEDIA_TYPE_BYTES ? named.len : 0);

    /* Text in another format, such as XML, is a string, which is UTF-8 whatever its type says. */
    struct media media;
    struct error unknown;
    bool is_text =
        data && data->type == NODE_STRING && media_parse(type, &media, &unknown) && media.format->convert;
    if (!base64 && !is_text) {
        buf_add(wrapping->out, event->compact);
        buf_add_char(wrapping->out, '\n');
        return buf_check(wrapping->out, err);
    }
    wrapping->start.len = 0;
    buf_add_char(&wrapping->start, '{');
    wrapping_copy_members(wrapping, event->root, PAYLOAD_KEYS);
    if (base64)
        return wrapping_add_base64(wrapping, base64, type, err);
    SCOPED(heap_release) char *in_utf8 = must_printf("%s; charset=utf-8", media.format->content_type);
    return wrapping_add_bytes(wrapping, node_text(data), in_utf8, err);
}

/* It reads deeper than the table allows, so that an event which is too deep is refused alone. A body that is
 * not JSON has no events, and fails later. */
static bool list_events(struct message *message, struct error *err)
{
    struct reader_options options = {message->max_depth + MAX_EXTRA_DEPTH,
                                     .reservation = message->arena->reservation};
    SCOPED(reader_release) struct reader *reader = reader_open(message->body, &options);
    SCOPED(buf_release) struct buf list = {.reservation = options.reservation};
    struct sent_event event = {0};
    bool any_has_id = false;
    struct record record;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED)
            return err->kind == ERROR_INVALID;
        const struct node *root = record.root;
        struct slice id = text_of(root, "id");
        event = (struct sent_event){record.source, .has_id = id.len > 0};
        if (event.has_id)
            event.id = scoped_id(either(text_of(root, "source"), text_of(root, "topic")), id);
        any_has_id |= event.has_id;
        buf_add(&list, (struct slice){(const char *)&event, sizeof event});
    }
    if (!buf_check(&list, err))
        return false;
    if (any_has_id && list.len == sizeof event) {
        name_delivery(message, event.id);
    } else if (any_has_id && message->events) {
        *message->events = list;
        list = (struct buf){0};
    }
    return true;
}

static bool add_events(struct wrapping *wrapping, struct error *err)
{
    if (!list_events(wrapping->message, err))
        return false;
    struct record event;
    for (enum read_result read; (read = reader_next(wrapping->reader, &event, err)) != READ_END;) {
        if (read == READ_FAILED)
            return false;
        if (event.root->type != NODE_OBJECT)
            return fail(err, ERROR_INVALID, "event %zu is not a JSON object", event.index);
        if (!add_event(wrapping, &event, err))
            return false;
    }
    return true;
}

/* Not every library percent-encodes an attribute, as it should. */
static struct slice attribute_value(const char *header, struct arena *arena)
{
    SCOPED(buf_release) struct buf decoded = {0};
    if (!percent_decode(&decoded, slice_of(header)))
        return slice_of(header);
    return (struct slice){arena_text(arena, buf_slice(&decoded)), decoded.len};
}

/* In binary mode the body is the data, and the attributes are headers. */
static bool add_binary_event(struct wrapping *wrapping, struct error *err)
{
    struct message *message = wrapping->message;
    struct fields headers = message->headers;
    set_id(message, attribute_value(first_header(headers, EVENT_HEADERS "source").ptr, message->arena),
           attribute_value(first_header(headers, EVENT_HEADERS "id").ptr, message->arena));
    buf_add_char(&wrapping->start, '{');
    for (const struct field *header = headers.items; header < headers.items + headers.count; header++) {
        if (strncasecmp(header->name, EVENT_HEADERS, strlen(EVENT_HEADERS)) != 0 ||
            fields_find(headers, header->name, strcasecmp) != header->value)
            continue;
        char *name = arena_text(message->arena, slice_of(header->name + strlen(EVENT_HEADERS)));
        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (!slice_in_words(slice_of(name), "datacontenttype " PAYLOAD_KEYS, slice_equal))
            wrapping_add_member(wrapping, slice_of(name), attribute_value(header->value, message->arena));
    }
    if (message->content_type)
        wrapping_add_member(wrapping, SLICE("datacontenttype"), slice_of(message->content_type));
    return wrapping_add_bytes(wrapping, message->body, message->content_type, err);
}

static bool unwrap_events(struct message *message, struct buf *room, struct error *err)
{
    static const char structured[] = "application/cloudevents";
    bool is_binary = first_header(message->headers, EVENT_HEADERS "specversion " EVENT_HEADERS "id").len &&
                     strncasecmp(slice_of(message->content_type).ptr, structured, strlen(structured)) != 0;
    SCOPED(wrapping_release) struct wrapping wrapping = wrapping_open(message, true, room);
    return (is_binary ? add_binary_event : add_events)(&wrapping, err) && wrapping_finish(&wrapping, err);
}

static bool greet_cloudevents(const struct message *message, const char *method, struct greeting *out)
{
    struct slice origin = first_header(message->headers, "WebHook-Request-Origin");
    if (strcmp(method, "OPTIONS") != 0 || !origin.len)
        return false;
    *out = (struct greeting){.headers = {{"WebHook-Allowed-Origin", origin.ptr},
                                         {"WebHook-Allowed-Rate", "*"},
                                         {"Allow", "POST"}}};
    return true;
}

static bool greet_eventgrid(const struct message *message, const char *method, struct greeting *out)
{
    if (!slice_equal_nocase(first_header(message->headers, "aeg-event-type"),
                            SLICE("SubscriptionValidation")))
        return greet_cloudevents(message, method, out);
    struct error ignored;
    const struct node *events = node_parse(message->arena, message->body, ENVELOPE_MAX_STEPS, &ignored);
    struct slice code = text_of(node_at(events, SLICE("/0/data")), "validationCode");
    if (code.len)
        out->body = json_pack("{s:s%}", "validationResponse", code.ptr, code.len);
    return code.len;
}

const struct sender cloudevents_sender = {
    .name = "cloudevents",
    .key_parameter = "access_token",
    .greet = greet_cloudevents,
    .unwrap = unwrap_events,
    .payload = "/data",
    .wrapping_headers = EVENT_HEADERS,
    .retries_for_ms = DAY_MS,
    .retries_429 = true,
};

const struct sender eventgrid_sender = {
    .name = "eventgrid",
    .key_header = "aeg-sas-key",
    .greet = greet_eventgrid,
    .unwrap = unwrap_events,
    .payload = "/data",
    .wrapping_headers = EVENT_HEADERS,
    .retries_for_ms = DAY_MS,
    .retries_429 = true,
};
