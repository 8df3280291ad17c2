/* Reads a segment through a small window, whatever the size of its entries. Calls block. */
#pragma once

#include "lib/buffer/segment.h"

/* Start from SCANNER_CLOSED; end with scanner_release(). */
struct scanner {
    struct segment segment;
    uint64_t offset; /* where the next find starts; the caller may move it to another entry */
    bool sparse;     /* set by a caller who skips most of the bytes, so that none are read ahead */
    bool salvages;   /* set by a caller who has given up on blocks that cannot be read: they are damage */
    bool met_bad_block;

    int fd;
    char *path, *window;
    uint64_t window_start, window_bytes;
    bool window_has_holes; /* zeros, for bytes that could not be had */
    struct buf labels;
};

#define SCANNER_CLOSED ((struct scanner){.fd = -1})

struct find {
    enum {
        FOUND_END,
        FOUND_ENTRY,
        FOUND_TORN_TAIL, /* a write that a crash cut short, so never acknowledged */
        FOUND_DAMAGE,
    } kind;
    struct extent extent;
    bool is_blank; /* of damage: nothing is left of it */

    /* Of an entry. The parcel has no content, and points into the scanner until the next find. */
    struct parcel parcel;
    struct extent labels, content;
};

/* Reads no further than segment->size. What the file lacks of that, even all of it, is found as damage. */
bool scanner_open(struct scanner *scanner, const char *folder, const struct segment *segment,
                  struct error *err);
void scanner_release(struct scanner *scanner);

/* Every byte is part of exactly one find. False only when the disk fails. */
bool scanner_next(struct scanner *scanner, struct find *find, struct error *err);

bool scanner_copy(struct scanner *scanner, struct extent extent, struct consumer *to, struct error *err);

/* The same for damage: a hole gives zeros, and what is past the end of the file gives nothing. */
bool scanner_copy_remains(struct scanner *scanner, struct extent extent, struct consumer *to,
                          struct error *err);

/* The whole parcel of the latest find, in memory that the arena owns. */
bool scanner_load(struct scanner *scanner, const struct find *find, struct arena *arena, struct parcel *out,
                  struct error *err);
