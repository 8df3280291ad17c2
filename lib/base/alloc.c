#include "lib/base/alloc.h"

#include <stdio.h>
#include <string.h>

void *must_have(void *allocated)
{
    if (!allocated) {
        fputs("landfall: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *must_alloc(size_t size)
{
    return must_have(calloc(1, size ? size : 1));
}

void *must_realloc(void *old, size_t count, size_t size)
{
    return must_have(reallocarray(old, count ? count : 1, size));
}

char *must_strdup(const char *text)
{
    return must_have(strdup(text));
}

char *must_vprintf(const char *format, va_list args)
{
    char *text = NULL;
    return must_have(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *must_printf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = must_vprintf(format, args);
    va_end(args);
    return text;
}
