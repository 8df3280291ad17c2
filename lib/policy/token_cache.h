/* Tokens that have been verified, so that a repeated one costs a hash. Its size is fixed. Threads: any. */
#pragma once

#include "lib/base/digest.h"

/* All that a verdict rests on. An entry is found only while each part is the same. */
struct token_basis {
    struct digest token;
    uint64_t policies, signing_keys;
};

struct token_cache *token_cache_new(void); /* Ownership: free() it */

/* The rule that the token matched, which belongs to the basis's policy set; NULL if unknown or ended. */
const struct rule_holder *token_cache_find(struct token_cache *cache, const struct token_basis *basis,
                                           int64_t now_ms);
void token_cache_add(struct token_cache *cache, const struct token_basis *basis,
                     const struct rule_holder *holder, int64_t ends_ms);
