#include "lib/sink/kafka/message_set.h"

#include "lib/record/reader.h"
#include "lib/sink/kafka/avro.h"

enum {
    /* A batch's and a record's framing, and the names and numbers in our headers, rounded up. */
    FRAMING_BYTES = 320,
    LEAST_PART_BYTES = 256,
    /* No JSON shrinks by more than this as Avro, short of contrivance; larger is not worth converting. */
    MOST_AVRO_SHRINKAGE = 16,
    MOST_DEPTH = 1024, /* the pipeline has applied the real limit */
};

#define NO_KEY SIZE_MAX
#define NEEDS_KEY "has no key, and the Kafka topic is compacted"

/* Offsets, because the bytes move as they grow. */
struct place {
    size_t key_at, key_length, value_at, value_length;
};

struct packer {
    struct shipment *shipment;
    const struct subject *subject;
    struct avro_encoder *avro;
    struct slice key_pointer;
};

static void release_bytes(void *object)
{
    struct shipment *shipment = object;
    buf_release(&shipment->places);
    buf_release(&shipment->bytes);
}

struct shipment *shipment_new(struct delivery *delivery, struct topic *topic)
{
    const struct parcel *parcel = delivery->parcel;
    struct shipment *shipment = arena_alloc(delivery->arena, sizeof *shipment);
    shipment->delivery = delivery;
    shipment->topic = topic;
    shipment->overhead =
        FRAMING_BYTES + slice_of(parcel->origin.client).len + strlen(parcel->table) + parcel->reason.len;
    shipment->places.lease = shipment->bytes.lease = delivery->arena->lease;
    arena_defer(delivery->arena, release_bytes, shipment);
    return shipment;
}

static void refuse_size(struct shipment *shipment, size_t record, size_t bytes)
{
    char message[128];
    snprintf(message, sizeof message,
             "is too large for Kafka: its message has %zu bytes, and the limit is %zu", bytes,
             (size_t)shipment->topic->most_bytes);
    shipment->delivery->refuse(shipment->delivery, record, SLICE(""), "size", message);
}

/* A string gives its text, as Java's StringSerializer would, and anything else its JSON. */
static void add_key(struct buf *bytes, const struct node *key, struct place *place)
{
    if (!key || key->type == NODE_NULL)
        return;
    place->key_at = bytes->len;
    if (key->type == NODE_STRING)
        buf_add(bytes, node_text(key));
    else
        node_write(bytes, key);
    place->key_length = bytes->len - place->key_at;
}

/* False if the record was refused. */
static bool add_framed_value(struct packer *packer, const struct record *record, struct place *place)
{
    struct shipment *shipment = packer->shipment;
    place->value_at = shipment->bytes.len;
    subject_add_frame(packer->subject, &shipment->bytes);
    if (!packer->avro)
        buf_add(&shipment->bytes, record->source);
#if HAVE_AVRO
    struct avro_misfit misfit;
    if (packer->avro && !avro_encode(packer->avro, record->root, &shipment->bytes, &misfit)) {
        shipment->delivery->refuse(shipment->delivery, record->index, misfit.pointer, "avro", misfit.message);
        return false;
    }
#endif
    place->value_length = shipment->bytes.len - place->value_at;
    return true;
}

static void pack_record(struct packer *packer, const struct record *record)
{
    struct shipment *shipment = packer->shipment;
    size_t most_bytes = shipment->topic->most_bytes;
    if (record->source.len / MOST_AVRO_SHRINKAGE > most_bytes) {
        refuse_size(shipment, record->index, shipment->overhead + record->source.len);
        return;
    }
    struct place place = {.key_at = NO_KEY,
                          .value_at =
                              (size_t)(record->source.ptr - shipment->delivery->parcel->content.bytes.ptr),
                          .value_length = record->source.len};
    if (shipment->delivery->parcel->key_pointer)
        add_key(&shipment->bytes, node_at(record->root, packer->key_pointer), &place);
    shipment->lacks_key |= place.key_at == NO_KEY;
    if (place.key_at == NO_KEY && shipment->topic->is_compacted) {
        shipment->delivery->refuse(shipment->delivery, record->index, packer->key_pointer, "key", NEEDS_KEY);
        return;
    }
    if (shipment->framed && !add_framed_value(packer, record, &place))
        return;
    size_t bytes = shipment->overhead + place.key_length + place.value_length;
    if (bytes > most_bytes)
        refuse_size(shipment, record->index, bytes);
    if (bytes > shipment->largest_bytes)
        shipment->largest_bytes = bytes;
    buf_add(&shipment->places, (struct slice){(const char *)&place, sizeof place});
    shipment->count++;
}

