/* The log: one JSON object a line on standard error. Threads: any.
 * No line holds a credential or anything from a record. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/slice.h"

enum log_level { LOG_INFO, LOG_WARNING, LOG_ERROR };

struct log_field {
    const char *name;
    enum { LOG_FIELD_TEXT, LOG_FIELD_NUMBER } type;
    const char *text; /* NULL leaves the field out */
    int64_t number;
};

#define LOG_TEXT(key, value) ((struct log_field){.name = (key), .type = LOG_FIELD_TEXT, .text = (value)})
#define LOG_NUMBER(key, value) \
    ((struct log_field){.name = (key), .type = LOG_FIELD_NUMBER, .number = (int64_t)(value)})

/* log_event(LOG_WARNING, "sink_failed", LOG_TEXT("sink", name), LOG_TEXT("message", err.message)); */
#define log_event(level, event, ...) \
    log_fields(level, event, (struct log_field[]){__VA_ARGS__}, COUNT_OF(((struct log_field[]){__VA_ARGS__})))

void log_fields(enum log_level level, const char *event, const struct log_field *fields, size_t count);

/* Between these two a thread does the writing, so that a slow reader stalls nobody: when it falls far
 * behind, lines are dropped and counted. Outside them, which is where commands run, only warnings and
 * errors are written, at once and as plain text. */
void log_start(void);
void log_stop(void);
