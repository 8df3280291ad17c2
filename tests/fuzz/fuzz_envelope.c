/* Any bytes as envelopes, in JSON, in XML or in a cloud's wrapping. The first byte picks which. */
#include "lib/record/reader.h"
#include "lib/sender/cloud_push.h"

enum { MAX_DEPTH = 32, MAX_BYTES = 1 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *context[] = {"/a/m", "/m/0", "/id"};

static void require(bool holds)
{
    if (!holds)
        abort();
}

/* Lists each record with its context, and sets them all aside. False if the text is refused whole. */
static bool read_all(struct slice text, struct reader_options options, struct buf *list, struct buf *aside)
{
    SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
    struct record record;
    struct error err;
    for (enum read_result read; (read = reader_next(reader, &record, &err)) != READ_END;) {
        if (read == READ_FAILED)
            return false;
        if (read != READ_RECORD)
            continue;
        buf_add(list, record.compact);
        for (size_t i = 0; i < COUNT_OF(context); i++)
            buf_add(list, buf_slice(&record.context[i]));
        reader_set_aside(reader, &record, aside);
    }
    return true;
}

/* What a split keeps must give its replay the same records, with the same context. */
static void check_envelopes(struct slice text, const char *records, uint8_t choice)
{
    SCOPED(buf_release) struct buf first = {0}, second = {0}, aside = {0}, again = {0};
    struct reader_options options = {MAX_DEPTH, choice & 8, choice & 16,
                                     .envelope = {records, {context, COUNT_OF(context)}}};
    if (!read_all(text, options, &first, &aside) || !aside.len)
        return;
    options.array_is_record = options.by_lines = false;
    require(read_all(buf_slice(&aside), options, &second, &again));
    require(slice_equal(buf_slice(&first), buf_slice(&second)));
}

static void check_sender(const struct sender *sender, struct slice body, uint8_t choice)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf room = {0};
    struct field headers[] = {{"aeg-event-type", "SubscriptionValidation"},
                              {"ce-id", arena_text(&arena, body)},
                              {"x-goog-pubsub-message-id", "1"}};
    struct message message = {{headers, choice & 32 ? COUNT_OF(headers) : 1},
                              choice & 64 ? "text/xml" : NULL,
                              body,
                              .arena = &arena,
                              .max_depth = MAX_DEPTH,
                              .max_bytes = MAX_BYTES};
    struct greeting greeting = {0};
    if (sender->greet && sender->greet(&message, "POST", &greeting))
        json_decref(greeting.body);
    struct error err;
    if (!sender_open(sender, &message, &room, &err))
        return;
    SCOPED(reader_release)
    struct reader *reader = reader_open(message.body, &(struct reader_options){2 * MAX_DEPTH});
    struct record record;
    for (enum read_result read; (read = reader_next(reader, &record, &err)) != READ_END;)
        require(read == READ_RECORD);
    check_envelopes(message.body, sender->payload, choice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct sender *const wrappers[] = {&firehose_sender, &pubsub_sender, &eventgrid_sender,
                                                    &cloudevents_sender};
    if (!size)
        return 0;
    SCOPED(buf_release) struct buf body = {0}, converted = {0};
    buf_reserve(&body, size);
    buf_add(&body, (struct slice){(const char *)data + 1, size - 1});
    struct slice text = buf_slice(&body);
    struct body_options options = {.envelope = {data[0] & 2 ? "/0/d" : "/a/d", {context, COUNT_OF(context)}}};
    struct error err;
    if (data[0] & 4)
        check_sender(wrappers[data[0] & 3], text, data[0]);
    else if (!(data[0] & 1) ||
             body_to_json(&(struct media){&xml_format}, NULL, options, MAX_DEPTH, &text, &converted, &err))
        check_envelopes(text, options.envelope.records, data[0]);
    return 0;
}
