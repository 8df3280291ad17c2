/* Reads XML as a stream of JSON records, so that memory follows the largest record and not the document. */
#pragma once

#include "lib/base/buf.h"
#include "lib/schema/schema.h"

/* A callback that returns false stops the reading, with its error. */
struct xml_source {
    const struct schema *schema; /* NULL leaves every value a string */
    unsigned max_depth;
    const char *charset; /* from outside the document, whose declaration it overrules; may be empty */
    struct reservation *reservation; /* charged for the record in hand; may be NULL */

    /* Gives the next bytes, which must last until its next call. None is the end. The first piece must hold
     * the document's declaration whole. */
    bool (*read)(struct xml_source *source, struct slice *bytes, struct error *err);
    /* Takes one record as compact JSON, with the line on which its element opens. */
    bool (*emit)(struct xml_source *source, struct slice json, size_t line, struct error *err);
};

/* What cannot be read is ERROR_INVALID, with the line, the column and the cause. Threads: any. */
bool xml_read(struct xml_source *source, struct error *err);
