#include "lib/record/transform.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"

enum { MIN_KEY_BYTES = 16 };

struct transform_config {
    struct strings drop, hash, keep;
    const char *hash_key, *hash_key_fingerprint, *stamp;
};

static const struct option_spec transform_options[] = {
    {OPTION(struct transform_config, drop, OPTION_STRINGS),
     .help = "JSON Pointers to remove. A step of `*` stands for every item or member."},
    {OPTION(struct transform_config, hash, OPTION_STRINGS),
     .help = "Pointers whose values become their HMAC-SHA256, as 64 hex digits."},
    {OPTION(struct transform_config, keep, OPTION_STRINGS),
     .help = "Pointers to secrets that may land as they are."},
    {OPTION(struct transform_config, hash_key, OPTION_STRING),
     .help = "The secret for `hash`, of at least 16 characters."},
    {OPTION(struct transform_config, hash_key_fingerprint, OPTION_STRING),
     .help = "Confirms a new `hash_key`."},
    {OPTION(struct transform_config, stamp, OPTION_STRING),
     .help = "The name of a top-level field that gets the request's `id`, `client` and `time`."},
    {0},
};
DESCRIBE_OPTIONS(transform_options, "settings.tables.*.transform");
DESCRIBE_OPTIONS(transform_options, "settings.defaults.transform");

static bool add_rule(struct transform *transform, struct transform_rule rule,
                     const struct option_scope *scope, struct error *err)
{
    if (transform->rule_count == TRANSFORM_MAX_RULES)
        return option_fail(scope, NULL, err, "takes at most %d pointers, with those of \"defaults\"",
                           TRANSFORM_MAX_RULES);
    uint64_t bit = UINT64_C(1) << transform->rule_count;
    transform->dropping |= rule.action == TRANSFORM_DROP ? bit : 0;
    transform->hashing |= rule.action == TRANSFORM_HASH ? bit : 0;
    transform->rules[transform->rule_count++] = rule;
    return true;
}

static bool add_rules(struct transform *transform, struct strings pointers, enum transform_action action,
                      const struct option_scope *scope, const char *key, struct error *err)
{
    for (size_t i = 0; i < pointers.count; i++) {
        struct slice pointer = slice_of(pointers.items[i]);
        if (!pointer.len || !pointer_is_valid(pointer) || slice_ends_with(pointer, SLICE("/")))
            return option_fail(scope, key, err,
                               "\"%s\" is not a JSON Pointer to a field, such as /user/email",
                               pointers.items[i]);
        struct transform_rule rule = {action, pointers.items[i], .key = transform->key};
        rule.steps = arena_alloc(scope->arena, pointer.len * sizeof *rule.steps);
        for (struct slice step; pointer_next_step(&pointer, &step);)
            rule.steps[rule.length++] = step;
        if (!add_rule(transform, rule, scope, err))
            return false;
    }
    return true;
}

static bool read_key(struct transform *transform, const struct transform_config *config,
                     const struct option_scope *scope, struct error *err)
{
    if (config->hash_key || (transform->key && config->hash_key_fingerprint)) {
        struct hash_key *key = arena_alloc(scope->arena, sizeof *key);
        key->secret = config->hash_key ? slice_of(config->hash_key) : transform->key->secret;
        memcpy(key->fingerprint, digest_to_hex(hmac_sha256(key->secret, SLICE("landfall hash_key"))).text,
               sizeof key->fingerprint - 1);
        key->confirmed = slice_equal(slice_of(config->hash_key_fingerprint), slice_of(key->fingerprint));
        transform->key = key;
    }
    return !config->hash.count || (transform->key && transform->key->secret.len >= MIN_KEY_BYTES) ||
           option_fail(scope, "hash_key", err, "hashing needs a secret key of at least %d characters",
                       MIN_KEY_BYTES);
}

const struct transform *transform_read(json_t *settings, const struct transform *defaults,
                                       const struct option_scope *scope, struct error *err)
{
    struct transform_config config = {0};
    struct transform *transform = arena_alloc(scope->arena, sizeof *transform);
    transform->key = defaults ? defaults->key : NULL;
    if (!options_read(scope, settings, transform_options, &config, err) ||
        !read_key(transform, &config, scope, err) ||
        !add_rules(transform, config.drop, TRANSFORM_DROP, scope, "drop", err) ||
        !add_rules(transform, config.hash, TRANSFORM_HASH, scope, "hash", err) ||
        !add_rules(transform, config.keep, TRANSFORM_KEEP, scope, "keep", err))
        return NULL;
    if (config.stamp && (!config.stamp[0] || config.stamp[0] == '/')) {
        option_fail(scope, "stamp", err, "must be the name of a top-level field, such as \"_landfall\"");
        return NULL;
    }
    transform->stamp = settings || !defaults ? slice_of(config.stamp) : defaults->stamp;
    for (size_t i = 0; defaults && i < defaults->rule_count; i++) {
        struct transform_rule rule = defaults->rules[i];
        rule.inherited = true;
        if (!add_rule(transform, rule, scope, err))
            return NULL;
    }
    return transform;
}

bool transform_hides_data(const struct transform *transform)
{
    return transform && transform->dropping | transform->hashing;
}

uint64_t transform_rules_over(const struct transform *transform, struct slice pointer)
{
    uint64_t rules = 0;
    for (size_t i = 0; transform && i < transform->rule_count; i++) {
        const struct transform_rule *rule = &transform->rules[i];
        size_t depth = 0;
        for (struct slice rest = pointer, step;
             depth < rule->length && pointer_next_step(&rest, &step) &&
             (slice_equal(rule->steps[depth], step) || slice_equal(rule->steps[depth], SLICE("*")));)
            depth++;
        rules |= (uint64_t)(depth == rule->length) << i;
    }
    return rules;
}

