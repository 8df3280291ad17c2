/* Tables and clients as one snapshot. A snapshot never changes: a reload makes a new one. Threads: any. */
#pragma once

#include "lib/base/map.h"
#include "lib/base/typo.h"
#include "lib/decode/options.h"
#include "lib/policy/policy.h"
#include "lib/sink/sink.h"

/* The name of the version in <table>.json, as against <table>@<version>.json. */
#define CURRENT_VERSION "current"

struct table_version {
    const char *name;
    struct schema *schema;   /* NULL while no good one has been seen */
    struct columns *columns; /* NULL unless it has a schema, and the table is typed and not stopped */
};

enum { TABLE_MAX_SINKS = 8 };

enum on_invalid { ON_INVALID_REJECT, ON_INVALID_SPLIT };

/* What stands in for an Idempotency-Key that a request lacks: one of these, or neither. */
struct dedupe {
    bool by_body;
    const char *header;
};

struct table {
    const char *name;
    struct table_version *versions;
    size_t version_count;
    struct sink *sinks[TABLE_MAX_SINKS]; /* the gateway's */
    size_t sink_count;

    enum on_invalid on_invalid;
    struct dedupe dedupe;
    struct body_options body;
    struct validate_options validation;
    const char *key, *path;
    const char *subject; /* a pointer to the field that names a record's person; may be NULL */
    bool subject_is_inherited;
    int64_t body_bytes;
    int64_t expect_every_ms, retention_ms, reject_retention_ms; /* 0 when unset */
    const struct transform *transform;                          /* NULL leaves records untouched */
    const struct remote_schema *remote;                         /* NULL unless the schema comes from a URL */
    struct column_options columns;                              /* for columns_from_schema() */

    /* Why it takes no records, for the operator; NULL while it does. table_version() holds callers to it. */
    const char *stopped;
    bool awaits_settings; /* it appeared while the settings were refused */
};

struct catalog {
    struct table *tables; /* sorted by name */
    size_t table_count;
    struct policy_set *policies;
    int64_t reject_retention_ms; /* that of "defaults"; 0 when unset */

    /* The snapshot's own. */
    _Atomic size_t references;
    struct arena arena;
    struct map by_name, by_path;
};

struct catalog *catalog_ref(struct catalog *catalog);
void catalog_release(struct catalog **reference); /* for SCOPED(); NULL is fine */

/* In any letter case. NULL if there is none. */
const struct table *catalog_table(const struct catalog *catalog, struct slice name);

/* For a name that is no table's: the one that it nearly spells, if any. */
struct hint catalog_hint(const struct catalog *catalog, struct slice name);

/* The table whose `path` setting this is, given with no leading or trailing slash. */
const struct table *catalog_table_at(const struct catalog *catalog, struct slice path);

/* NULL `name` is the current version. ERROR_NOT_FOUND, or ERROR_BUSY if the table is stopped or has no
 * usable schema yet. */
const struct table_version *table_version(const struct table *table, const char *name, struct error *err);

/* The first of the table's sinks that keeps files, or NULL. */
struct sink *table_file_sink(const struct table *table);

/* Whether any of its sinks needs columns. */
bool table_is_typed(const struct table *table);
