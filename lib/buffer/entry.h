/* One parcel as bytes in the log: a head, labels, then the content. docs/delivery.md has the layout. */
#pragma once

#include "lib/sink/sink.h"

enum { ENTRY_MARKER_BYTES = 12, ENTRY_HEAD_BYTES = 32, ENTRY_MAX_LABEL_BYTES = 16 << 20 };

struct entry_head {
    uint32_t checksum; /* of the labels and the content */
    uint32_t label_bytes;
    uint64_t content_bytes;
};

/* What the parcel takes up in the log. */
uint64_t entry_size(const struct parcel *parcel);

/* Appends the head and the labels. The content is the caller's to write, straight after them. */
void entry_begin(struct buf *out, const char *marker, const struct parcel *parcel);

/* Both are false for bytes that entry_begin() did not write. The parcel points into `labels`. */
bool entry_read_head(const char bytes[ENTRY_HEAD_BYTES], const char *marker, struct entry_head *out);
bool entry_read_labels(struct slice labels, struct parcel *out);
