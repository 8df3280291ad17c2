#include "lib/record/transform.h"

#include <ctype.h>
#include <limits.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"

enum { MIN_KEY_BYTES = 16 };

struct transform_config {
    struct strings drop, hash, keep;
    const char *hash_key, *hash_key_fingerprint, *stamp;
    json_t *add;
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
    {OPTION(struct transform_config, add, OPTION_OBJECT),
     .help = "From the name of a top-level field to [where its value comes from](envelopes.md#context)."},
    {0},
};
DESCRIBE_OPTIONS(transform_options, "settings.tables.*.transform");
DESCRIBE_OPTIONS(transform_options, "settings.defaults.transform");

static const struct option_spec addition_options[] = {
    {OPTION(struct addition, header, OPTION_STRING),
     .help = "A header of the request. One that carries a credential cannot be named."},
    {OPTION(struct addition, envelope, OPTION_STRING),
     .help = "A JSON Pointer into the envelope, or into a sender's wrapping."},
    {0},
};
DESCRIBE_OPTIONS(addition_options, "settings.tables.*.transform.add.*");
DESCRIBE_OPTIONS(addition_options, "settings.defaults.transform.add.*");

/* By the words of its name, since every proxy and sender has headers of its own. A signature lets a request
 * be sent again, a URL or a path may hold a key, and X-SDC-APPLICATION-ID is one. */
static bool carries_credential(const char *header)
{
    static const char secret_words[] =
        "authorization authentication auth cookie token secret password passwd "
        "credential credentials signature hmac jwt assertion apikey "
        "accesstoken authtoken oidc bearer sas sig sdc referer url uri path query";
    static const char harmless_keys[] = "idempotency partition partitionkey ordering routing message shard";
    struct slice rest = slice_of(header), before = SLICE("");
    while (rest.len) {
        struct slice word = slice_take_while(&rest, isalnum);
        if (slice_in_words(word, secret_words, slice_equal_nocase) ||
            (slice_equal_nocase(word, SLICE("key")) &&
             !slice_in_words(before, harmless_keys, slice_equal_nocase)))
            return true;
        before = word;
        rest = slice_after(rest, rest.len > 0);
    }
    return false;
}

const struct addition *transform_addition(const struct transform *transform, struct slice name)
{
    for (size_t i = 0; transform && i < transform->addition_count; i++)
        if (slice_equal(transform->additions[i].name, name))
            return &transform->additions[i];
    return NULL;
}

static bool add_addition(struct transform *transform, struct addition addition,
                         const struct option_scope *scope, struct error *err)
{
    if (transform->addition_count == TRANSFORM_MAX_ADDITIONS)
        return option_fail(scope, "add", err, "takes at most %d fields, with those of \"defaults\"",
                           TRANSFORM_MAX_ADDITIONS);
    if (slice_equal(addition.name, transform->stamp))
        return option_fail(scope, "add", err, "\"%.*s\" is the name of the stamp", SLICE_ARG(addition.name));
    transform->additions[transform->addition_count++] = addition;
    if (addition.envelope)
        transform->context.items[transform->context.count++] = addition.envelope;
    return true;
}

static bool read_addition(const char *name, json_t *source, const struct option_scope *add,
                          struct addition *addition, struct error *err)
{
    struct option_scope scope = option_scope_enter(add, name);
    addition->name = slice_of(arena_text(scope.arena, slice_of(name)));
    if (!name[0] || name[0] == '/')
        return option_fail(&scope, NULL, err, "must be the name of a top-level field, such as \"event\"");
    if (json_is_object(source) && !options_read(&scope, source, addition_options, addition, err))
        return false;
    if (!addition->header == !addition->envelope)
        return option_fail(&scope, NULL, err,
                           "must be {\"header\": \"X-Event\"} or {\"envelope\": \"/meta/batch\"}");
    if (addition->envelope)
        return (addition->envelope[0] && pointer_is_valid(slice_of(addition->envelope))) ||
               option_fail(&scope, "envelope", err, "must be a JSON Pointer, such as \"/meta/batch\"");
    if (!addition->header[0] || strpbrk(addition->header, ": \t\r\n"))
        return option_fail(&scope, "header", err, "must be a header's name, with no colon or space");
    return !carries_credential(addition->header) ||
           option_fail(&scope, "header", err, "%s may carry a credential, which must not land",
                       addition->header);
}

