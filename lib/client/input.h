/* A file to send, read a piece at a time: unpacked if it is gzip or zstd, and recoded if that is asked for.
 */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "lib/decode/compression.h"
#include "lib/decode/recoder.h"

/* Start from {0}; end with send_input_close(). */
struct send_input {
    struct stat status;
    FILE *file;
    off_t start; /* not 0 if standard input had been read from */
    bool is_zstd;
    struct inflater *inflater; /* NULL unless the file is compressed */
    struct recoder recoder;
    struct buf packed, raw, recoded;
    struct slice unpacked_from; /* what is left of `packed` */
    struct slice ready;
    bool at_end;
};

/* "-" is standard input. Messages leave the file's name to the caller. */
bool send_input_open(struct send_input *input, const char *path, struct error *err);
void send_input_close(struct send_input *input);

/* Starts over, with no recoding. For a regular file only. */
bool send_input_rewind(struct send_input *input, struct error *err);

/* Has the text converted from `charset`, which is borrowed. Call it before the first read. */
bool send_input_recode(struct send_input *input, const char *charset, struct error *err);

/* Shows what comes next, which is nothing only at the end. It lasts until the next call of either. */
bool send_input_peek(struct send_input *input, struct slice *bytes, struct error *err);
bool send_input_read(struct send_input *input, size_t max, struct slice *bytes, struct error *err);

/* How far into the file itself the reading is. */
uint64_t send_input_position(const struct send_input *input);
