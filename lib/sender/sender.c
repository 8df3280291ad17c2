#include "lib/sender/sender.h"

#include "lib/record/reader.h"
#include "lib/sender/cloud_push.h"
#include "lib/sender/webhook.h"

enum { MAX_DEPTH = 512 };

/* Fluent Bit, Vector, Logstash and their like. */
static const struct sender shipper = {.name = "shipper", .retries_429 = true};

const struct sender *const senders[] = {&firehose_sender,    &pubsub_sender, &eventgrid_sender,
                                        &cloudevents_sender, &shipper,       NULL};

const struct sender *sender_named(const char *name)
{
    for (const struct sender *const *sender = senders; name && *sender; sender++)
        if (strcmp((*sender)->name, name) == 0)
            return *sender;
    const struct scheme *scheme = name ? scheme_named(name) : NULL;
    return scheme ? &scheme->sender : NULL;
}

/* A body that is not JSON has no id, and is refused by those who read its records. A limit is a failure, or
 * a redelivery would pass for a first try while memory is short. */
static bool read_id(const char *pointer, struct message *message, struct error *err)
{
    struct reader_options options = {MAX_DEPTH, .array_is_record = true,
                                     .reservation = message->arena->reservation};
    SCOPED(reader_release) struct reader *reader = reader_open(message->body, &options);
    struct record record;
    if (reader_next(reader, &record, err) != READ_RECORD)
        return err->kind == ERROR_INVALID;
    const struct node *id = node_at(record.root, slice_of(pointer));
    if (!id || (id->type != NODE_STRING && id->type != NODE_NUMBER) || !id->length)
        return true;
    char *copy = arena_try(message->arena, id->length);
    if (!copy)
        return reservation_fail(message->arena->reservation, err);
    message->id = (struct slice){memcpy(copy, id->text, id->length), id->length};
    return true;
}

bool sender_open(const struct sender *sender, struct message *message, struct buf *room, struct error *err)
{
    message->id = first_header(message->headers, sender->id_headers);
    return (!sender->unwrap || sender->unwrap(message, room, err)) &&
           (message->id.len || !sender->id_pointer || read_id(sender->id_pointer, message, err));
}

/* A request that is refused for its credential or its URL is told so, since that is what its owner must see.
 * After any other 4xx most senders would drop the data, and some would switch the hook off. */
unsigned sender_status(const struct sender *sender, unsigned status)
{
    bool is_understood = (status >= 400 && status <= 405) || (status == 429 && sender->retries_429);
    return is_understood ? status : 503;
}
