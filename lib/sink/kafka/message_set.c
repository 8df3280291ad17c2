#include "lib/sink/kafka/message_set.h"

#include "lib/record/reader.h"
#include "lib/sink/kafka/avro.h"

enum {
    /* A batch's and a record's framing, and the names and numbers in our headers, rounded up. */
    FRAMING_BYTES = 320,
    MIN_PART_BYTES = 256,
    /* No JSON shrinks by more than this as Avro, short of contrivance; larger is not worth converting. */
    MAX_AVRO_SHRINKAGE = 16,
    MAX_DEPTH = 1024, /* the pipeline has applied the real limit */
};

#define NO_KEY SIZE_MAX
#define NEEDS_KEY "has no key, and the Kafka topic is compacted"

/* Offsets, because the bytes move as they grow. */
struct place {
    size_t key_at, key_length, value_at, value_length;
};

struct packer {
    struct message_set *message_set;
    const struct subject *subject;
    struct avro_encoder *avro;
    struct slice key_pointer;
};

static void release_bytes(void *object)
{
    struct message_set *message_set = object;
    buf_release(&message_set->places);
    buf_release(&message_set->bytes);
}

struct message_set *message_set_new(struct delivery *delivery, struct topic *topic)
{
    const struct parcel *parcel = delivery->parcel;
    struct message_set *message_set = arena_alloc(delivery->arena, sizeof *message_set);
    message_set->delivery = delivery;
    message_set->topic = topic;
    message_set->overhead =
        FRAMING_BYTES + slice_of(parcel->origin.client).len + strlen(parcel->table) + parcel->reason.len;
    message_set->places.reservation = message_set->bytes.reservation = delivery->arena->reservation;
    arena_defer(delivery->arena, release_bytes, message_set);
    return message_set;
}

static void refuse_size(struct message_set *message_set, size_t record, size_t bytes)
{
    char message[128];
    snprintf(message, sizeof message,
             "is too large for Kafka: its message has %zu bytes, and the limit is %zu", bytes,
             (size_t)message_set->topic->max_bytes);
    message_set->delivery->refuse(message_set->delivery, record, SLICE(""), "size", message);
}

/* False if the record was refused. */
static bool add_framed_value(struct packer *packer, const struct record *record, struct place *place)
{
    struct message_set *message_set = packer->message_set;
    place->value_at = message_set->bytes.len;
    subject_add_frame(packer->subject, &message_set->bytes);
    if (!packer->avro)
        buf_add(&message_set->bytes, record->source);
#if HAVE_AVRO
    struct avro_misfit misfit;
    if (packer->avro && !avro_encode(packer->avro, record->root, &message_set->bytes, &misfit)) {
        message_set->delivery->refuse(message_set->delivery, record->index, misfit.pointer, "avro",
                                      misfit.message);
        return false;
    }
#endif
    place->value_length = message_set->bytes.len - place->value_at;
    return true;
}

static void pack_record(struct packer *packer, const struct record *record)
{
    struct message_set *message_set = packer->message_set;
    struct delivery *delivery = message_set->delivery;
    size_t max_bytes = message_set->topic->max_bytes;
    if (record->source.len / MAX_AVRO_SHRINKAGE > max_bytes) {
        refuse_size(message_set, record->index, message_set->overhead + record->source.len);
        return;
    }
    struct place place = {.key_at = NO_KEY,
                          .value_at = (size_t)(record->source.ptr - delivery->parcel->content.bytes.ptr),
                          .value_length = record->source.len};
    const struct node *key =
        delivery->parcel->key_pointer ? node_at(record->root, packer->key_pointer) : NULL;
    if (key && key->type != NODE_NULL) {
        /* A string gives its text, as Java's StringSerializer would, and anything else its JSON. */
        place.key_at = message_set->bytes.len;
        if (key->type == NODE_STRING)
            buf_add(&message_set->bytes, node_text(key));
        else
            node_write(&message_set->bytes, key);
        place.key_length = message_set->bytes.len - place.key_at;
    }
    message_set->lacks_key |= place.key_at == NO_KEY;
    if (place.key_at == NO_KEY && message_set->topic->is_compacted) {
        delivery->refuse(delivery, record->index, packer->key_pointer, "key", NEEDS_KEY);
        return;
    }
    if (message_set->framed && !add_framed_value(packer, record, &place))
        return;
    size_t bytes = message_set->overhead + place.key_length + place.value_length;
    if (bytes > max_bytes)
        refuse_size(message_set, record->index, bytes);
    if (bytes > message_set->largest_bytes)
        message_set->largest_bytes = bytes;
    buf_add(&message_set->places, (struct slice){(const char *)&place, sizeof place});
    message_set->count++;
}

