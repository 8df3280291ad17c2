#include "lib/policy/policy_file.h"

#include <math.h>

#include "lib/base/encode.h"
#include "lib/base/name.h"
#include "lib/config/document.h"
#include "lib/policy/policy.h"
#include "lib/policy/subject.h"

static const char *const grant_names[] = {"write", "read", "download"}; /* in the order of their bits */

struct key_form {
    const char *id, *sha256;
    int64_t not_before, expires;
};

static const struct option_spec key_options[] = {
    {OPTION(struct key_form, id, OPTION_STRING), .required = true,
     .help = "The key's name in the log and in commands."},
    {OPTION(struct key_form, sha256, OPTION_STRING), .required = true,
     .help = "The key's SHA-256, as 64 hex digits."},
    {OPTION(struct key_form, not_before, OPTION_TIME), .help = "When it starts to work."},
    {OPTION(struct key_form, expires, OPTION_TIME), .help = "When it stops working."},
    {0},
};
DESCRIBE_OPTIONS(key_options, "policy.keys.[]");

struct certificate_form {
    const char *id, *subject, *sha256;
};

static const struct option_spec certificate_options[] = {
    {OPTION(struct certificate_form, subject, OPTION_STRING),
     .help =
         "The whole subject, such as `CN=acme,O=Acme`. It goes on working when the certificate is renewed."},
    {OPTION(struct certificate_form, sha256, OPTION_STRING),
     .help = "In place of that, one certificate's fingerprint."},
    {OPTION(struct certificate_form, id, OPTION_STRING),
     .help = "The entry's name in the log and in `key list`."},
    {0},
};
DESCRIBE_OPTIONS(certificate_options, "policy.certificates.[]");

struct rate_form {
    json_t *per_second; /* may be a fraction */
    int64_t burst;
};

static const struct option_spec rate_options[] = {
    {OPTION(struct rate_form, per_second, OPTION_JSON), .required = true,
     .help = "Requests a second. It may be a fraction."},
    {OPTION(struct rate_form, burst, OPTION_COUNT), .min = 1, .max = 1000000000,
     .help = "Requests in a row. By default one second's worth."},
    {0},
};
DESCRIBE_OPTIONS(rate_options, "policy.rate");

static const struct option_spec quota_options[] = {
    {OPTION(struct policy, records_per_day, OPTION_COUNT), .required = true, .min = 1,
     .max = INT64_C(999999999999999),
     .help = "Accepted records in each UTC day."}, /* the largest number that a RateLimit header holds */
    {0},
};
DESCRIBE_OPTIONS(quota_options, "policy.quota");

struct policy_form {
    json_t *keys, *jwt, *certificates, *webhooks, *grants, *rate, *quota, *expect_every;
    const char *sender;
    int64_t created;
    bool admin;
    struct strings allow_ips;
};

static const struct option_spec policy_options[] = {
    {OPTION(struct policy_form, keys, OPTION_JSON),
     .help = "The client's API keys, which `landfall key` writes."},
    {OPTION(struct policy_form, jwt, OPTION_JSON), .help = "Rules that say which tokens are this client's."},
    {OPTION(struct policy_form, certificates, OPTION_JSON),
     .help = "Which of the certificates that `tls.client_ca` has issued are this client's."},
    {OPTION(struct policy_form, webhooks, OPTION_JSON),
     .help = "The secrets with which it may sign what it posts to `/hooks/{client}/{table}`."},
    {OPTION(struct policy_form, sender, OPTION_STRING),
     .help = "The [kind of sender](senders.md) whose protocol `POST /api/{table}` speaks for this client."},
    {OPTION(struct policy_form, grants, OPTION_OBJECT),
     .help = "For each table, or `*`, a list of `write`, `read` and `download`."},
    {OPTION(struct policy_form, created, OPTION_TIME),
     .help = "The client sees no reject from before this time."},
    {OPTION(struct policy_form, admin, OPTION_BOOL), .help = "Allows everything."},
    {OPTION(struct policy_form, allow_ips, OPTION_STRINGS),
     .help = "The addresses and ranges that it may call from. An empty list allows nowhere."},
    {OPTION(struct policy_form, rate, OPTION_OBJECT), .help = "Limits its requests."},
    {OPTION(struct policy_form, quota, OPTION_OBJECT), .help = "Limits its records."},
    {OPTION(struct policy_form, expect_every, OPTION_JSON),
     .help = "How long it may go without a delivery before it [counts as "
             "late](monitoring.md#missing-deliveries): "
             "a duration, or one for each table."},
    {OPTION_EDITOR_SCHEMA},
    {0},
};
DESCRIBE_OPTIONS(policy_options, "policy");

