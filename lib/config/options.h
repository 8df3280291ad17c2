/* Option tables. One table gives a JSON object's parsing, its defaults, the refusal of unknown keys, its
 * JSON Schema and its part of docs/settings.md. */
#pragma once

#include <jansson.h>

#include "lib/base/file.h"

/* With the C type that each fills. Every scalar may also be given as a string, so "${NAME}" works in it. */
enum option_type {
    OPTION_STRING,   /* const char *; NULL when absent */
    OPTION_PATH,     /* const char *, resolved against the scope's folder */
    OPTION_FILE,     /* the same, and it must name a file that can be read now */
    OPTION_BOOL,     /* bool */
    OPTION_COUNT,    /* int64_t */
    OPTION_BYTES,    /* int64_t, from 1048576 or "1MiB" */
    OPTION_DURATION, /* int64_t milliseconds, from a number of seconds or "24h" */
    OPTION_TIME,     /* int64_t milliseconds, from "2026-01-01T00:00:00Z" */
    OPTION_CHOICE,   /* int or an enum: the index in `choices` */
    OPTION_STRINGS,  /* struct strings, from a list or a single string */
    OPTION_OBJECT,   /* json_t *, borrowed from the document; NULL when absent */
    OPTION_JSON,     /* the same, of any type */
    OPTION_GROUP,    /* a nested struct, described by `group` */
    OPTION_IGNORED,  /* nothing: the key is allowed, and not read */
};

struct option_spec {
    const char *name;
    enum option_type type;
    size_t offset;
    const char *fallback; /* as a user would write it; without one an absent key leaves the field alone */
    bool required;
    int64_t min, max;                /* for numbers; `max` of 0 means no bound */
    const char *const *choices;      /* ends at NULL */
    const struct option_spec *group; /* like every table, ends at an empty entry */
    const char *help;                /* a sentence or two of Markdown */
};

/* The start of a row: {OPTION(struct folder_config, path, OPTION_PATH), .fallback = "landing"}.
 * OPTION_AS is for a field that is not named as its key. */
#define OPTION_AS(key, owner, field, kind) .name = (key), .type = (kind), .offset = offsetof(owner, field)
#define OPTION(owner, field, kind) OPTION_AS(#field, owner, field, kind)

#define OPTION_EDITOR_SCHEMA \
    .name = "$schema", .type = OPTION_IGNORED, \
    .help = "The JSON Schema for an editor to use. Landfall ignores it."

struct option_table {
    const struct option_spec *specs;
    const char *place;
    struct option_table *next;
};

/* Follows a table, and says where users write its keys. A place starts with "settings" or "policy". Each
 * further step is a key, `*` for any key, `[]` for a list's items, or `=s3` for an object of that "type":
 * "settings.sinks.*.=kafka.registry". Run scripts/reference after changing a table. */
#define DESCRIBE_OPTIONS(specs, place) DESCRIBE_OPTIONS_AT(specs, place, __LINE__)
#define DESCRIBE_OPTIONS_AT(specs, place, line) DESCRIBE_OPTIONS_AS(specs, place, line)
#define DESCRIBE_OPTIONS_AS(specs, place, line) \
    static struct option_table described_##line; \
    __attribute__((constructor)) static void describe_##line(void) \
    { \
        options_describe(&described_##line); \
    } \
    static struct option_table described_##line = {specs, place, NULL}
void options_describe(struct option_table *table);

/* The JSON Schema of "settings" or of a "policy". Ownership: the caller's. */
json_t *options_schema(const char *document);

/* Where an object came from. */
struct option_scope {
    struct arena *arena; /* holds the strings that are read */
    const char *file;    /* for messages */
    const char *folder;  /* what paths are relative to */
    const char *path;    /* "sinks.lake"; NULL at the top */
};

/* The scope of the member `key`. */
struct option_scope option_scope_enter(const struct option_scope *scope, const char *key);

/* Fills *out from `object`, where NULL counts as {}. Errors are ERROR_CONFIG and name the file and the key.
 */
bool options_read(const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                  void *out, struct error *err);

/* Reads only the keys in `specs`, and gives back the others for a second table. The arena owns *rest. */
bool options_read_some(const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                       void *out, json_t **rest, struct error *err);

/* An ERROR_CONFIG of the form "landfall.json: sinks.lake.key: message", for checks that a table cannot
 * express. `key` may be NULL. Returns false. */
bool option_fail(const struct option_scope *scope, const char *key, struct error *err, const char *format,
                 ...) PRINTF_LIKE(4, 5);
