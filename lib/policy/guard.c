#include <sys/param.h>

#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/config/document.h"
#include "lib/policy/guard_private.h"
#include "lib/policy/keyring.h"
#include "lib/policy/token_cache.h"

#define SAVE_PERIOD_MS SECOND_MS
#define LOAD_PERIOD_MS (3 * SECOND_MS) /* in a fleet */

static struct metric key_expiry = {
    .name = "landfall_key_expiry_timestamp_seconds",
    .help = "When an API key expires, for the keys that do.",
    .type = METRIC_GAUGE,
    .labels = {"client", "key_id"},
};

struct guard *guard_new(const struct guard_config *config, struct error *err)
{
    struct guard *guard = must_alloc(sizeof *guard);
    guard->leeway_ms = config->jwt_leeway_ms;
    guard->keyring = keyring_new();
    guard->tokens = token_cache_new();
    guard->accounts = accounts_new(config->state);
    guard->shares = config->state->fleet ? shares_new(guard->accounts, config->state) : NULL;
    struct option_scope scope = {.arena = &guard->arena, .file = "settings"};
    if (networks_read(&scope, "trusted_proxies", config->trusted_proxies, &guard->proxies, err))
        return guard;
    guard_free(guard);
    return NULL;
}

static void save(void *context)
{
    struct guard *guard = context;
    struct error err;
    bool saved = accounts_save(guard->accounts, &err);
    if (saved && guard->shares && clock_steady_ms() >= guard->load_at_ms) {
        saved = accounts_load(guard->accounts, &err);
        guard->load_at_ms = clock_steady_ms() + LOAD_PERIOD_MS;
    }
    if (!saved && !guard->save_is_failing)
        log_event(LOG_ERROR, "access_state_unsaved", LOG_TEXT("message", err.message));
    guard->save_is_failing = !saved;
}

bool guard_recall(struct guard *guard, struct error *err)
{
    return accounts_load(guard->accounts, err) && (!guard->shares || shares_recall(guard->shares, err));
}

bool guard_start(struct guard *guard, struct error *err)
{
    /* A fleet's database may be away for now. */
    if (!guard_recall(guard, err) && !(guard->shares && err->kind == ERROR_UNAVAILABLE))
        return false;
    if (guard->shares)
        shares_start(guard->shares);
    keyring_start(guard->keyring);
    guard->saver = ticker_start("guard", SAVE_PERIOD_MS, save, guard);
    return true;
}

void guard_free(struct guard *guard)
{
    if (!guard)
        return;
    if (guard->saver) {
        ticker_stop(guard->saver);
        guard->load_at_ms = NEVER;
        save(guard);
    }
    shares_free(guard->shares);
    accounts_free(guard->accounts);
    keyring_free(guard->keyring);
    free(guard->tokens);
    arena_release(&guard->arena);
    free(guard);
}

static void adopt_keys(struct guard *guard, struct client *client)
{
    const struct policy *policy = client->policy;
    for (size_t i = 0; i < policy->key_count; i++) {
        const struct api_key *key = &policy->keys[i];
        /* By hash and not by id, so that a new key under an old id starts unused. */
        client->uses[i] =
            accounts_last_use(guard->accounts, hmac_sha256(slice_of(policy->name), digest_slice(&key->hash)));
        if (key->expires_ms != NEVER)
            series_set(metric_series(&key_expiry, LABELS(policy->name, key->id)),
                       key->expires_ms / SECOND_MS);
    }
}

static void adopt_rules(struct guard *guard, struct client *client, uint64_t edition)
{
    const struct policy *policy = client->policy;
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct token_rule *rule = &policy->rules[i];
        SCOPED(heap_release) char *name = must_printf("%s %s %s", policy->name, rule->id, rule->issuer);
        client->uses[policy->key_count + i] = accounts_last_use(guard->accounts, sha256(slice_of(name)));
        if (rule->jwks.url)
            client->feeds[i] = keyring_feed(guard->keyring, rule, edition);
    }
}

static void adopt_other_credentials(struct guard *guard, struct client *client, struct arena *arena)
{
    const struct policy *policy = client->policy;
    struct slice name = slice_of(policy->name);
    client->certificate_uses =
        arena_alloc(arena, policy->certificate_count * sizeof *client->certificate_uses);
    for (size_t i = 0; i < policy->certificate_count; i++)
        client->certificate_uses[i] = accounts_last_use(
            guard->accounts, hmac_sha256(name, digest_slice(&policy->certificates[i].hash)));
    client->webhook_uses = arena_alloc(arena, policy->webhook_count * sizeof *client->webhook_uses);
    for (size_t i = 0; i < policy->webhook_count; i++)
        client->webhook_uses[i] =
            accounts_last_use(guard->accounts, hmac_sha256(name, policy->webhooks[i].key));
}

