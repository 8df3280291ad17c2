/* The columns of a typed table. They come from a schema and never from the data.
 * A set of columns never changes once it is made. Threads: any. */
#pragma once

#include "lib/base/map.h"
#include "lib/base/typo.h"
#include "lib/parquet/parquet.h"
#include "lib/record/transform.h"
#include "lib/schema/schema.h"

/* At the top of a table, these names are ours. */
#define RESCUED_COLUMN "_rescued" /* a JSON object, from JSON Pointer to each value that no column holds */
#define RAW_COLUMN "_raw"         /* the record as JSON text */
#define RECORD_COLUMN "_record"   /* the record, where the schema gives it no properties */

/* Names the delivery that a row came in, in a Delta table whose deliveries can be replaced. A file's name
 * would not outlast compaction. */
#define PART_COLUMN "_landfall_part"

struct column {
    const char *name; /* NULL for the root, and within a list or map */
    struct slice key; /* the member that it holds, which `name` spells with _ for what Delta forbids */
    enum parquet_type type;
    uint8_t precision, scale;
    bool is_json;     /* a string that holds any value, as JSON text */
    bool assumes_utc; /* a timestamp that takes a time with no offset as one in UTC */
    bool keeps_null;  /* the member is required and may be null, so a null is read back and not left out */
    bool is_required; /* another engine has declared it NOT NULL */
    struct column *children; /* as in struct parquet_field */
    size_t child_count;
    struct map by_key;     /* a struct's children, but for ours */
    struct slice metadata; /* Delta's, as it was read; empty for a column that came from a schema */
};

/* The same columns always have the same id, in hex. */
struct columns_id {
    char text[33];
};

struct columns_id columns_id_of(struct slice text);

struct columns {
    struct column root;
    const struct column *rescued, *raw, *record; /* among the root's children, or NULL */
    struct parquet_field fields;                 /* the same tree */
    struct slice text;                           /* the same as Delta's schemaString, with a NUL after it */
    struct columns_id id;

    struct arena arena;
    _Atomic unsigned holders;
};

/* One of a table's "columns". A step of * in the pointer stands for a list's items or a map's values. */
struct column_override {
    const char *pointer, *type;

    /* Set by columns_from_schema(), and left to the caller, since another of a table's schemas may have the
     * field. */
    bool is_used;
    struct hint hint; /* start from {pointer} */
};

struct column_options {
    const struct transform *transform; /* may be NULL */
    struct column_override *overrides;
    size_t override_count;
    bool raw;
    bool naive_times; /* a date-time may then be no instant, and so is a string */
};

/* Whether an override may name this type: one of Delta's that is not nested, "json", or "none". */
bool column_type_is_known(const char *type);

/* Ownership: give what these return back with columns_unref(). */

/* Fails with ERROR_CONFIG for names that collide, and for too many columns. */
struct columns *columns_from_schema(const struct schema *schema, const struct column_options *options,
                                    struct error *err);

/* Reads a `text`, ours or another engine's: ERROR_INVALID, or ERROR_UNSUPPORTED for an unknown type. */
struct columns *columns_parse(struct slice text, struct error *err);

/* Those of a Parquet file that does not say what its columns hold. */
struct columns *columns_from_fields(const struct parquet_field *schema, struct error *err);

/* For records of which nothing is known: each is JSON text in _record. */
struct columns *columns_of_anything(void);

/* All of `existing` as it is, and after it, at any depth, the fields of `wanted` whose names are new. The
 * result has the same `text` as `existing` if there are none. */
struct columns *columns_merge(const struct columns *existing, const struct columns *wanted);

/* Without those at the top that have these names, such as partition columns. At least one must be left. */
struct columns *columns_without(const struct columns *columns, struct strings names);

struct columns *columns_ref(const struct columns *columns);
void columns_unref(const struct columns *columns); /* NULL is fine */

/* For SCOPED(). */
static inline void columns_release(struct columns **columns)
{
    columns_unref(*columns);
}

/* Whether each column that both have can take, as `existing` has it, what `wanted` would put there. If not,
 * ERROR_INVALID names the first that cannot. Its values would go to _rescued. */
bool columns_can_take(const struct columns *existing, const struct columns *wanted, struct error *err);

struct type_name {
    char text[24];
};

/* As Delta has it: "long", "decimal(18,2)", "struct", "array". JSON text is a "string". */
struct type_name column_type_name(const struct column *column);

/* The rest is for making a set of columns: begin one, build its `root` in its arena, and finish it. */
struct columns *columns_new(void);
struct columns *columns_finish(struct columns *columns);

void column_add_children(struct columns *columns, struct column *column, size_t count);

/* Reads the name of one of Delta's types that is not nested. */
bool column_set_type(struct column *column, struct slice name);

/* The name in lower case. Delta and Spark take names that agree in that for one. */
struct slice column_folded_name(struct arena *arena, const char *name);
