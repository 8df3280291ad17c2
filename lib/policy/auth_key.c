/* API keys. */
#include "lib/base/encode.h"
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

/* A key in the Authorization header, which proxies use too. */

static bool is_unknown(const struct login *login)
{
    struct digest hash = sha256(login->credential);
    return !map_get(&login->policies->by_key, digest_slice(&hash));
}

static struct slice find_bearer(const struct attempt *attempt, struct arena *arena)
{
    (void)arena;
    return attempt_authorization(attempt, SLICE("Bearer"));
}

/* The password, whoever the user is; or the user where there is none, as with `curl -u KEY:`. */
static struct slice find_basic(const struct attempt *attempt, struct arena *arena)
{
    SCOPED(buf_release) struct buf pair = {0};
    if (!base64_decode(&pair, attempt_authorization(attempt, SLICE("Basic"))))
        return SLICE("");
    struct slice password = buf_slice(&pair), user;
    if (!slice_split(&password, ':', &user))
        return SLICE("");
    struct slice key = slice_trim(password.len ? password : user);
    return (struct slice){arena_text(arena, key), key.len};
}

const struct authenticator bearer_key_authenticator = {
    .find = find_bearer, .is_foreign = is_unknown, .judge = judge};
const struct authenticator basic_authenticator = {
    .find = find_basic, .is_foreign = is_unknown, .is_ambient = true, .judge = judge};

/* A key in a sender's own place. */

static bool shows_key(const struct attempt *attempt, const struct sender *sender)
{
    return sender && ((sender->key_header && attempt_header(attempt, sender->key_header).len) ||
                      (sender->key_parameter && fields_find(attempt->query, sender->key_parameter, strcmp)));
}

const struct sender *sender_showing_key(const struct attempt *attempt)
{
    for (const struct sender *const *sender = senders; attempt->brings_records && *sender; sender++)
        if (shows_key(attempt, *sender))
            return *sender;
    return NULL;
}

static struct slice find_senders(const struct attempt *attempt, struct arena *arena)
{
    const struct sender *sender = sender_showing_key(attempt);
    struct slice key = sender && sender->key_header ? attempt_header(attempt, sender->key_header) : SLICE("");
    return key.len || !sender || !sender->key_parameter ? key
                                                        : parameter(attempt, sender->key_parameter, arena);
}

static struct verdict judge_senders(const struct login *login)
{
    struct verdict verdict = judge(login);
    if (!verdict.refusal && !shows_key(login->attempt, verdict.client->policy->sender))
        verdict.refusal = "wrong_sender";
    return verdict;
}

const struct authenticator sender_key_authenticator = {.find = find_senders, .judge = judge_senders};
