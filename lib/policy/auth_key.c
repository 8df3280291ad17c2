/* API keys. */
#include "lib/policy/guard_private.h"

/* Senders paste base64 keys into URLs unescaped, where a "+" reads as a space. No key holds a space. */
static struct slice parameter(const struct attempt *attempt, const char *name, struct arena *arena)
{
    struct slice value = slice_of(fields_find(attempt->query, name, strcmp));
    if (!memchr(value.ptr, ' ', value.len))
        return value;
    char *key = arena_text(arena, value);
    for (char *space = key; (space = strchr(space, ' '));)
        *space = '+';
    return slice_of(key);
}

static struct slice find(const struct attempt *attempt, struct arena *arena)
{
    static const struct {
        const char *name;
        bool in_query;
    } places[] = {
        {"X-API-Key"},   {"x-functions-key"},     {"code", .in_query = true}, {"Ocp-Apim-Subscription-Key"},
        {"X-OP-APIKey"}, {"X-SDC-APPLICATION-ID"}};
    struct slice key = {0};
    for (size_t i = 0; i < COUNT_OF(places) && !key.len; i++)
        key = places[i].in_query ? parameter(attempt, places[i].name, arena)
                                 : attempt_header(attempt, places[i].name);
    return key;
}

static struct verdict judge(const struct login *login)
{
    /* The time taken tells a guesser nothing: only hashes are compared, and only after the map's own keyed
     * hash of them has matched. */
    struct digest hash = sha256(login->credential);
    const struct key_holder *holder = map_get(&login->policies->by_key, digest_slice(&hash));
    if (!holder || holder->contested)
        return (struct verdict){.refusal = holder ? "contested_credential" : "unknown_key"};
    const struct api_key *key = holder->key;
    int64_t now_ms = latest_ms(login->now);
    return (struct verdict){
        .client = holder->client,
        .key_id = key->id,
        .use = holder->client->uses[key - holder->client->policy->keys],
        .refusal = now_ms >= key->expires_ms     ? "key_expired"
                   : now_ms < key->not_before_ms ? "key_not_yet_valid"
                                                 : NULL,
    };
}

const struct authenticator key_authenticator = {.find = find, .judge = judge};
