/* Finds the records of blocked subjects in one delivery. */
#pragma once

#include "lib/block/blocklist.h"
#include "lib/catalog/catalog.h"
#include "lib/record/reader.h"

/* Start from {0}; end with screen_release(). */
struct screen {
    bool is_open;
    struct blocked *copy;          /* held until the delivery has landed, since an erasure waits for that */
    const struct blocked *blocked; /* the same, or NULL if nobody is blocked for this delivery */
    const struct table *table;
    uint64_t scope;
    int64_t arrived_ms;
    struct slice pointer;
};

/* For a table that has a subject. `arrived_ms` is when the delivery first came. Fails as blocklist_get(). */
bool screen_open(struct screen *screen, struct blocklist *list, const struct table *table, int64_t arrived_ms,
                 bool may_wait, struct error *err);
void screen_release(struct screen *screen);

/* The subject of all that a request holds, if the table takes it from a header. Otherwise it is empty. */
struct slice subject_in_headers(const struct table *table, struct fields headers);

enum screening {
    SCREENED_CLEAR,
    SCREENED_BLOCKED,
    SCREENED_SUSPECT, /* it is theirs if its subject is padded, misnamed or misplaced */
};

/* These need `blocked`. A bad line is judged as text. `added` are the table's fields, and may be NULL. */
enum screening screen_record(const struct screen *screen, const struct record *record,
                             const struct node *added, struct fields headers);
bool screen_blocks_headers(const struct screen *screen, struct fields headers);

/* For what cannot be parsed. Where the subject's key can be made out, the values after it decide, and
 * otherwise every value in the text does. */
bool screen_blocks_text(const struct screen *screen, struct slice text);

/* Adds to the metric. */
void screen_count(const char *table, size_t records);
