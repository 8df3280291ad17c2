/* For the targets of the formats that convert to JSON. */
#pragma once

#include "lib/decode/body.h"
#include "lib/record/reader.h"

enum { MAX_DEPTH = 16, MAX_CONVERTED_DEPTH = 256 };

static inline const struct schema *compile(const char *text)
{
    struct schema_loader_options options = {0};
    struct schema_loader *loader = schema_loader_new(&options);
    struct error err;
    const struct schema *schema = must_have(schema_compile_text(loader, slice_of(text), "fuzz.json", &err));
    schema_loader_free(loader);
    return schema;
}

/* Aborts if the text converts to anything but well-formed records. */
static inline void check_conversion(const struct body_format *format, const struct schema *schema,
                                    struct slice text)
{
    SCOPED(buf_release) struct buf json = {0};
    struct error err;
    if (!body_to_json(&(struct media){format}, schema, (struct body_options){0}, MAX_DEPTH, &text, &json,
                      &err))
        return;
    struct reader_options options = {.max_depth = MAX_CONVERTED_DEPTH};
    SCOPED(reader_release) struct reader *reader = reader_open(buf_slice(&json), &options);
    struct record record;
    for (enum read_result result; (result = reader_next(reader, &record, &err)) != READ_END;)
        if (result != READ_RECORD)
            abort();
}
