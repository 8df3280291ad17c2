/* One schema's compilation, shared by its stages: loader.c reads files, resource.c indexes them and follows
 * references, locate.c finds the files that those name, compile*.c turn subschemas into rules, and link.c
 * checks and tunes the finished graph. */
#pragma once

#include "lib/base/map.h"
#include "lib/schema/keyword.h"
#include "lib/schema/rule.h"

/* Which keywords count, as "$schema" says. */
struct dialect {
    enum schema_draft draft;
    unsigned ignored_roles; /* a bit for each enum role */
    bool format_mandatory;
};

/* A file, as this compilation sees it. */
struct unit {
    const struct schema_file *file;
    const char *uri;
    struct node_facts *facts; /* one for each node */
};

struct node_facts {
    struct resource *resource; /* NULL where no subschema is expected */
    struct rule *rule;
};

struct anchor {
    struct slice name;
    const struct node *node;
    bool dynamic;
    struct anchor *next;
};

/* A file's root, or a subschema with an "$id" of its own. */
struct resource {
    const char *uri;
    struct unit *unit;
    const struct node *root;
    struct dialect dialect;
    struct anchor *anchors;
    struct dynamic_anchor *dynamic_anchors;
    bool entered; /* has a rule, so that a run may come through it */
};

/* A subschema, and where it is. */
struct place {
    struct resource *resource;
    const struct node *node;
};

/* A rule that has been handed out. It is filled in when its turn comes, so references need no recursion. */
struct pending {
    struct rule *rule;
    struct place place;
    struct reference *dynamic_reference;
    bool filled;
    struct pending *next;
};

struct compiler {
    struct schema_loader *loader;
    const struct schema_loader_options *options;
    struct schema *schema;
    struct arena scratch;
    struct map units;     /* by the URI of the file */
    struct map resources; /* by URI */
    struct map leaves;    /* the rules that only have a type and a format, which are shared */
    struct map warned;
    struct resource *root;
    struct pending *first, **last;
    struct schema_warning **last_warning;
    bool unreachable; /* what is left is what no record can reach, so a failure is only a warning */
    struct error *err;
    bool failed; /* *err keeps the first failure, and the stages may run on until they next look here */
};

/* A subschema's keywords that count, each known to have the right form. */
struct subschema {
    struct resource *resource;
    const struct node *keys[KEY_COUNT];
};

/* Both name the file and the pointer. compile_fail() returns false. */
bool compile_fail(struct compiler *c, struct place at, const char *format, ...) PRINTF_LIKE(3, 4);
void compile_warn(struct compiler *c, struct place at, const char *format, ...) PRINTF_LIKE(3, 4);

/* The loader keeps what it reads, and lends it. */
struct schema_file *loader_read(struct schema_loader *loader, const char *path, struct error *err);

/* A schema file, and the "$id" of its root. */
struct identified_file {
    const char *path;
    struct slice id;
    struct identified_file *next;
};

/* Those in a folder and in its direct sub-folders. The loader keeps the list. */
const struct identified_file *loader_identified_files(struct schema_loader *loader, const char *folder);

/* A stand-in for a draft's metaschema, which the loader keeps. */
struct schema_file *loader_metaschema(struct schema_loader *loader, enum schema_draft draft);
void metaschema_write(struct buf *out, enum schema_draft draft);

/* The file for a URI under the longest prefix that the operator mapped, or NULL. */
const char *mapped_path(struct compiler *c, struct slice uri);

/* The file for a reference's `address`, which resolves to `uri`. NULL if no file may stand for it. */
const char *locate_file(struct compiler *c, struct place from, struct slice address, const char *uri);

/* The root's identifier, under either of its names; or NULL. */
const struct node *root_identifier(const struct node *root);

/* Indexes a file's identifiers and anchors, and has the schema hold it. `uri` is NULL for the file's own. */
struct resource *resource_of_file(struct compiler *c, struct schema_file *file, const char *uri,
                                  struct dialect dialect);

/* Where the reference at `from` leads. *anchor is set if it names one. */
bool resolve_reference(struct compiler *c, struct place from, struct place *target,
                       const struct anchor **anchor);

static inline struct node_facts *facts_of(struct place place)
{
    const struct unit *unit = place.resource->unit;
    return &unit->facts[place.node - unit->file->root];
}

/* The rule of a subschema within `resource`, or NULL for a NULL node. */
struct rule *rule_for(struct compiler *c, struct resource *resource, const struct node *node);
void compile_pending(struct compiler *c);

/* After link_rules(): warns of faults in the definitions that nothing uses. */
void check_unused_definitions(struct compiler *c);

/* Each is NULL if the subschema has no keyword of that group. */
struct values *compile_values(struct compiler *c, const struct subschema *s);
struct number_rule *compile_number(struct compiler *c, const struct subschema *s);
struct string_rule *compile_string(struct compiler *c, const struct subschema *s);
struct array_rule *compile_array(struct compiler *c, const struct subschema *s);
struct object_rule *compile_object(struct compiler *c, const struct subschema *s);

struct rules compile_list(struct compiler *c, const struct subschema *s, const struct node *list);

/* Copies a group into the schema's arena. */
void *compiler_keep(struct compiler *c, const void *group, size_t size);

bool refuse_loops(struct compiler *c);
void link_rules(struct compiler *c);
