/* A file to send, read a piece at a time: unpacked if it is gzip, and recoded if a charset is given. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "lib/record/recoder.h"

/* Start from {0}; end with send_input_close(). */
struct send_input {
    struct stat status;
    FILE *file;
    struct unpacker *unpacker; /* NULL unless the file is gzip */
    struct recoder recoder;
    struct buf raw, recoded;
    struct slice ready;
    bool at_end;
};

/* "-" is standard input. `charset` is empty for UTF-8. Messages leave the file's name to the caller. */
bool send_input_open(struct send_input *input, const char *path, const char *charset, struct error *err);
void send_input_close(struct send_input *input);

/* Shows what comes next, which is nothing only at the end. It lasts until the next call of either. */
bool send_input_peek(struct send_input *input, struct slice *bytes, struct error *err);
bool send_input_read(struct send_input *input, size_t most, struct slice *bytes, struct error *err);

/* How far into the file itself the reading is. */
uint64_t send_input_position(const struct send_input *input);
