#include "lib/buffer/entry.h"

#include <assert.h>
#include <endian.h>

#include "lib/base/digest.h"
#include "lib/base/name.h"

/* Numbers are little-endian. */
struct stored_head {
    char marker[ENTRY_MARKER_BYTES];
    uint32_t head_checksum; /* of the rest of the head, so that a damaged size is not taken for a torn tail */
    uint32_t checksum, label_bytes;
    uint64_t content_bytes;
};

static_assert(sizeof(struct stored_head) == ENTRY_HEAD_BYTES, "the head has no padding");

enum entry_field {
    FIELD_TABLE,
    FIELD_VERSION,
    FIELD_CLIENT,
    FIELD_KEY_POINTER,
    FIELD_FOLDER,
    FIELD_REASON, /* records have none, and keep their columns' id here */
    FIELD_KEY_TAG,
    FIELD_COUNT,
};

/* The fields' bytes follow, in order. */
struct __attribute__((packed)) stored_labels {
    uint64_t time_ms, records;
    char id[UUID_LENGTH];
    uint8_t zone, replace;
    uint32_t field_bytes[FIELD_COUNT];
};

static uint32_t head_checksum(const struct stored_head *head)
{
    struct slice whole = {(const char *)head, sizeof *head};
    return crc32_of(0, slice_after(whole, offsetof(struct stored_head, checksum)));
}

/* With its NUL, which tells an empty text from none and lets a reader use it in place. */
static struct slice text_field(const char *text)
{
    return (struct slice){text, text ? strlen(text) + 1 : 0};
}

/* Returns the size of the labels. */
static size_t gather_fields(const struct parcel *parcel, struct slice fields[FIELD_COUNT])
{
    fields[FIELD_TABLE] = text_field(parcel->table);
    fields[FIELD_VERSION] = text_field(parcel->version);
    fields[FIELD_CLIENT] = text_field(parcel->origin.client);
    fields[FIELD_KEY_POINTER] = text_field(parcel->key_pointer);
    fields[FIELD_FOLDER] = text_field(parcel->folder);
    fields[FIELD_REASON] = parcel->columns ? text_field(parcel->columns->id.text) : parcel->reason;
    fields[FIELD_KEY_TAG] = parcel->key_tag;
    size_t size = sizeof(struct stored_labels);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        size += fields[i].len;
    return size;
}

uint64_t entry_size(const struct parcel *parcel)
{
    struct slice fields[FIELD_COUNT];
    return ENTRY_HEAD_BYTES + gather_fields(parcel, fields) + parcel->content.bytes.len;
}

void entry_begin(struct buf *out, const char *marker, const struct parcel *parcel)
{
    struct slice fields[FIELD_COUNT];
    size_t label_bytes = gather_fields(parcel, fields);
    if (!buf_reserve(out, ENTRY_HEAD_BYTES + label_bytes))
        return;
    char *start = out->ptr + out->len;
    out->len += ENTRY_HEAD_BYTES;

    struct stored_labels labels = {
        .time_ms = htole64((uint64_t)parcel->origin.time_ms),
        .records = htole64(parcel->records),
        .zone = (uint8_t)parcel->zone,
        .replace = parcel->replace,
    };
    memcpy(labels.id, parcel->origin.id.text, sizeof labels.id);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        labels.field_bytes[i] = htole32((uint32_t)fields[i].len);
    buf_add(out, (struct slice){(const char *)&labels, sizeof labels});
    for (size_t i = 0; i < FIELD_COUNT; i++)
        buf_add(out, fields[i]);

    uint32_t checksum = crc32_of(0, (struct slice){start + ENTRY_HEAD_BYTES, label_bytes});
    struct stored_head head = {
        .checksum = htole32(crc32_of(checksum, parcel->content.bytes)),
        .label_bytes = htole32((uint32_t)label_bytes),
        .content_bytes = htole64(parcel->content.bytes.len),
    };
    memcpy(head.marker, marker, sizeof head.marker);
    head.head_checksum = htole32(head_checksum(&head));
    memcpy(start, &head, sizeof head);
}

bool entry_read_head(const char bytes[ENTRY_HEAD_BYTES], const char *marker, struct entry_head *out)
{
    struct stored_head head;
    memcpy(&head, bytes, sizeof head);
    *out =
        (struct entry_head){le32toh(head.checksum), le32toh(head.label_bytes), le64toh(head.content_bytes)};
    return memcmp(head.marker, marker, sizeof head.marker) == 0 &&
           le32toh(head.head_checksum) == head_checksum(&head) && out->label_bytes <= ENTRY_MAX_LABEL_BYTES;
}

static bool read_text(struct slice field, const char **out)
{
    *out = field.len ? field.ptr : NULL;
    return !field.len || field.ptr[field.len - 1] == '\0';
}

static bool is_columns_id(struct slice field)
{
    return field.len == sizeof(struct columns_id) && !field.ptr[field.len - 1] &&
           strspn(field.ptr, "0123456789abcdef") == field.len - 1;
}

bool entry_read_labels(struct slice labels, struct parcel *out)
{
    struct stored_labels fixed;
    if (labels.len < sizeof fixed)
        return false;
    memcpy(&fixed, labels.ptr, sizeof fixed);

    struct slice fields[FIELD_COUNT], rest = slice_after(labels, sizeof fixed);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        fields[i] = (struct slice){rest.ptr, le32toh(fixed.field_bytes[i])};
        if (fields[i].len > rest.len)
            return false;
        rest = slice_after(rest, fields[i].len);
    }
    *out = (struct parcel){
        .origin.time_ms = (int64_t)le64toh(fixed.time_ms),
        .records = le64toh(fixed.records),
        .zone = fixed.zone,
        .replace = fixed.replace,
        .reason = fields[FIELD_REASON],
        .key_tag = fields[FIELD_KEY_TAG],
    };
    if (fixed.zone == ZONE_INCOMING && is_columns_id(out->reason)) {
        out->columns_id = out->reason.ptr;
        out->reason.len = 0;
    }
    return fixed.zone <= ZONE_BAD_RECORDS &&
           uuid_parse((struct slice){fixed.id, sizeof fixed.id}, &out->origin.id) &&
           read_text(fields[FIELD_TABLE], &out->table) && name_is_valid(slice_of(out->table)) &&
           read_text(fields[FIELD_VERSION], &out->version) &&
           read_text(fields[FIELD_CLIENT], &out->origin.client) &&
           read_text(fields[FIELD_KEY_POINTER], &out->key_pointer) &&
           read_text(fields[FIELD_FOLDER], &out->folder);
}
