#include "lib/policy/token_rule.h"

#include <arpa/inet.h>

#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/net/url.h"

struct rule_form {
    struct token_rule rule;
    struct strings algorithms;
    const char *public_key_file, *secret;
};

static const struct option_spec rule_options[] = {
    {OPTION_AS("id", struct rule_form, rule.id, OPTION_STRING),
     .help = "The entry's name in the log and in `key list`. By default `jwt[0]`, `jwt[1]` and so on."},
    {OPTION_AS("issuer", struct rule_form, rule.issuer, OPTION_STRING), .required = true,
     .help = "`iss` must equal it exactly."},
    {OPTION_AS("audience", struct rule_form, rule.audiences, OPTION_STRINGS), .required = true,
     .help = "`aud` must be or hold one of these."},
    {OPTION_AS("subject", struct rule_form, rule.subject, OPTION_STRING),
     .help = "`sub` must equal it, unless it is `*`. An entry needs this or `claims`."},
    {OPTION_AS("claims", struct rule_form, rule.claims, OPTION_OBJECT),
     .help = "Each claim must be or hold the value, or every value of a list."},
    {OPTION(struct rule_form, algorithms, OPTION_STRINGS),
     .help = "The signatures to accept. By default the one that suits the key."},
    {OPTION_AS("jwks_url", struct rule_form, rule.jwks.url, OPTION_STRING),
     .help = "The issuer's key set. HTTPS, except on loopback."},
    {OPTION_AS("jwks_refresh", struct rule_form, rule.jwks.refresh_ms, OPTION_DURATION), .fallback = "5m",
     .min = SECOND_MS, .max = DAY_MS, .help = "How often the key set is fetched again."},
    {OPTION_AS("ca_file", struct rule_form, rule.jwks.ca_file, OPTION_FILE),
     .help = "A private certificate authority for `jwks_url`."},
    {OPTION(struct rule_form, public_key_file, OPTION_PATH), .help = "A PEM public key or certificate."},
    {OPTION(struct rule_form, secret, OPTION_STRING),
     .help = "A shared secret of at least 32 bytes, used as written."},
    {0},
};
DESCRIBE_OPTIONS(rule_options, "policy.jwt.[]");

static bool check_origin(const struct option_scope *scope, struct key_origin *origin, struct error *err)
{
    struct url url;
    bool parsed = url_parse(origin->url, scope->arena, &url);
    const char *address = parsed ? url.host : "";
    const char *host = arena_text(scope->arena, (struct slice){address, strcspn(address, ":")});
    struct in_addr ipv4;
    origin->is_loopback =
        inet_pton(AF_INET, host, &ipv4) == 1
            ? ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
            : strcasecmp(host, "localhost") == 0 || slice_starts_with(slice_of(address), SLICE("[::1]"));
    struct slice text = slice_of(origin->url);
    return (parsed && slice_starts_with(text, SLICE("https://"))) ||
           (origin->is_loopback && slice_starts_with(text, SLICE("http://"))) ||
           option_fail(scope, "jwks_url", err, "must be an https:// URL; http:// is for loopback only");
}

static bool read_key_source(const struct option_scope *scope, struct rule_form *form, struct error *err)
{
    struct token_rule *rule = &form->rule;
    if (!!rule->jwks.url + !!form->public_key_file + !!form->secret != 1)
        return option_fail(scope, NULL, err, "needs exactly one of jwks_url, public_key_file and secret");
    if (rule->jwks.url)
        return check_origin(scope, &rule->jwks, err);
    if (form->secret)
        return signing_key_from_secret(scope->arena, slice_of(form->secret), &rule->key, err) ||
               option_fail(scope, "secret", err, "%s", err->message);
    SCOPED(buf_release) struct buf pem = {0};
    return (file_read(form->public_key_file, &pem, err) &&
            signing_key_from_pem(scope->arena, buf_slice(&pem), &rule->key, err)) ||
           option_fail(scope, "public_key_file", err, "%s", err->message);
}

static bool read_algorithms(const struct option_scope *scope, struct strings names, struct token_rule *rule,
                            struct error *err)
{
    bool is_secret = !rule->jwks.url && rule->key.type == KEY_SECRET;
    bool one_fits = rule->jwks.url;
    for (size_t i = 0; i < names.count; i++) {
        const struct algorithm *algorithm = algorithm_named(names.items[i]);
        if (!algorithm)
            return option_fail(scope, "algorithms", err,
                               "\"%s\" is not HS, RS or PS with 256, 384 or 512, nor ES256, ES384 or EdDSA",
                               names.items[i]);
        if ((algorithm->key_type == KEY_SECRET) != is_secret)
            return option_fail(scope, "algorithms", err, "%s needs a %s", algorithm->name,
                               is_secret ? "public key, not a secret" : "secret, not a public key");
        one_fits |= algorithm->key_type == rule->key.type;
        rule->algorithms |= algorithm_bit(algorithm);
    }
    return (names.count && one_fits) || option_fail(scope, "algorithms", err, "names none that fits the key");
}

