/* How notes are stored. Many share a head, which says where they went, and each has a short entry. */
#pragma once

#include "lib/base/buf.h"
#include "lib/receipts/receipts.h"

/* Stands for a request's id in a file's name, so that requests with a file each still share a head. */
#define ID_IN_FILE "{id}"

/* Stored as a byte and four texts with their NULs. What a note lacks is empty. */
struct note_head {
    enum receipt_state state;
    const char *table, *client, *sink, *file;
};

/* Stored as the id's bytes and two LEB128 numbers. */
struct note_entry {
    struct uuid_bytes id;
    uint64_t accepted, rejected;
};

/* A run of notes. Each is its head's size as two bytes, the head, and its entry. A size of 0 repeats the
 * head before. Start from {0}. */
struct note_run {
    struct buf bytes;
    size_t head_at, head_size;
};

void note_write(struct note_run *run, const struct receipt_note *note);

/* Takes a note off *rest, and leaves *head alone if that repeats. False at the end, or at damage. */
bool note_take(struct slice *rest, struct slice *head, struct slice *entry);

/* *out points into `head`. */
bool note_read_head(struct slice head, struct note_head *out);
bool note_take_entry(struct slice *rest, struct note_entry *out);