/* The nodes say what each value is, while `at` follows along in the compact text, which has its bytes. */
struct rewrite {
    const struct transform *transform;
    const char *at;
    struct buf *out;
    bool has_landed; /* so it may hold hashes and a true stamp */
};

static const char *skip_string(const char *at)
{
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

static struct slice take_key(struct rewrite *rewrite)
{
    const char *start = rewrite->at;
    rewrite->at = skip_string(start) + 1;
    return (struct slice){start, (size_t)(rewrite->at - start)};
}

static bool is_container(const struct node *node)
{
    return node->type == NODE_OBJECT || node->type == NODE_ARRAY;
}

static struct slice take_value(struct rewrite *rewrite, const struct node *node)
{
    const char *start = rewrite->at, *at = start;
    if (node->type != NODE_STRING && !is_container(node)) {
        at += node->length;
    } else {
        size_t depth = 0;
        do {
            depth += *at == '{' || *at == '[';
            depth -= *at == '}' || *at == ']';
            at = *at == '"' ? skip_string(at) : at + 1;
        } while (depth);
    }
    rewrite->at = at;
    return (struct slice){start, (size_t)(at - start)};
}

/* Of the rules that led to a child's parent: those that end at the child, and those that go on into it. */
struct match {
    uint64_t ending, passing;
};

static struct match match_child(const struct transform *transform, uint64_t rules, size_t depth,
                                const struct node *parent, const struct node *child, int64_t index)
{
    struct match match = {0};
    for (; rules; rules &= rules - 1) {
        const struct transform_rule *rule = &transform->rules[__builtin_ctzll(rules)];
        struct slice step = rule->steps[depth];
        if (slice_equal(step, SLICE("*")) ||
            (parent->type == NODE_ARRAY ? pointer_step_index(step) == index
                                        : pointer_step_is_key(step, node_key(child))))
            *(rule->length == depth + 1 ? &match.ending : &match.passing) |= rules & -rules;
    }
    return match;
}

static void write_hash(struct rewrite *rewrite, const struct node *node, const struct hash_key *key)
{
    struct slice spelled = take_value(rewrite, node);
    struct digest hash = hmac_sha256(key->secret, node->type == NODE_STRING ? node_text(node) : spelled);
    json_quote(rewrite->out, slice_of(digest_to_hex(hash).text));
}

static bool looks_hashed(const struct node *node)
{
    bool is_hex = node->type == NODE_STRING && node->length == 2 * sizeof(struct digest);
    for (size_t i = 0; is_hex && i < node->length; i++)
        is_hex = node->text[i] && strchr("0123456789abcdef", node->text[i]);
    return is_hex;
}

static void write_value(struct rewrite *rewrite, const struct node *node, uint64_t rules, size_t depth);

/* Writes a container but for its closing bracket, and returns how many children it kept. */
static size_t write_children(struct rewrite *rewrite, const struct node *parent, uint64_t rules, size_t depth)
{
    const struct transform *transform = rewrite->transform;
    bool is_object = parent->type == NODE_OBJECT;
    bool is_stamped = is_object && depth == 0 && transform->stamp.len && !rewrite->has_landed;
    size_t kept = 0;
    int64_t index = 0;
    buf_add_char(rewrite->out, *rewrite->at++);
    NODE_EACH_CHILD (child, parent) {
        rewrite->at += index > 0;
        struct slice key = is_object ? take_key(rewrite) : SLICE("");
        struct match match = match_child(transform, rules, depth, parent, child, index++);
        /* A sender's own field of the stamp's name goes, so that no one can forge a stamp. */
        if (match.ending & transform->dropping ||
            (is_stamped && slice_equal(node_key(child), transform->stamp))) {
            take_value(rewrite, child);
            continue;
        }
        if (kept++)
            buf_add_char(rewrite->out, ',');
        buf_add(rewrite->out, key);
        if (match.ending && child->type != NODE_NULL && !(rewrite->has_landed && looks_hashed(child)))
            write_hash(rewrite, child, transform->rules[__builtin_ctzll(match.ending)].key);
        else
            write_value(rewrite, child, match.passing, depth + 1);
    }
    return kept;
}

static void write_value(struct rewrite *rewrite, const struct node *node, uint64_t rules, size_t depth)
{
    if (rules && is_container(node)) {
        write_children(rewrite, node, rules, depth);
        buf_add_char(rewrite->out, *rewrite->at++);
    } else {
        buf_add(rewrite->out, take_value(rewrite, node));
    }
}

void transform_apply(const struct transform *transform, const struct record *record,
                     const struct origin *origin, struct buf *out)
{
    struct rewrite rewrite = {transform, record->compact.ptr, out};
    uint64_t rules = transform->dropping | transform->hashing;
    if (!transform->stamp.len || record->root->type != NODE_OBJECT) {
        write_value(&rewrite, record->root, rules, 0);
        return;
    }
    if (write_children(&rewrite, record->root, rules, 0))
        buf_add_char(out, ',');
    json_quote(out, transform->stamp);
    buf_add_text(out, ":{\"id\":");
    json_quote(out, slice_of(origin->id.text));
    buf_add_text(out, ",\"client\":");
    json_quote(out, slice_of(origin->client));
    buf_add_text(out, ",\"time\":");
    json_quote(out, slice_of(time_format_ms(origin->time_ms).text));
    buf_add_text(out, "}}");
}

void transform_catch_up(const struct transform *transform, const struct record *record, struct buf *out)
{
    struct rewrite rewrite = {transform, record->compact.ptr, out, .has_landed = true};
    write_value(&rewrite, record->root, transform->dropping | transform->hashing, 0);
}