static bool read_keys(const struct option_scope *scope, json_t *list, struct policy *policy,
                      struct error *err)
{
    if (list && !json_is_array(list))
        return option_fail(scope, "keys", err, "must be a list");
    policy->key_count = json_array_size(list);
    policy->keys = arena_alloc(scope->arena, policy->key_count * sizeof *policy->keys);
    for (size_t i = 0; i < policy->key_count; i++) {
        struct option_scope inner = option_scope_enter(scope, arena_printf(scope->arena, "keys[%zu]", i));
        struct api_key *key = &policy->keys[i];
        struct key_form form = {.expires = NEVER};
        if (!options_read(&inner, json_array_get(list, i), key_options, &form, err))
            return false;
        SCOPED(buf_release) struct buf hash = {0};
        if (!hex_decode(&hash, slice_trim(slice_of(form.sha256))) || hash.len != sizeof key->hash.bytes)
            return option_fail(&inner, "sha256", err, "must be the key's SHA-256, as 64 hexadecimal digits");
        *key = (struct api_key){.id = form.id, .not_before_ms = form.not_before, .expires_ms = form.expires};
        memcpy(key->hash.bytes, hash.ptr, hash.len);
        for (const struct api_key *earlier = policy->keys; earlier < key; earlier++) {
            if (strcmp(earlier->id, key->id) == 0)
                return option_fail(&inner, "id", err, "another key is also called %s", key->id);
            if (digest_equal(&earlier->hash, &key->hash))
                return option_fail(&inner, "sha256", err, "is the same key as %s", earlier->id);
        }
    }
    return true;
}

static bool read_rules(const struct option_scope *scope, json_t *list, struct policy *policy,
                       struct error *err)
{
    if (list && !json_is_array(list))
        return option_fail(scope, "jwt", err, "must be a list");
    policy->rule_count = json_array_size(list);
    policy->rules = arena_alloc(scope->arena, policy->rule_count * sizeof *policy->rules);
    for (size_t i = 0; i < policy->rule_count; i++) {
        const char *place = arena_printf(scope->arena, "jwt[%zu]", i);
        struct option_scope inner = option_scope_enter(scope, place);
        if (!token_rule_read(&inner, json_array_get(list, i), place, &policy->rules[i], err))
            return false;
    }
    return true;
}

/* As `openssl x509 -fingerprint -sha256` prints it, or only the digits. */
static bool read_fingerprint(const char *text, struct digest *out)
{
    SCOPED(buf_release) struct buf hash = {0};
    const char *label_end = strchr(text, '=');
    for (struct slice rest = slice_trim(slice_of(label_end ? label_end + 1 : text)), digits;
         slice_split(&rest, ':', &digits);)
        if (!hex_decode(&hash, digits))
            return false;
    return hash.len == sizeof out->bytes && memcpy(out->bytes, hash.ptr, hash.len);
}

bool certificate_read(const struct option_scope *scope, json_t *entry, const char *place, struct api_key *out,
                      struct error *err)
{
    struct certificate_form form = {place};
    if (!options_read(scope, entry, certificate_options, &form, err))
        return false;
    *out = (struct api_key){form.id, .expires_ms = NEVER};
    if (!form.subject == !form.sha256)
        return option_fail(scope, NULL, err, "needs exactly one of \"subject\" and \"sha256\"");
    if (form.subject)
        return subject_digest(slice_trim(slice_of(form.subject)), &out->hash) ||
               option_fail(scope, "subject", err,
                           "must be a whole subject, such as \"CN=acme\" or \"CN=acme,O=Acme\\\\, Inc.\"");
    return read_fingerprint(form.sha256, &out->hash) ||
           option_fail(scope, "sha256", err, "must be the certificate's SHA-256, as 64 hexadecimal digits");
}

static bool read_certificates(const struct option_scope *scope, json_t *list, struct policy *policy,
                              struct error *err)
{
    if (list && !json_is_array(list))
        return option_fail(scope, "certificates", err, "must be a list");
    policy->certificate_count = json_array_size(list);
    policy->certificates =
        arena_alloc(scope->arena, policy->certificate_count * sizeof *policy->certificates);
    for (size_t i = 0; i < policy->certificate_count; i++) {
        const char *place = arena_printf(scope->arena, "certificates[%zu]", i);
        struct option_scope inner = option_scope_enter(scope, place);
        if (!certificate_read(&inner, json_array_get(list, i), place, &policy->certificates[i], err))
            return false;
    }
    return true;
}

