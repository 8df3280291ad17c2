#include "lib/policy/token_cache.h"

#include "lib/base/thread.h"

enum { ROWS = 2048, WAYS = 8 };

struct entry {
    struct token_basis basis;
    const struct rule_holder *holder;
    int64_t ends_ms;
};

/* Newest first. The oldest falls off the end. */
struct row {
    pthread_mutex_t mutex;
    struct entry entries[WAYS];
};

struct token_cache {
    struct row rows[ROWS];
};

struct token_cache *token_cache_new(void)
{
    return must_alloc(sizeof(struct token_cache));
}

static struct row *row_of(struct token_cache *cache, const struct token_basis *basis)
{
    return &cache->rows[slice_hash(digest_slice(&basis->token)) % ROWS];
}

const struct rule_holder *token_cache_find(struct token_cache *cache, const struct token_basis *basis,
                                           int64_t now_ms)
{
    struct row *row = row_of(cache, basis);
    LOCKED(&row->mutex);
    for (const struct entry *entry = row->entries; entry < row->entries + WAYS; entry++)
        if (entry->basis.policies == basis->policies && entry->basis.signing_keys == basis->signing_keys &&
            now_ms < entry->ends_ms && digest_equal(&entry->basis.token, &basis->token))
            return entry->holder;
    return NULL;
}

void token_cache_add(struct token_cache *cache, const struct token_basis *basis,
                     const struct rule_holder *holder, int64_t ends_ms)
{
    struct row *row = row_of(cache, basis);
    LOCKED(&row->mutex);
    memmove(row->entries + 1, row->entries, (WAYS - 1) * sizeof *row->entries);
    row->entries[0] = (struct entry){*basis, holder, ends_ms};
}
