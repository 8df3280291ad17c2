/* Bearer tokens: whose this one is, if anyone's. */
#include "lib/policy/guard_private.h"
#include "lib/policy/keyring.h"
#include "lib/policy/token.h"
#include "lib/policy/token_cache.h"

struct trial {
    const struct token *token;
    const struct login *login;
    struct verdict *verdict;
};

/* *settled says that a newer key set would not help. */
static enum signature verify_in_set(const struct token *token, const struct key_set *set, unsigned allowed,
                                    bool *settled)
{
    enum signature best = SIGNATURE_NO_KEY;
    *settled = false;
    for (size_t i = 0; set && i < set->count && best != SIGNATURE_GOOD; i++) {
        if (token->key_id && set->keys[i].id && strcmp(set->keys[i].id, token->key_id) != 0)
            continue;
        enum signature signature = token_verify(token, &set->keys[i], allowed);
        best = signature > best ? signature : best;
        *settled |= signature == SIGNATURE_GOOD || (token->key_id && set->keys[i].id);
    }
    return best;
}

static enum signature verify_by_rule(struct trial *trial, const struct rule_holder *holder)
{
    const struct token_rule *rule = holder->rule;
    unsigned allowed = rule->algorithms;
    if (!rule->jwks.url)
        return token_verify(trial->token, &rule->key, allowed);
    struct key_feed *feed = holder->client->feeds[rule - holder->client->policy->rules];
    const struct algorithm *algorithm = trial->token->algorithm;
    if (algorithm->key_type == KEY_SECRET || (allowed && !(allowed & algorithm_bit(algorithm))))
        return SIGNATURE_NOT_ALLOWED;
    for (bool renewed = false;; renewed = true) {
        SCOPED(key_set_release) struct key_set *set = key_feed_keys(feed);
        bool settled;
        enum signature signature = verify_in_set(trial->token, set, allowed, &settled);
        enum renewal renewal = RENEWAL_NONE;
        if (!settled && !renewed && trial->login->asker)
            renewal = key_feed_renew(feed, set, address_hash(trial->login->asker), trial->login->may_wait);
        if (renewal == RENEWAL_DONE)
            continue;
        trial->verdict->must_wait |= renewal == RENEWAL_MUST_WAIT;
        trial->verdict->lacks_keys |= !set || renewal == RENEWAL_BUSY;
        return signature;
    }
}

/* Returns the refusal, or NULL and the rule of the one client whose token this is. */
static const char *find_owner(struct trial *trial, const struct rule_holder *candidates,
                              const struct rule_holder **owner)
{
    static const char *const refusals[] = {
        [SIGNATURE_NO_KEY] = "unknown_signing_key",
        [SIGNATURE_NOT_ALLOWED] = "algorithm_not_allowed",
        [SIGNATURE_MALFORMED] = token_malformed,
        [SIGNATURE_WRONG] = "bad_signature",
    };
    const json_t *claims = trial->token->claims;
    const char *refusal = "no_matching_policy";
    enum signature best = SIGNATURE_NO_KEY;
    bool tried = false;
    for (const struct rule_holder *holder = candidates; holder; holder = holder->next) {
        if ((*owner && (*owner)->client == holder->client) || !token_rule_has_claims(holder->rule, claims))
            continue;
        if (!token_rule_has_audience(holder->rule, claims)) {
            refusal = "wrong_audience";
            continue;
        }
        enum signature signature = verify_by_rule(trial, holder);
        if (signature == SIGNATURE_GOOD && *owner) {
            *owner = NULL;
            return "contested_credential";
        }
        if (signature == SIGNATURE_GOOD)
            *owner = holder;
        best = signature > best ? signature : best;
        tried = true;
    }
    return *owner ? NULL : tried ? refusals[best] : refusal;
}

static void name_owner(struct verdict *verdict, const struct rule_holder *owner)
{
    const struct policy *policy = owner->client->policy;
    verdict->client = owner->client;
    verdict->key_id = owner->rule->id;
    verdict->use = owner->client->uses[policy->key_count + (size_t)(owner->rule - policy->rules)];
}

static const char *text_claim(const struct token *token, const char *name)
{
    return json_string_value(json_object_get(token->claims, name));
}

static bool is_foreign(const struct login *login)
{
    const struct policy_set *policies = login->policies;
    SCOPED(token_release) struct token token = {0};
    if (policies->by_issuer.count)
        token_parse(login->credential, &token); /* one that is refused may still name its issuer */
    return !map_get(&policies->by_issuer, slice_of(text_claim(&token, "iss")));
}

static struct verdict judge_afresh(const struct login *login, const struct token_basis *basis)
{
    SCOPED(token_release) struct token token = {0};
    struct verdict verdict = {.refusal = token_parse(login->credential, &token)};
    if (verdict.refusal)
        return verdict;
    const struct issuer *issuer = map_get(&login->policies->by_issuer, slice_of(text_claim(&token, "iss")));
    if (!issuer)
        return (struct verdict){.refusal = "unknown_issuer"};
    struct trial trial = {&token, login, &verdict};
    const struct rule_holder *owner = NULL;
    verdict.refusal = find_owner(&trial, issuer_rules(issuer, text_claim(&token, "sub")), &owner);
    verdict.lacks_keys &= !owner;
    if (!owner || verdict.must_wait)
        return verdict;
    name_owner(&verdict, owner);
    int64_t ends_ms;
    verdict.refusal = token_check_times(&token, login->presented_ms, login->guard->leeway_ms, &ends_ms);
    if (!verdict.refusal)
        token_cache_add(login->guard->tokens, basis, owner, ends_ms);
    return verdict;
}

static struct verdict judge(const struct login *login)
{
    /* The version is read before any key is, so that a change meanwhile leaves the new entry unusable. */
    struct token_basis basis = {sha256(login->credential), login->policies->serial,
                                keyring_version(login->guard->keyring)};
    const struct rule_holder *owner = token_cache_find(login->guard->tokens, &basis, login->presented_ms);
    if (!owner)
        return login->may_compute ? judge_afresh(login, &basis) : (struct verdict){.must_wait = true};
    struct verdict verdict = {0};
    name_owner(&verdict, owner);
    return verdict;
}

/* What does not even look like a token can only be a key, or a guess at one. */
static struct slice find(const struct attempt *attempt, struct arena *arena)
{
    (void)arena;
    struct slice value = attempt_authorization(attempt, SLICE("Bearer"));
    return slice_starts_with(value, SLICE("eyJ")) || memchr(value.ptr, '.', value.len) ? value : SLICE("");
}

const struct authenticator jwt_authenticator = {.find = find, .is_foreign = is_foreign, .judge = judge};