static bool read_webhooks(const struct option_scope *scope, json_t *list, struct policy *policy,
                          struct error *err)
{
    if (list && !json_is_array(list))
        return option_fail(scope, "webhooks", err, "must be a list");
    policy->webhook_count = json_array_size(list);
    policy->webhooks = arena_alloc(scope->arena, policy->webhook_count * sizeof *policy->webhooks);
    for (size_t i = 0; i < policy->webhook_count; i++) {
        const char *place = arena_printf(scope->arena, "webhooks[%zu]", i);
        struct option_scope inner = option_scope_enter(scope, place);
        if (!webhook_read(&inner, json_array_get(list, i), place, &policy->webhooks[i], err))
            return false;
    }
    return true;
}

unsigned grant_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(grant_names); i++)
        if (slice_equal(name, slice_of(grant_names[i])))
            return 1U << i;
    return 0;
}

static struct slice lower_case(struct slice name, char room[static NAME_MAX_LENGTH])
{
    for (size_t i = 0; i < name.len; i++)
        room[i] = (char)tolower((unsigned char)name.ptr[i]);
    return (struct slice){room, name.len};
}

static unsigned *grants_slot(struct policy *policy, struct slice table)
{
    if (slice_equal(table, SLICE("*")))
        return &policy->wildcard_grants;
    char room[NAME_MAX_LENGTH];
    table = lower_case(table, room);
    unsigned *bits = map_get(&policy->grants, table);
    if (!bits) {
        bits = arena_alloc(&policy->arena, sizeof *bits);
        map_put(&policy->grants, slice_of(arena_text(&policy->arena, table)), bits);
    }
    return bits;
}

static bool read_grants(const struct option_scope *scope, json_t *grants, struct policy *policy,
                        struct error *err)
{
    struct option_scope inner = option_scope_enter(scope, "grants");
    const char *table;
    json_t *rights;
    json_object_foreach (grants, table, rights) {
        if (strcmp(table, "*") != 0 && !name_is_valid(slice_of(table)))
            return option_fail(&inner, table, err, "must be \"*\" or a table's name: " NAME_RULE);
        unsigned *bits = grants_slot(policy, slice_of(table));
        for (size_t i = 0; i < (json_is_array(rights) ? json_array_size(rights) : 1); i++) {
            json_t *right = json_is_array(rights) ? json_array_get(rights, i) : rights;
            unsigned bit = grant_named(slice_of(json_string_value(right)));
            if (!bit)
                return option_fail(&inner, table, err,
                                   "must be a list of \"write\", \"read\" or \"download\"");
            *bits |= bit;
        }
    }
    return true;
}

static bool read_rate(const struct option_scope *scope, json_t *object, struct rate *rate, struct error *err)
{
    struct option_scope inner = option_scope_enter(scope, "rate");
    struct rate_form form = {0};
    if (!options_read(&inner, object, rate_options, &form, err))
        return false;
    const char *text = json_string_value(form.per_second);
    json_auto_t *number = text ? json_loads(text, JSON_DECODE_ANY, NULL) : json_incref(form.per_second);
    double per_second = json_number_value(number);
    if (per_second < 1e-5 || per_second > 1e9)
        return option_fail(&inner, "per_second", err, "must be a number from 0.00001 to 1000000000");
    rate->interval_ns = (int64_t)((double)SECOND_NS / per_second);
    rate->burst = form.burst ? form.burst : (int64_t)ceil(per_second);
    return rate->burst <= INT64_MAX / 4 / rate->interval_ns ||
           option_fail(&inner, "burst", err, "is too large for this rate");
}

static bool read_sender(const struct option_scope *scope, const char *name, struct policy *policy,
                        struct error *err)
{
    const char *names = NULL;
    for (const struct sender *const *sender = senders; *sender; sender++) {
        if (strcmp((*sender)->name, name) == 0)
            policy->sender = *sender;
        names = arena_printf(scope->arena, "%s%s\"%s\"", names ?: "", names ? ", " : "", (*sender)->name);
    }
    return policy->sender || option_fail(scope, "sender", err,
                                         "must be one of %s; a signed webhook goes in \"webhooks\"", names);
}

