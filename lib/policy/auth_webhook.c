/* Signed webhooks. The path says whose secrets to try. */
#include "lib/policy/guard_private.h"

/* An HMAC of more than this is not for a loop. */
enum { MAX_BYTES_ON_LOOP = 64 << 10 };

static const struct client *find_signer(const struct policy_set *policies, const char *name)
{
    const struct client *client = map_get(&policies->by_name, slice_of(name));
    return client && client->policy->webhook_count ? client : NULL;
}

struct verdict webhook_judge(const struct login *login)
{
    static const char *const refusals[] = {[PROOF_ABSENT] = "no_signature",
                                           [PROOF_WRONG] = "bad_signature",
                                           [PROOF_STALE] = "stale_signature",
                                           [PROOF_GOOD] = NULL};
    const struct attempt *attempt = login->attempt;
    if (attempt->body.len > MAX_BYTES_ON_LOOP && !login->may_wait)
        return (struct verdict){.must_wait = true};
    const struct client *client = find_signer(login->policies, attempt->signer);
    if (!client) { /* which takes as long as a wrong signature does */
        hmac_sha256(SLICE(""), attempt->body);
        return (struct verdict){.refusal = "unknown_client"};
    }
    const struct policy *policy = client->policy;
    enum proof best = PROOF_ABSENT;
    size_t chosen = 0;
    for (size_t i = 0; i < policy->webhook_count && best != PROOF_GOOD; i++) {
        enum proof proof =
            webhook_verify(&policy->webhooks[i], attempt->headers, attempt->body, login->presented_ms);
        chosen = proof > best ? i : chosen;
        best = proof > best ? proof : best;
    }
    if (best < PROOF_STALE)
        return (struct verdict){.refusal = refusals[best]};
    return (struct verdict){refusals[best], client, policy->webhooks[chosen].id, client->webhook_uses[chosen],
                            .sender = &policy->webhooks[chosen].scheme.sender};
}

const char *guard_answer_challenge(const struct policy_set *policies, const struct attempt *attempt,
                                   struct arena *arena)
{
    struct slice challenge = attempt_header(attempt, CHALLENGE_HEADER);
    if (!challenge.len)
        return NULL;
    /* Any other name gets an answer that is as steady, and the same from every replica. */
    struct digest decoy = hmac_sha256(digest_slice(&policies->digest), slice_of(attempt->signer));
    struct slice key = digest_slice(&decoy);
    const struct client *client = find_signer(policies, attempt->signer);
    for (size_t i = 0; client && i < client->policy->webhook_count; i++)
        if (client->policy->webhooks[i].scheme.takes_challenge)
            key = client->policy->webhooks[i].key;
    return webhook_answer_challenge(key, challenge, arena);
}
