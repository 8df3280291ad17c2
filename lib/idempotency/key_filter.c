#include "lib/idempotency/key_filter.h"

#include <sys/param.h>

#include "lib/base/thread.h"

/* With five bits a key, a full filter takes one new key in two hundred for a known one. */
enum { BITS_A_KEY = 5, KEYS_A_WORD = 4, MIN_WORDS = 1 << 17 };
enum { KEYS_BEFORE_A_FILTER = 1000, ROWS_A_TURN = 4096 };

/* A digest's bits are as good as any hashes of it. */
static uint64_t *word_of(const struct key_filter *filter, const struct digest *key, uint64_t *mask)
{
    uint64_t place;
    memcpy(&place, key->bytes, sizeof place);
    *mask = 0;
    for (size_t i = 0; i < BITS_A_KEY; i++)
        *mask |= UINT64_C(1) << key->bytes[sizeof place + i] % 64;
    return &filter->words[place % filter->word_count];
}

void key_filter_add(struct key_filter *filter, const struct digest *key)
{
    LOCKED(&filter->mutex);
    uint64_t mask = 1, none = 0, *word = filter->words ? word_of(filter, key, &mask) : &none;
    filter->added += (*word & mask) != mask;
    *word |= mask;
}

bool key_filter_lacks(struct key_filter *filter, const struct digest *key)
{
    LOCKED(&filter->mutex);
    uint64_t mask;
    return filter->stage == FILTER_WHOLE && (~*word_of(filter, key, &mask) & mask);
}

void key_filter_release(struct key_filter *filter)
{
    LOCKED(&filter->mutex);
    free(filter->words);
    filter->words = NULL;
    filter->word_count = filter->added = 0;
    filter->stage = FILTER_NONE;
}

static bool is_due(struct key_filter *filter)
{
    LOCKED(&filter->mutex);
    return filter->added > MAX(KEYS_BEFORE_A_FILTER, filter->word_count * KEYS_A_WORD);
}

bool key_filter_renew(struct key_filter *filter, struct db *db)
{
    if (!is_due(filter))
        return false;
    key_filter_release(filter);
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db,
        "SELECT (SELECT min(rowid) FROM keys), (SELECT max(rowid) FROM keys), (SELECT count(*) FROM keys)",
        NULL);
    if (!db_next(&rows))
        return false;
    LOCKED(&filter->mutex);
    filter->next_row = db_int(&rows, 0);
    filter->last_row = db_int(&rows, 1);
    filter->word_count = MAX(MIN_WORDS, 2 * (size_t)db_int(&rows, 2) / KEYS_A_WORD);
    filter->words = must_alloc(filter->word_count * sizeof *filter->words);
    filter->stage = FILTER_FILLING;
    return true;
}

void key_filter_fill(struct key_filter *filter, struct db *db)
{
    if (filter->stage != FILTER_FILLING)
        return;
    /* A replay, perhaps in another process, may bind a refused body's key. */
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db,
        "SELECT rowid, coalesce(refused_key, key) FROM keys WHERE rowid BETWEEN ? AND ? ORDER BY 1 LIMIT ?",
        DB_ARGS(DB_INT(filter->next_row), DB_INT(filter->last_row), DB_INT(ROWS_A_TURN)));
    size_t count = 0;
    for (; db_next(&rows); count++) {
        struct digest key = {0};
        struct slice bytes = db_blob(&rows, 1);
        memcpy(key.bytes, bytes.ptr, MIN(bytes.len, sizeof key.bytes));
        key_filter_add(filter, &key);
        filter->next_row = db_int(&rows, 0) + 1;
    }
    LOCKED(&filter->mutex);
    if (count < ROWS_A_TURN && db_rows_check(&rows, &(struct error){0}))
        filter->stage = FILTER_WHOLE;
}
