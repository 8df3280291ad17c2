#include "lib/table/format.h"

static const struct file_format *const formats[] = {&jsonl_format, &jsonl_gzip_format};

const struct file_format *file_format_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (slice_ends_with(slice_of(name), slice_of(formats[i]->suffix)))
            return formats[i];
    return NULL;
}
