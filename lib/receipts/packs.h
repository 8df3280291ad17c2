/* Notes in the database. A row is a pack: the entries of one head whose ids are of one second. Calls block.
 */
#pragma once

#include "lib/receipts/note.h"

/* Within a transaction: adds a run of notes. `writer` is the same for no two who may write at once. */
bool packs_add(struct db *db, const char *writer, struct slice notes, struct error *err);

/* Deletes some of what is too old, or past the cap. Call it again while it sets *has_more. */
bool packs_expire(struct db *db, const struct receipt_settings *settings, bool *has_more, struct error *err);

/* Appends the receipt of that request, if it has one. */
bool packs_find(struct db *db, const struct receipt_filter *filter, const struct uuid *id, json_t *out,
                struct error *err);

/* Appends up to `limit` receipts, in the order of their ids, from beyond `after`, which may be NULL. A search
 * that finds little stops early, so as not to hold the database, and then sets *reached to go on from. */
bool packs_select(struct db *db, const struct receipt_filter *filter, const struct uuid *after, size_t limit,
                  json_t *out, struct uuid *reached, struct error *err);
