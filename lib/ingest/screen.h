/* Finds the records of blocked subjects in one delivery. */
#pragma once

#include "lib/block/blocklist.h"
#include "lib/catalog/catalog.h"
#include "lib/record/reader.h"

/* Start from {0}; end with screen_release(). */
struct screen {
    bool is_open;
    struct blocked *blocked; /* NULL if nobody is blocked for this delivery */
    uint64_t scope;
    int64_t arrived_ms;
    struct slice pointer;
};

/* For a table that has a subject. `arrived_ms` is when the delivery first came. Fails as blocklist_get(). */
bool screen_open(struct screen *screen, struct blocklist *list, const struct table *table, int64_t arrived_ms,
                 bool may_wait, struct error *err);
void screen_release(struct screen *screen);

/* These two need `blocked`. A bad line is judged as text. */
bool screen_blocks(const struct screen *screen, const struct record *record);

/* For what cannot be parsed. Where the subject's key can be made out, the values after it decide, and
 * otherwise every value in the text does. */
bool screen_blocks_text(const struct screen *screen, struct slice text);

/* Adds to the metric. */
void screen_count(const char *table, size_t records);
