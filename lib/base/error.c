#include "lib/base/error.h"

#include <stdio.h>
#include <string.h>

/* Formats aside, because an argument may be the message that is being replaced. */
PRINTF_LIKE(2, 0) static void format_message(struct error *err, const char *format, va_list args)
{
    char text[sizeof err->message];
    if (vsnprintf(text, sizeof text, format, args) >= (int)sizeof text) {
        size_t end = sizeof text - sizeof "...";
        while (end && (text[end] & 0xc0) == 0x80) /* never cut a character in two */
            end--;
        memcpy(text + end, "...", sizeof "...");
    }
    memcpy(err->message, text, strlen(text) + 1);
}

void error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    format_message(err, format, args);
    va_end(args);
    err->kind = kind;
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct error context;
    va_list args;
    va_start(args, format);
    format_message(&context, format, args);
    va_end(args);
    error_set(err, err->kind, "%s: %s", context.message, err->message);
}

PRINTF_LIKE(3, 0)
static void report(struct reporter *reporter, bool is_error, const char *format, va_list args)
{
    struct error finding;
    format_message(&finding, format, args);
    ++*(is_error ? &reporter->errors : &reporter->warnings);
    if (reporter->report)
        reporter->report(reporter, is_error, finding.message);
}

void report_error(struct reporter *reporter, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(reporter, true, format, args);
    va_end(args);
}

void report_warning(struct reporter *reporter, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(reporter, false, format, args);
    va_end(args);
}
