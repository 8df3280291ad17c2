/* Any bytes as a CSV body, with and without a schema. Whatever is converted must be well-formed JSON. */
#include "tests/fuzz/converted.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char schema_text[] =
    "{\"required\":[\"n\",\"o\"],\"properties\":{\"s\":{\"type\":\"string\"},\"n\":{\"type\":[\"number\","
    "\"null\"]},"
    "\"i\":{\"type\":\"integer\"},\"b\":{\"type\":\"boolean\"},\"u\":{\"type\":[\"string\",\"number\"]},"
    "\"d\":{\"format\":\"date\"},\"t\":{\"format\":\"time\"},\"at\":{\"format\":\"date-time\"},"
    "\"e\":{\"enum\":[\"x\"]},\"l\":{\"type\":\"array\"},\"a_b\":{},\"aB\":{},\"\\u00e9\":{},\"o\":{\"$ref\":"
    "\"#\"}}}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct schema *schema;
    if (!schema)
        schema = compile(schema_text);
    struct slice text = {(const char *)data, size};
    check_conversion(&csv_format, schema, text);
    check_conversion(&tsv_format, NULL, text);
    return 0;
}
