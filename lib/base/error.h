/* The one error type. Code in lib/ describes a failure and returns; the caller at the top reports it once.
 * No message holds a credential or a value from a record. */
#pragma once

#include <stdbool.h>

#include "lib/base/alloc.h"

/* The kind picks the HTTP status and the exit code. Messages of the last two kinds may name paths and
 * hosts, so they go to the log and never to a provider. */
enum error_kind {
    ERROR_INVALID,         /* the input is at fault; the same input will fail again */
    ERROR_UNAUTHENTICATED, /* no good credential */
    ERROR_DENIED,          /* a good credential, without this right */
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,    /* someone else is doing the same */
    ERROR_TOO_LARGE,   /* past a stated limit */
    ERROR_UNSUPPORTED, /* an encoding or charset that cannot be read */
    ERROR_THROTTLED,   /* past a rate or quota */
    ERROR_BUSY,        /* memory, a queue or a buffer is full for now */
    ERROR_UNAVAILABLE, /* a disk or service failed; another try may work */
    ERROR_CONFIG,      /* a setting, a file of the gateway or a command's arguments are wrong */
};

struct error {
    enum error_kind kind;
    char message[512]; /* inline, so failing never allocates */
};

void error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool error_false(void)
{
    return false;
}

/* fail(err, kind, format, ...) fills *err, shortening a long message, and is false. "%m" works.
 * fail_within(err, format, ...) puts "context: " before the message, keeps the kind, and is false.
 * fail_null() is fail() for a function that returns a pointer.
 * They are macros so that static analysis can see the result. */
#define fail(...) (error_set(__VA_ARGS__), error_false())
#define fail_null(...) (error_set(__VA_ARGS__), NULL)
#define fail_within(...) (error_prefix(__VA_ARGS__), error_false())

/* Where a loader sends what it finds wrong, when one broken file must hold up no other. */
struct reporter {
    void (*report)(struct reporter *reporter, bool is_error, const char *message);
    size_t errors, warnings;
};

void report_error(struct reporter *reporter, const char *format, ...) PRINTF_LIKE(2, 3);
void report_warning(struct reporter *reporter, const char *format, ...) PRINTF_LIKE(2, 3);
