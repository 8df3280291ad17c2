/* The SQL by which a query engine comes to read a landed table. Threads: any. */
#pragma once

#include "lib/table/columns.h"

enum engine { ENGINE_SPARK, ENGINE_DUCKDB, ENGINE_SNOWFLAKE, ENGINE_ATHENA };

extern const char *const engine_names[]; /* ends at NULL */

/* A level of folders named name=value. */
struct ddl_partition {
    const char *name;
    bool is_date;
};

struct ddl_table {
    const char *name;
    const char *location; /* of its folder, with no final slash; for Snowflake, in a stage */
    enum { DDL_JSONL, DDL_PARQUET, DDL_DELTA } format;
    const struct columns *columns;
    const struct ddl_partition *partitions; /* for Parquet; every level of folders, or none */
    size_t partition_count;
};

/* Statements that each end in a semicolon and a newline, in the arena. ERROR_CONFIG for a name that the SQL
 * could not spell. */
const char *ddl_write(const struct ddl_table *table, enum engine engine, struct arena *arena,
                      struct error *err);