/* A name that appears is a new client's, unless it comes with a key that was in use under that name: then
 * its file was only broken, or away for a while. */
static void note_arrival(struct guard *guard, const struct client *client, uint64_t edition)
{
    bool is_known = !guard->edition || client->account->edition == guard->edition;
    for (size_t i = 0; i < client->policy->key_count; i++)
        is_known |= client->uses[i]->time_s != 0;
    for (size_t i = 0; i < client->policy->certificate_count; i++)
        is_known |= client->certificate_uses[i]->time_s != 0;
    for (size_t i = 0; i < client->policy->webhook_count; i++)
        is_known |= client->webhook_uses[i]->time_s != 0;
    if (!is_known)
        account_begin_anew(client->account, clock_now_ms());
    client->account->edition = edition;
}

int64_t client_created_ms(const struct client *client)
{
    return MAX(client->policy->created_ms, account_created_ms(client->account));
}

void guard_adopt(struct guard *guard, struct policy_set *policies)
{
    metric_hide_all(&key_expiry);
    for (struct client *client = policies->clients; client < policies->clients + policies->count; client++) {
        const struct policy *policy = client->policy;
        client->account = accounts_find(guard->accounts, policy->name);
        if (!client->account->edition)
            client->account->shares = guard->shares;
        account_set_limits(client->account, policy->rate, policy->records_per_day);
        client->uses =
            arena_alloc(&policies->arena, (policy->key_count + policy->rule_count) * sizeof *client->uses);
        client->feeds = arena_alloc(&policies->arena, policy->rule_count * sizeof *client->feeds);
        adopt_keys(guard, client);
        adopt_rules(guard, client, policies->serial);
        adopt_other_credentials(guard, client, &policies->arena);
        note_arrival(guard, client, policies->serial);
    }
    guard->edition = policies->serial;
    keyring_settle(guard->keyring, policies->serial);
}

static json_t *describe_time(int64_t time_ms)
{
    return document_time(time_ms == NEVER ? 0 : time_ms);
}

static json_t *describe_key(const struct api_key *key, const struct last_use *use, int64_t now_ms)
{
    const char *status = now_ms >= key->expires_ms     ? "expired"
                         : now_ms < key->not_before_ms ? "pending"
                                                       : "active";
    return json_pack("{ss ss so so so}", "id", key->id, "status", status, "not_before",
                     describe_time(key->not_before_ms), "expires", describe_time(key->expires_ms),
                     "last_used", describe_time(use->time_s * SECOND_MS));
}

/* The list is made with its first entry. */
static void describe_other(json_t *description, const char *list, const char *id, const struct last_use *use)
{
    if (!json_object_get(description, list))
        json_object_set_new(description, list, json_array());
    json_array_append_new(
        json_object_get(description, list),
        json_pack("{ss so}", "id", id, "last_used", describe_time(use->time_s * SECOND_MS)));
}

json_t *guard_describe(struct guard *guard, const struct client *client)
{
    (void)guard;
    const struct policy *policy = client->policy;
    struct instant now = instant_now();
    json_t *keys = json_array();
    for (size_t i = 0; i < policy->key_count; i++)
        json_array_append_new(keys, describe_key(&policy->keys[i], client->uses[i], latest_ms(now)));
    json_t *rules = json_array();
    for (size_t i = 0; i < policy->rule_count; i++)
        json_array_append_new(
            rules,
            json_pack("{ss ss so}", "id", policy->rules[i].id, "issuer", policy->rules[i].issuer, "last_used",
                      describe_time(client->uses[policy->key_count + i]->time_s * SECOND_MS)));
    json_t *description = json_pack("{ss sb sb so so so}", "client", policy->name, "admin", policy->admin,
                                    "suspended", client_is_suspended(client, now), "grants",
                                    policy_describe_grants(policy), "keys", keys, "jwt", rules);
    for (size_t i = 0; i < policy->certificate_count; i++)
        describe_other(description, "certificates", policy->certificates[i].id, client->certificate_uses[i]);
    for (size_t i = 0; i < policy->webhook_count; i++)
        describe_other(description, "webhooks", policy->webhooks[i].id, client->webhook_uses[i]);
    if (policy->records_per_day)
        json_object_set_new(description, "quota",
                            json_pack("{sI sI}", "records_per_day", (json_int_t)policy->records_per_day,
                                      "used", (json_int_t)quota_used(client->account, now)));
    return description;
}