/* A claim's wanted values: the members of a list, or the one that stands alone. */
static size_t value_count(const json_t *values)
{
    return json_is_array(values) ? json_array_size(values) : 1;
}

static const json_t *value_at(const json_t *values, size_t index)
{
    return json_is_array(values) ? json_array_get(values, index) : values;
}

static bool check_claims(const struct option_scope *scope, json_t *claims, struct error *err)
{
    const char *name;
    json_t *values;
    json_object_foreach (claims, name, values) {
        bool plain = value_count(values) > 0;
        for (size_t i = 0; i < value_count(values); i++) {
            const json_t *value = value_at(values, i);
            plain &= json_string_length(value) || json_is_integer(value) || json_is_boolean(value);
        }
        if (!plain)
            return option_fail(scope, "claims", err,
                               "%s must be text, a whole number, true, false or a list of these; "
                               "name a nested claim as \"realm_access.roles\"",
                               name);
    }
    return true;
}

bool token_rule_read(const struct option_scope *scope, json_t *entry, const char *id, struct token_rule *rule,
                     struct error *err)
{
    struct rule_form form = {.rule.id = id};
    if (!options_read(scope, entry, rule_options, &form, err) ||
        !check_claims(scope, form.rule.claims, err) || !read_key_source(scope, &form, err))
        return false;
    if (json_object_get(entry, "algorithms") && !read_algorithms(scope, form.algorithms, &form.rule, err))
        return false;
    if (form.rule.audiences.count == 0)
        return option_fail(scope, "audience", err, "must not be empty");
    if (!form.rule.subject && !json_object_size(form.rule.claims))
        return option_fail(scope, NULL, err,
                           "needs a subject or claims to say whose tokens these are; "
                           "\"subject\": \"*\" lets in anyone with a token for that issuer and audience");
    if (slice_equal(slice_of(form.rule.subject), SLICE("*")))
        form.rule.subject = NULL;
    *rule = form.rule;
    document_keep(scope->arena, json_incref(rule->claims));
    return true;
}

static bool has_audience(const struct token_rule *rule, const char *audience)
{
    for (size_t i = 0; audience && i < rule->audiences.count; i++)
        if (strcmp(rule->audiences.items[i], audience) == 0)
            return true;
    return false;
}

bool token_rule_has_audience(const struct token_rule *rule, const json_t *claims)
{
    const json_t *audiences = json_object_get(claims, "aud");
    for (size_t i = 0; i < value_count(audiences); i++)
        if (has_audience(rule, json_string_value(value_at(audiences, i))))
            return true;
    return false;
}

/* The whole name goes first, as Auth0's claims are URLs with dots in them. */
static const json_t *find_claim(const json_t *claims, const char *name)
{
    const json_t *claim = json_object_get(claims, name);
    if (claim)
        return claim;
    for (struct slice rest = slice_of(name), step; slice_split(&rest, '.', &step);)
        claims = json_object_getn(claims, step.ptr, step.len);
    return claims;
}

static bool claim_holds(const char *name, const json_t *claim, const json_t *wanted)
{
    for (size_t i = 0; i < value_count(claim); i++)
        if (json_equal(value_at(claim, i), wanted))
            return true;
    return json_is_string(wanted) && slice_in_words(slice_of(name), "scope scp", slice_equal) &&
           slice_in_words(slice_of(json_string_value(wanted)), json_string_value(claim), slice_equal);
}

bool token_rule_has_claims(const struct token_rule *rule, const json_t *claims)
{
    const char *name;
    json_t *wanted;
    json_object_foreach (rule->claims, name, wanted) {
        const json_t *claim = find_claim(claims, name);
        for (size_t i = 0; i < value_count(wanted); i++)
            if (!claim_holds(name, claim, value_at(wanted, i)))
                return false;
    }
    return true;
}

static bool could_share_signer(const struct token_rule *a, const struct token_rule *b)
{
    if (a->jwks.url || b->jwks.url)
        return (a->jwks.url || a->key.type != KEY_SECRET) && (b->jwks.url || b->key.type != KEY_SECRET);
    return slice_equal(a->key.material, b->key.material);
}

enum overlap token_rules_overlap(const struct token_rule *a, const struct token_rule *b)
{
    static const char single_valued[] = "sub azp appid client_id clientId cid oid tid org_id email";
    if (!could_share_signer(a, b) || (a->algorithms && b->algorithms && !(a->algorithms & b->algorithms)))
        return OVERLAP_NONE;
    enum overlap overlap = OVERLAP_IN_LISTS;
    for (size_t i = 0; i < a->audiences.count; i++)
        if (has_audience(b, a->audiences.items[i]))
            overlap = OVERLAP_FULL;
    const char *name;
    json_t *ours;
    json_object_foreach (a->claims, name, ours) {
        const json_t *theirs = json_object_get(b->claims, name);
        if (!theirs || json_equal(ours, theirs))
            continue;
        if (slice_in_words(slice_of(name), single_valued, slice_equal) && !json_is_array(ours) &&
            !json_is_array(theirs))
            return OVERLAP_NONE;
        overlap = OVERLAP_IN_LISTS;
    }
    return overlap;
}
