/* One comparison of two schemas, shared by the diff*.c files. */
#pragma once

#include "lib/base/map.h"
#include "lib/schema/diff/diff.h"
#include "lib/schema/rule.h"

/* What a change does to the set of valid records. */
enum effect {
    HARMLESS = 0,
    NARROWS = 1 << 0,
    WIDENS = 1 << 1,
    MAY_NARROW = 1 << 2,
    MAY_WIDEN = 1 << 3,
    UNCLEAR = MAY_NARROW | MAY_WIDEN,
};

struct differ {
    struct arena *arena;
    struct buf pointer;
    struct map compared;   /* pairs of rules, so that recursion ends and a shared definition is listed once */
    struct map *unchanged; /* pairs that a finished probe found alike */
    unsigned depth;
    unsigned doubts;   /* added to each effect, where a change in one branch bears on the others */
    bool maybe_closed; /* an "unevaluatedProperties" may refuse what this place does not declare */
    bool only_probing; /* the caller only asks whether anything changed */
    struct schema_change *first, **last;
};

/* A rule with whatever it applies to the same value folded in, as far as that can be done exactly. */
struct flat_rule {
    unsigned types;
    const struct format *format;
    const struct values *values;
    unsigned listed_types; /* those that `values` restricts */
    const struct number_rule *number;
    const struct string_rule *string;
    const struct array_rule *array;
    const struct object_rule *object;
    struct logic_rule logic; /* the rest */
};

struct flat_rule flatten(const struct rule *rule);

void note_change(struct differ *d, unsigned effect, const char *format, ...) PRINTF_LIKE(3, 4);

/* A NULL rule allows anything. */
void compare_rules(struct differ *d, const struct rule *before, const struct rule *after);

/* For a keyword of which only coming and going can be judged. */
void compare_opaque(struct differ *d, const char *keyword, const struct rule *before,
                    const struct rule *after);

void compare_keywords(struct differ *d, const struct flat_rule *before, const struct flat_rule *after);