/* A table's own field stands in for one of "defaults" with the same name. */
static bool read_additions(struct transform *transform, json_t *settings, const struct transform *defaults,
                           const struct option_scope *scope, struct error *err)
{
    struct option_scope add = option_scope_enter(scope, "add");
    transform->context.items = arena_alloc(scope->arena, TRANSFORM_MAX_ADDITIONS * sizeof(const char *));
    const char *name;
    json_t *source;
    json_object_foreach (settings, name, source) {
        struct addition addition = {0};
        if (!read_addition(name, source, &add, &addition, err) ||
            !add_addition(transform, addition, scope, err))
            return false;
    }
    for (size_t i = 0; defaults && i < defaults->addition_count; i++)
        if (!transform_addition(transform, defaults->additions[i].name) &&
            !add_addition(transform, defaults->additions[i], scope, err))
            return false;
    return true;
}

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
    return read_additions(transform, config.add, defaults, scope, err) ? transform : NULL;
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
    bool is_stamped;
    const struct node *added; /* the object whose members take the place of those at the top; may be NULL */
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
    bool is_top = is_object && depth == 0;
    size_t kept = 0;
    int64_t index = 0;
    buf_add_char(rewrite->out, *rewrite->at++);
    NODE_EACH_CHILD (child, parent) {
        rewrite->at += index > 0;
        struct slice key = is_object ? take_key(rewrite) : SLICE("");
        struct match match = match_child(transform, rules, depth, parent, child, index++);
        /* A sender's own field of the stamp's name goes, so that no one can forge a stamp. */
        if (match.ending & transform->dropping ||
            (is_top && rewrite->is_stamped && slice_equal(node_key(child), transform->stamp)) ||
            (is_top && node_member(rewrite->added, node_key(child)))) {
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

bool transform_gather(const struct transform *transform, const struct origin *origin,
                      const struct slice *values, struct added *added, struct error *err)
{
    struct buf *text = &added->text;
    reader_release(&added->reader);
    text->reservation = added->landing.reservation = added->reservation;
    text->len = added->landing.len = 0;
    buf_add_char(text, '{');
    for (size_t i = 0; i < transform->addition_count; i++) {
        const struct addition *addition = &transform->additions[i];
        const char *header =
            addition->header ? fields_find(origin->headers, addition->header, strcasecmp) : NULL;
        struct slice value = addition->envelope ? *values++ : SLICE("");
        if (header || value.len)
            json_add_key(text, addition->name);
        if (header)
            json_quote(text, slice_of(header));
        buf_add(text, value);
    }
    buf_add_char(text, '}');
    if (!buf_check(text, err))
        return false;
    /* The values have been held to a depth already. */
    struct reader_options options = {.max_depth = UINT_MAX, .reservation = added->reservation};
    added->reader = reader_open(buf_slice(text), &options);
    struct record fields;
    if (reader_next(added->reader, &fields, err) != READ_RECORD)
        return false;
    added->fields = fields.root;
    write_value(&(struct rewrite){transform, fields.compact.ptr, &added->landing}, fields.root,
                transform->dropping | transform->hashing, 0);
    return buf_check(&added->landing, err);
}

void added_release(struct added *added)
{
    reader_release(&added->reader);
    buf_release(&added->text);
    buf_release(&added->landing);
}

static bool has_any_of(const struct node *object, const struct node *fields)
{
    NODE_EACH_CHILD (field, fields)
        if (node_member(object, node_key(field)))
            return true;
    return false;
}

static void add_stamp(struct slice name, const struct origin *origin, struct buf *out)
{
    json_add_key(out, name);
    buf_add_text(out, "{\"id\":");
    json_quote(out, slice_of(origin->id.text));
    buf_add_text(out, ",\"client\":");
    json_quote(out, slice_of(origin->client));
    buf_add_text(out, ",\"time\":");
    json_quote(out, slice_of(time_format_ms(origin->time_ms).text));
    buf_add_char(out, '}');
}

void transform_apply(const struct transform *transform, const struct record *record,
                     const struct origin *origin, const struct added *added, struct buf *out)
{
    const struct node *root = record->root, *fields = added->fields;
    struct rewrite rewrite = {transform, record->compact.ptr, out, .is_stamped = transform->stamp.len > 0,
                              .added = fields};
    uint64_t rules = transform->dropping | transform->hashing;
    if (root->type != NODE_OBJECT) {
        write_value(&rewrite, root, rules, 0);
        return;
    }
    size_t kept = root->length;
    if (rules || rewrite.is_stamped || (fields && has_any_of(root, fields)))
        kept = write_children(&rewrite, root, rules, 0);
    else
        buf_add(out, (struct slice){record->compact.ptr, record->compact.len - strlen("}")});
    if (added->landing.len > strlen("{}")) {
        buf_add_text(out, kept ? "," : "");
        buf_add(out, (struct slice){added->landing.ptr + 1, added->landing.len - strlen("{}")});
    }
    if (rewrite.is_stamped)
        add_stamp(transform->stamp, origin, out);
    buf_add_char(out, '}');
}

void transform_catch_up(const struct transform *transform, const struct record *record, struct buf *out)
{
    struct rewrite rewrite = {transform, record->compact.ptr, out, .has_landed = true};
    write_value(&rewrite, record->root, transform->dropping | transform->hashing, 0);
}