static bool pack_parsed(struct packer *packer, struct slice lines, struct error *err)
{
    struct reader_options options = {
        .most_depth = MOST_DEPTH, .array_is_record = true, .lease = packer->shipment->bytes.lease};
    SCOPED(reader_release) struct reader *reader = reader_open(lines, &options);
    struct record record;
    enum read_result result;
    while ((result = reader_next(reader, &record, err)) == READ_RECORD)
        pack_record(packer, &record);
    return result == READ_END;
}

bool shipment_pack(struct shipment *shipment, const struct subject *subject)
{
    const struct parcel *parcel = shipment->delivery->parcel;
    struct error *err = &shipment->delivery->error;
    struct packer packer = {shipment, subject, .key_pointer = slice_of(parcel->key_pointer)};
    shipment->framed = subject != NULL;
#if HAVE_AVRO
    SCOPED(avro_encoder_release)
    struct avro_encoder *avro = subject && subject->avro ? avro_encoder_new(subject->avro) : NULL;
    packer.avro = avro;
#endif
    struct slice lines = parcel->content.bytes;
    if (lines.len && (parcel->key_pointer || packer.avro)) {
        if (!pack_parsed(&packer, lines, err))
            return false;
    } else {
        for (struct record record = {0}; slice_split(&lines, '\n', &record.source); record.index++)
            pack_record(&packer, &record);
    }
    return buf_check(&shipment->places, err) && buf_check(&shipment->bytes, err);
}

bool shipment_fit(struct shipment *shipment, struct error *err)
{
    const struct parcel *parcel = shipment->delivery->parcel;
    size_t most_bytes = shipment->topic->most_bytes;
    size_t around_part = shipment->overhead + UUID_LENGTH;
    size_t needed = parcel->zone == ZONE_INCOMING ? shipment->largest_bytes : around_part + LEAST_PART_BYTES;
    if (needed > most_bytes)
        return fail(err, ERROR_TOO_LARGE,
                    "a record is too large for Kafka: its message has %zu bytes, and the limit is %zu",
                    needed, most_bytes);
    if (shipment->lacks_key && shipment->topic->is_compacted)
        return fail(err, ERROR_INVALID, "a record " NEEDS_KEY);
    if (parcel->zone != ZONE_INCOMING) {
        size_t body_bytes = parcel->content.bytes.len;
        shipment->part_bytes = most_bytes - around_part;
        shipment->count = body_bytes ? (body_bytes - 1) / shipment->part_bytes + 1 : 1;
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

static void describe_record(const struct shipment *shipment, size_t index, struct message *message)
{
    const struct place *place = (const struct place *)(const void *)shipment->places.ptr + index;
    const char *bytes = buf_slice(&shipment->bytes).ptr;
    const char *values = shipment->framed ? bytes : shipment->delivery->parcel->content.bytes.ptr;
    message->value = (struct slice){values + place->value_at, place->value_length};
    if (place->key_at != NO_KEY)
        message->key = (struct slice){bytes + place->key_at, place->key_length};
    add_number_header(message, "landfall-record", index);
}

/* The id is the key, so that the parts stay together and in order. */
static void describe_part(const struct shipment *shipment, size_t index, struct message *message)
{
    const struct parcel *parcel = shipment->delivery->parcel;
    struct slice body = parcel->content.bytes.len ? parcel->content.bytes : SLICE("");
    message->key = slice_of(parcel->origin.id.text);
    message->value = slice_after(body, index * shipment->part_bytes);
    if (message->value.len > shipment->part_bytes)
        message->value.len = shipment->part_bytes;
    add_header(message, "landfall-zone", slice_of(zone_names[parcel->zone]));
    add_header(message, "landfall-reason", slice_trim(parcel->reason));
    add_number_header(message, "landfall-part", index);
    add_number_header(message, "landfall-parts", shipment->count);
}

rd_kafka_resp_err_t shipment_produce(struct shipment *shipment, size_t index, rd_kafka_t *client)
{
    const struct parcel *parcel = shipment->delivery->parcel;
    struct message message = {.headers = rd_kafka_headers_new(4)};
    add_header(&message, "landfall-id", slice_of(parcel->origin.id.text));
    add_header(&message, "landfall-client", slice_of(parcel->origin.client));
    add_header(&message, "landfall-table", slice_of(parcel->table));
    if (parcel->zone == ZONE_INCOMING)
        describe_record(shipment, index, &message);
    else
        describe_part(shipment, index, &message);
    rd_kafka_resp_err_t code = rd_kafka_producev(
        client, RD_KAFKA_V_RKT(shipment->topic->handle), RD_KAFKA_V_KEY(message.key.ptr, message.key.len),
        RD_KAFKA_V_VALUE((void *)message.value.ptr, message.value.len), RD_KAFKA_V_HEADERS(message.headers),
        RD_KAFKA_V_OPAQUE(shipment), RD_KAFKA_V_END);
    if (code)
        rd_kafka_headers_destroy(message.headers);
    return code;
}