static bool read_expectation(const struct option_scope *scope, const char *key, json_t *duration,
                             const char *table, struct policy *policy, struct error *err)
{
    const struct option_spec options[] = {
        {OPTION_AS(key, struct expectation, every_ms, OPTION_DURATION), .required = true, .min = 1}, {0}};
    struct expectation *expectation = &policy->expectations[policy->expectation_count++];
    expectation->table = arena_text(scope->arena, slice_of(table));
    json_auto_t *alone = json_pack("{sO}", key, duration);
    return options_read(scope, alone, options, expectation, err);
}

static bool read_expectations(const struct option_scope *scope, json_t *given, struct policy *policy,
                              struct error *err)
{
    policy->expectations =
        arena_alloc(scope->arena, (json_object_size(given) + 1) * sizeof *policy->expectations);
    if (!json_is_object(given))
        return read_expectation(scope, "expect_every", given, ANY_TABLE, policy, err);
    struct option_scope inner = option_scope_enter(scope, "expect_every");
    const char *table;
    json_t *duration;
    json_object_foreach (given, table, duration) {
        if (strcmp(table, ANY_TABLE) != 0 && !name_is_valid(slice_of(table)))
            return option_fail(&inner, table, err, "must be \"*\" or a table's name: " NAME_RULE);
        if (!read_expectation(&inner, table, duration, table, policy, err))
            return false;
    }
    return true;
}

static bool read_sections(const struct option_scope *scope, json_t *document, struct policy *policy,
                          struct error *err)
{
    struct policy_form form = {0};
    if (!options_read(scope, document, policy_options, &form, err))
        return false;
    policy->created_ms = form.created;
    policy->admin = form.admin;
    policy->limits_addresses = json_object_get(document, "allow_ips");
    struct option_scope quota = option_scope_enter(scope, "quota");
    return read_keys(scope, form.keys, policy, err) && read_rules(scope, form.jwt, policy, err) &&
           read_certificates(scope, form.certificates, policy, err) &&
           read_webhooks(scope, form.webhooks, policy, err) && read_grants(scope, form.grants, policy, err) &&
           (!form.sender || read_sender(scope, form.sender, policy, err)) &&
           networks_read(scope, "allow_ips", form.allow_ips, &policy->allow_ips, err) &&
           (!form.expect_every || read_expectations(scope, form.expect_every, policy, err)) &&
           (!form.rate || read_rate(scope, form.rate, &policy->rate, err)) &&
           (!form.quota || options_read(&quota, form.quota, quota_options, policy, err));
}

struct policy *policy_read(const char *name, const char *path, json_t *document, struct error *err)
{
    SCOPED(policy_release) struct policy *policy = policy_ref(must_alloc(sizeof *policy));
    policy->name = arena_text(&policy->arena, slice_of(name));
    policy->path = arena_text(&policy->arena, slice_of(path));
    struct option_scope scope = {&policy->arena, path, path_parent(&policy->arena, path)};
    if (!read_sections(&scope, document, policy, err))
        return NULL;
    SCOPED(buf_release) struct buf content = {0};
    document_write(&content, document);
    for (size_t i = 0; i < policy->rule_count; i++)
        buf_add(&content, policy->rules[i].key.material);
    policy->version = sha256(buf_slice(&content));
    return policy_ref(policy);
}

struct policy *policy_ref(struct policy *policy)
{
    policy->references++;
    return policy;
}

void policy_release(struct policy **policy)
{
    if (!*policy || --(*policy)->references)
        return;
    map_release(&(*policy)->grants);
    arena_release(&(*policy)->arena);
    free(*policy);
}

unsigned policy_grants(const struct policy *policy, struct slice table)
{
    if (policy->admin)
        return GRANT_WRITE | GRANT_READ | GRANT_DOWNLOAD;
    char room[NAME_MAX_LENGTH];
    const unsigned *bits =
        table.len <= sizeof room ? map_get(&policy->grants, lower_case(table, room)) : NULL;
    return policy->wildcard_grants | (bits ? *bits : 0);
}

json_t *grants_describe(unsigned bits)
{
    json_t *names = json_array();
    for (size_t i = 0; i < COUNT_OF(grant_names); i++)
        if (bits & 1U << i)
            json_array_append_new(names, json_string(grant_names[i]));
    return names;
}

json_t *policy_describe_grants(const struct policy *policy)
{
    json_t *grants = json_object();
    MAP_EACH (entry, &policy->grants)
        json_object_set_new(grants, entry->key.ptr, grants_describe(*(const unsigned *)entry->value));
    if (policy->wildcard_grants)
        json_object_set_new(grants, "*", grants_describe(policy->wildcard_grants));
    return grants;
}
