/* Decides who is calling and how much they may send. The guard outlives reloads, and so keeps what must:
 * signing keys, verified tokens, rates, quotas and each key's last use. Threads: any. */
#pragma once

#include <jansson.h>
#include <sys/socket.h>

#include "lib/base/fields.h"
#include "lib/config/options.h"
#include "lib/policy/policy.h"
#include "lib/state/state.h"

struct guard_config {
    struct state *state; /* borrowed */
    struct strings trusted_proxies;
    int64_t jwt_leeway_ms;
};

/* Reads the settings and touches no file, so `landfall check` calls it too. */
struct guard *guard_new(const struct guard_config *config, struct error *err);
bool guard_start(struct guard *guard, struct error *err);
void guard_free(struct guard *guard); /* saves what is unsaved; NULL is fine */

/* Reads the saved quotas and last uses, as guard_start() does, for a command that only describes them. */
bool guard_recall(struct guard *guard, struct error *err);

/* Called with each newly loaded set, before any request sees it. Never blocks. */
void guard_adopt(struct guard *guard, struct policy_set *policies);

enum { MAX_AUTHENTICATORS = 8 };

/* One that the caller has shown that it holds the key of. */
struct client_certificate {
    struct digest sha256;
    bool is_trusted;     /* by tls.client_ca, and now */
    const char *subject; /* as RFC 4514 writes it */
};

/* What a request's head says of its caller. The server fills in the first part. */
struct attempt {
    struct fields headers, query;
    const struct sockaddr *peer;
    bool may_wait;
    bool brings_records;                          /* only then does a client's sender count */
    const struct client_certificate *certificate; /* may be NULL */

    /* Of a signed webhook, which is judged by these and the headers alone. Otherwise `signer` is NULL. */
    const char *signer;
    struct slice body;

    /* From attempt_read(). */
    struct slice credentials[MAX_AUTHENTICATORS]; /* what each authenticator found */
    struct slice forwarded_for;                   /* every X-Forwarded-For, joined by commas */
};

/* Finds the credentials, and judges none. They last as long as the fields and the arena. */
void attempt_read(struct attempt *attempt, struct arena *arena);

/* False also if all it shows is a password or a certificate that no policy has, which may be meant for a
 * proxy. */
bool attempt_has_credential(const struct attempt *attempt, const struct policy_set *policies);

enum { ALLOWANCE_SIZE = 128 };

/* What a reply's RateLimit and Retry-After headers say. Empty strings and 0 mean none. */
struct allowance {
    char policy[ALLOWANCE_SIZE], state[ALLOWANCE_SIZE];
    int64_t retry_after_s;
};

/* Filled as far as it is known, also after a refusal, for the log. */
struct caller {
    const struct client *client; /* belongs to the policy set */
    const char *key_id;          /* likewise */
    const struct sender *sender; /* in whose words it is answered; NULL for the gateway's own */
    char address[48];
    const char *refusal; /* a literal for the audit log, which says more than the caller is told */
    struct allowance allowance;
    int64_t quota_day; /* the guard's own */
};

enum admission {
    ADMITTED,
    ADMISSION_REFUSED,   /* ERROR_UNAUTHENTICATED, _DENIED, _THROTTLED or _UNAVAILABLE, fit for the caller */
    ADMISSION_MUST_WAIT, /* there is slow work to do: call again with may_wait, off the loop */
};

/* Judges the credential, the address and the rate. Blocks only if `may_wait`, and then not for long. */
enum admission guard_admit(struct guard *guard, const struct policy_set *policies,
                           const struct attempt *attempt, struct caller *caller, struct error *err);

/* Judges again, by today's policies, a caller who was admitted at `admitted_ms`, and has *caller point into
 * them. A token is not held to have expired meanwhile, and the rate is not charged. Never blocks. */
bool guard_confirm(struct guard *guard, const struct policy_set *policies, const struct attempt *attempt,
                   int64_t admitted_ms, struct caller *caller, struct error *err);

/* For a caller who is not known yet: fills in its address, and gives the total of what that address holds,
 * for reservation_assign(). */
size_t *guard_note_stranger(struct guard *guard, const struct attempt *attempt, struct caller *caller);

/* The answer to a signer's CHALLENGE_HEADER, in the arena; NULL if there is none. It needs no signature. */
const char *guard_answer_challenge(const struct policy_set *policies, const struct attempt *attempt,
                                   struct arena *arena);

/* Takes records from the day's quota, and gives back those that did not land. Only a fleet has to wait,
 * and only now and then. Refusal is ERROR_THROTTLED, ERROR_TOO_LARGE for more than a whole day allows, or
 * ERROR_BUSY while the fleet's database is away. */
enum admission guard_take_quota(struct guard *guard, struct caller *caller, size_t records, bool may_wait,
                                struct error *err);
void guard_return_quota(struct guard *guard, const struct caller *caller, size_t records);

/* What all of an admitted client's requests hold between them, for their reservations. It lasts as long as
 * the guard. */
struct holdings *client_holdings(const struct client *client);

/* What was kept under the name before this time was another client's. 0 if that is not known. */
int64_t client_created_ms(const struct client *client);

/* {"client", "admin", "grants", "keys": [{"id", "not_before", "expires", "last_used"}], ...}, with no secret
 * or hash. Ownership: the caller's. */
json_t *guard_describe(struct guard *guard, const struct client *client);
