/* Body formats: from the bytes that were sent to JSON records, each with its place. Threads: any. */
#pragma once

#include "lib/decode/compression.h"
#include "lib/decode/options.h"
#include "lib/schema/schema.h"

/* What a format reads from and emits to. A callback that returns false stops it, with that error. */
struct body_source {
    const struct schema *schema; /* decides the types; with NULL, each format does its best without */
    struct body_options options;
    unsigned max_depth;
    const char *charset; /* from outside the body, whose own declaration it overrules; may be empty */
    struct reservation *reservation; /* charged for the record in hand; may be NULL */

    /* Gives the next bytes, which must last until its next call. None is the end. The first piece must hold
     * any declaration whole. */
    bool (*read)(struct body_source *source, struct slice *bytes, struct error *err);
    /* Takes one record as compact JSON, with the line on which it starts. */
    bool (*emit)(struct body_source *source, struct slice json, size_t line, struct error *err);

    /* Optional: takes what stands in a record's place and is none, as one line that is not JSON. Reading
     * goes on. Without it, that is a fault of the whole body. */
    bool (*emit_broken)(struct body_source *source, struct slice text, const char *cause, size_t line,
                        struct error *err);

    /* What a format that `has_envelopes` has found, by the end, of `options.envelope`. */
    bool has_records;
    struct buf *context; /* the caller's, one for each pointer; see struct envelope */
};

struct body_format {
    const char *content_type; /* that its files are sent under */
    const char *type_endings; /* of the media types that mean it, with spaces between */
    const char *file_endings; /* likewise */
    bool by_lines;            /* a line that cannot be read spoils no other */
    bool has_envelopes; /* it converts, and follows `options.envelope`; the others that convert ignore it */

    /* Emits each record, in memory that follows the largest. What cannot be read is ERROR_INVALID, with the
     * line, the column and the cause. NULL for JSON, which lib/record/reader.h reads where it lies. */
    bool (*convert)(struct body_source *source, struct error *err);
};

extern const struct body_format xml_format, csv_format, tsv_format;

/* The type of a file whose format nobody has named. */
#define UNLABELLED_TYPE "application/octet-stream"

struct media {
    const struct body_format *format;
    char charset[48]; /* empty if none is declared */
    bool is_unlabelled;
};

/* Reads a Content-Type, which may be NULL. A multipart body or an unknown charset is ERROR_UNSUPPORTED.
 * A type that no format claims is JSON. */
bool media_parse(const char *content_type, struct media *out, struct error *err);

/* Looks at how the body starts. It may show the format of one that is unlabelled, or JSON that is labelled as
 * CSV. A workbook is ERROR_UNSUPPORTED. */
bool media_inspect(struct media *media, struct slice head, struct error *err);

/* The same check as media_parse() makes, for a charset that is named elsewhere. */
bool media_set_charset(struct media *media, struct slice name, struct error *err);

/* Whether it is JSON in a charset other than UTF-8. A format that converts does its own recoding. */
bool media_needs_recoding(const struct media *media);

/* By the name's ending, with or without a ".gz" or ".zst" after it. If no format claims that, the first gives
 * NULL and the second JSON. */
const struct body_format *body_format_named(const char *name);
const struct body_format *body_format_of_file(const char *name);

/* The Content-Encoding that the name's ending stands for, or NULL. */
const char *body_encoding_of_file(const char *name);

/* Gives a whole body as UTF-8 JSON: *text stays as it is, or comes to lie in `room`. Each record is on the
 * line where it started, so that later errors point into the body; a conversion that finds none is "[]".
 * What was in an envelope is in one again, at the same pointers, and is always a batch. */
bool body_to_json(const struct media *media, const struct schema *schema, struct body_options options,
                  unsigned max_depth, struct slice *text, struct buf *room, struct error *err);

/* Takes the JSON of a body a few records at a time. */
struct piece_taker {
    /* `json` lasts for the call, and is as body_to_json() would give it after that many lines. */
    bool (*take)(struct piece_taker *taker, struct slice json, size_t lines_before, struct error *err);
    struct buf *room;
    /* Optional: the same for one line that is not JSON. See `emit_broken`. */
    bool (*take_broken)(struct piece_taker *taker, struct slice text, const char *cause, size_t lines_before,
                        struct error *err);
};

/* For a format that converts, with no envelope. The JSON of the whole body is never in memory. */
bool body_to_pieces(const struct media *media, const struct schema *schema, struct body_options options,
                    unsigned max_depth, struct slice text, struct piece_taker *taker, struct error *err);