bool message_set_pack(struct message_set *message_set, const struct subject *subject)
{
    const struct parcel *parcel = message_set->delivery->parcel;
    struct error *err = &message_set->delivery->error;
    struct packer packer = {message_set, subject, .key_pointer = slice_of(parcel->key_pointer)};
    message_set->framed = subject != NULL;
#if HAVE_AVRO
    SCOPED(avro_encoder_release)
    struct avro_encoder *avro = subject && subject->avro ? avro_encoder_new(subject->avro) : NULL;
    packer.avro = avro;
#endif
    struct slice lines = parcel->content.bytes;
    if (lines.len && (parcel->key_pointer || packer.avro)) {
        struct reader_options options = {.max_depth = MAX_DEPTH,
                                         .array_is_record = true,
                                         .reservation = packer.message_set->bytes.reservation};
        SCOPED(reader_release) struct reader *reader = reader_open(lines, &options);
        struct record record;
        enum read_result result;
        while ((result = reader_next(reader, &record, err)) == READ_RECORD)
            pack_record(&packer, &record);
        if (result != READ_END)
            return false;
    } else {
        for (struct record record = {0}; slice_split(&lines, '\n', &record.source); record.index++)
            pack_record(&packer, &record);
    }
    return buf_check(&message_set->places, err) && buf_check(&message_set->bytes, err);
}

bool message_set_fit(struct message_set *message_set, struct error *err)
{
    const struct parcel *parcel = message_set->delivery->parcel;
    size_t max_bytes = message_set->topic->max_bytes;
    size_t around_part = message_set->overhead + UUID_LENGTH;
    size_t needed = parcel->zone == ZONE_INCOMING ? message_set->largest_bytes : around_part + MIN_PART_BYTES;
    if (needed > max_bytes)
        return fail(err, ERROR_TOO_LARGE,
                    "a record is too large for Kafka: its message has %zu bytes, and the limit is %zu",
                    needed, max_bytes);
    if (message_set->lacks_key && message_set->topic->is_compacted)
        return fail(err, ERROR_INVALID, "a record " NEEDS_KEY);
    if (parcel->zone != ZONE_INCOMING) {
        size_t body_bytes = parcel->content.bytes.len;
        message_set->part_bytes = max_bytes - around_part;
        message_set->count = body_bytes ? (body_bytes - 1) / message_set->part_bytes + 1 : 1;
    }
    return true;
}

struct message {
    struct slice key, value; /* a key with no pointer is none */
    rd_kafka_headers_t *headers;
};

static void add_header(struct message *message, const char *name, struct slice value)
{
    rd_kafka_header_add(message->headers, name, -1, value.ptr, (ssize_t)value.len);
}

static void add_number_header(struct message *message, const char *name, size_t number)
{
    char digits[24];
    add_header(message, name, (struct slice){digits, (size_t)snprintf(digits, sizeof digits, "%zu", number)});
}

/* The id is the key, so that the parts stay together and in order. */
static void describe_part(const struct message_set *message_set, size_t index, struct message *message)
{
    const struct parcel *parcel = message_set->delivery->parcel;
    struct slice body = parcel->content.bytes.len ? parcel->content.bytes : SLICE("");
    message->key = slice_of(parcel->origin.id.text);
    message->value = slice_after(body, index * message_set->part_bytes);
    if (message->value.len > message_set->part_bytes)
        message->value.len = message_set->part_bytes;
    add_header(message, "landfall-zone", slice_of(zone_names[parcel->zone]));
    add_header(message, "landfall-reason", slice_trim(parcel->reason));
    add_number_header(message, "landfall-part", index);
    add_number_header(message, "landfall-parts", message_set->count);
}

rd_kafka_resp_err_t message_set_produce(struct message_set *message_set, size_t index, rd_kafka_t *client)
{
    const struct parcel *parcel = message_set->delivery->parcel;
    struct message message = {.headers = rd_kafka_headers_new(4)};
    add_header(&message, "landfall-id", slice_of(parcel->origin.id.text));
    add_header(&message, "landfall-client", slice_of(parcel->origin.client));
    add_header(&message, "landfall-table", slice_of(parcel->table));
    if (parcel->zone == ZONE_INCOMING) {
        const struct place *place = (const struct place *)(const void *)message_set->places.ptr + index;
        const char *bytes = buf_slice(&message_set->bytes).ptr;
        const char *values = message_set->framed ? bytes : message_set->delivery->parcel->content.bytes.ptr;
        message.value = (struct slice){values + place->value_at, place->value_length};
        if (place->key_at != NO_KEY)
            message.key = (struct slice){bytes + place->key_at, place->key_length};
        add_number_header(&message, "landfall-record", index);
    } else {
        describe_part(message_set, index, &message);
    }
    rd_kafka_resp_err_t code = rd_kafka_producev(
        client, RD_KAFKA_V_RKT(message_set->topic->handle), RD_KAFKA_V_KEY(message.key.ptr, message.key.len),
        RD_KAFKA_V_VALUE((void *)message.value.ptr, message.value.len), RD_KAFKA_V_HEADERS(message.headers),
        RD_KAFKA_V_OPAQUE(message_set), RD_KAFKA_V_END);
    if (code)
        rd_kafka_headers_destroy(message.headers);
    return code;
}
