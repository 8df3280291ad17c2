/* JSON Schema, drafts 4, 6, 7, 2019-09 and 2020-12: compiled once, then run on parsed records. */
#pragma once

#include "lib/record/node.h"
#include "lib/record/violation.h"

enum schema_draft { DRAFT_2020_12, DRAFT_2019_09, DRAFT_7, DRAFT_6, DRAFT_4 };

/* Reads "4", "6", "7", "2019-09" or "2020-12". */
bool schema_draft_parse(const char *name, enum schema_draft *out);

/* A $ref whose URI starts with `prefix` is read from under `folder`. No URL is ever fetched. */
struct schema_mapping {
    const char *prefix, *folder;
};

struct schema_loader_options {
    enum schema_draft draft; /* of a schema with no $schema */
    const struct schema_mapping *mappings;
    size_t mapping_count;
    bool mapped_files_only; /* for a schema from elsewhere, which must not read this machine's other files */
    /* The JSON Schema Test Suite wants a referenced file of another draft held to that draft's keywords. */
    bool strict_across_drafts;
    struct reporter *warnings; /* of unknown keywords and the like; may be NULL */
};

/* A loader reads each referenced file once for all the schemas that it compiles. It borrows `options`.
 * Threads: one at a time. Schemas outlive their loader. */
struct schema_loader *schema_loader_new(const struct schema_loader_options *options);
void schema_loader_free(struct schema_loader *loader);

/* Errors are ERROR_CONFIG, with the file and the pointer, and leave the loader fit for other schemas.
 * `path` names the text in messages and is the base of its relative references. */
struct schema *schema_compile_file(struct schema_loader *loader, const char *path, struct error *err);
struct schema *schema_compile_text(struct schema_loader *loader, struct slice text, const char *path,
                                   struct error *err);

/* A schema never changes, and holds all that it refers to. Threads: any, for everything below. */
struct schema *schema_ref(struct schema *schema);
void schema_unref(struct schema *schema); /* NULL is fine */

/* For SCOPED(). */
static inline void schema_release(struct schema **schema)
{
    schema_unref(*schema);
}

/* Reports again what its compilation warned of, for a command that is about to judge by it. */
void schema_report_warnings(const struct schema *schema, struct reporter *reporter);

/* The keywords that it enforces although their draft lacks them, from index 0. NULL past the last. */
const char *schema_borrowed_keyword(const struct schema *schema, size_t index);

/* The root document, parsed. */
const struct node *schema_document(const struct schema *schema);

/* The schema as one JSON document that stands alone, with the files that it refers to folded in. */
void schema_bundle(const struct schema *schema, struct buf *out);

/* Whether the root's type is "array", so that a body which is an array is one record. */
bool schema_wants_array(const struct schema *schema);

/* Whether it has no keyword that could refuse a record. */
bool schema_checks_nothing(const struct schema *schema);

struct validate_options {
    bool formats;     /* assert "format" */
    bool naive_times; /* a date-time may go without an offset */
};

/* Whether the record is valid. If it is not, and `why` is not NULL, at least one violation is offered. */
bool schema_validate(const struct schema *schema, const struct node *record,
                     const struct validate_options *options, struct violations *why);
