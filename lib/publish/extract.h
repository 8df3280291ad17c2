/* A dataset's rows as an RFC 4180 file, written in bounded memory. */
#pragma once

#include "lib/publish/private.h"

/* Start from {.path = ...}; end with extract_release(), which deletes the file. */
struct extract {
    const char *path;
    int64_t rows, bytes;
    /* Of the header and the rows in any order, since a database need not keep to one. */
    struct digest fingerprint;

    /* The writer's own. */
    FILE *file;
    struct buf line;
    size_t fields;
};

void extract_release(struct extract *extract);

/* For the readers of the two origins. After extract_begin(), the first line is the
 * header. `is_text` is false only for numbers, booleans and the empty field that is NULL. */
bool extract_begin(struct extract *extract, struct error *err);
void extract_add_field(struct extract *extract, struct slice field, bool is_text);
bool extract_end_line(struct extract *extract, struct error *err);
bool extract_end(struct extract *extract, struct error *err);
