/* Any bytes as an XML body. Whatever is converted must be well-formed JSON. */
#include "tests/fuzz/converted.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct schema *order_schema(void)
{
    static const struct schema *schema;
    if (!schema) {
        schema = compile("{\"type\":\"object\",\"properties\":{\"s\":{\"type\":\"string\"},\"n\":{"
                         "\"type\":[\"number\",\"null\"]},"
                         "\"b\":{\"type\":\"boolean\"},\"@a\":{\"type\":\"integer\"},\"p:q\":{"
                         "\"type\":[\"string\",\"number\"]},"
                         "\"value\":{\"type\":\"number\"},\"o\":{\"$ref\":\"#\"},\"l\":{\"type\":"
                         "\"array\",\"items\":{\"$ref\":\"#\"}},"
                         "\"t\":{\"type\":\"array\",\"items\":{\"type\":\"array\"}}}}");
    }
    return schema;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_conversion(&xml_format, order_schema(), (struct slice){(const char *)data, size});
    return 0;
}
