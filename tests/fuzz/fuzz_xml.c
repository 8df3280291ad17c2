/* Any bytes as an XML body. Whatever is converted must be well-formed JSON. */
#include "lib/decode/body.h"
#include "lib/record/reader.h"

enum { MAX_DEPTH = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct schema *order_schema(void)
{
    static struct schema *schema;
    if (!schema) {
        struct slice text = SLICE("{\"type\":\"object\",\"properties\":{\"s\":{\"type\":\"string\"},\"n\":{"
                                  "\"type\":[\"number\",\"null\"]},"
                                  "\"b\":{\"type\":\"boolean\"},\"@a\":{\"type\":\"integer\"},\"p:q\":{"
                                  "\"type\":[\"string\",\"number\"]},"
                                  "\"value\":{\"type\":\"number\"},\"o\":{\"$ref\":\"#\"},\"l\":{\"type\":"
                                  "\"array\",\"items\":{\"$ref\":\"#\"}},"
                                  "\"t\":{\"type\":\"array\",\"items\":{\"type\":\"array\"}}}}");
        struct schema_loader_options options = {0};
        struct schema_loader *loader = schema_loader_new(&options);
        struct error err;
        schema = must_have(schema_compile_text(loader, text, "order.json", &err));
        schema_loader_free(loader);
    }
    return schema;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(buf_release) struct buf json = {0};
    struct error err;
    struct slice text = {(const char *)data, size};
    if (!body_to_json(&(struct media){&xml_format}, order_schema(), (struct body_options){0}, MAX_DEPTH,
                      &text, &json, &err))
        return 0;
    /* Each element can add a list as well as an object. */
    struct reader_options options = {.max_depth = 4 * MAX_DEPTH};
    SCOPED(reader_release) struct reader *reader = reader_open(buf_slice(&json), &options);
    struct record record;
    for (enum read_result result; (result = reader_next(reader, &record, &err)) != READ_END;)
        if (result != READ_RECORD)
            abort();
    return 0;
}
