/* What a broken file's last good version may still allow. The edit that broke it may have been meant to take
 * something away, so a credential, a right or an address lasts only while the text still has it. The text is
 * no longer JSON, so it is read as a row of words. */
#include <ctype.h>

#include "lib/base/encode.h"
#include "lib/base/typo.h"
#include "lib/config/document.h"
#include "lib/config/secrets.h"
#include "lib/policy/policy_private.h"

/* What follows the comment at the start of the text, if there is one. To comment out is to remove. */
static struct slice skip_comment(struct slice text)
{
    const char *closer = slice_starts_with(text, SLICE("/*"))                                          ? "*/"
                         : slice_starts_with(text, SLICE("//")) || slice_starts_with(text, SLICE("#")) ? "\n"
                                                                                                       : NULL;
    if (!closer)
        return text;
    const char *end = memmem(text.ptr, text.len, closer, strlen(closer));
    return slice_after(text, end ? (size_t)(end - text.ptr) + strlen(closer) : text.len);
}

/* In lower case, each between single spaces. Of the punctuation only braces count, as they bound
 * a key or a rule, so that one which has gained a member is no longer found. */
static const char *words_of(struct arena *arena, struct slice text)
{
    char *words = arena_alloc(arena, 3 * text.len + 3), *end = words;
    *end++ = ' ';
    for (bool quoted = false; text.len;) {
        struct slice rest = quoted ? text : skip_comment(text);
        bool is_comment = rest.len < text.len;
        char c = *(is_comment ? " " : text.ptr);
        text = is_comment ? rest : slice_after(text, 1);
        quoted = c != '\n' && quoted != (c == '"');
        if (c == '\0' || c == '\\') /* from UTF-16, or an escape such as \/ */
            continue;
        bool parts = strchr(" \t\r\n,:\"'[]{}", c);
        if (parts && end[-1] != ' ')
            *end++ = ' ';
        if (c == '{' || c == '}')
            end = stpcpy(end, c == '{' ? "{ " : "} ");
        else if (!parts)
            *end++ = (char)tolower((unsigned char)c);
    }
    if (end[-1] != ' ')
        *end = ' ';
    return words;
}

struct remains {
    struct option_scope scope; /* with an arena for scratch */
    const char *words;         /* of the broken file */
};

static bool still_has(const struct remains *remains, const json_t *json)
{
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, json);
    return !text.failed && strstr(remains->words, words_of(remains->scope.arena, buf_slice(&text)));
}

/* A misspelt right is what broke the file, and has not been taken away. */
static unsigned right_meant(struct slice word)
{
    static const char *const rights[] = {"write", "read", "download"};
    for (size_t i = 0; i < COUNT_OF(rights); i++)
        if (typo_of(word, slice_of(rights[i])))
            return grant_named(slice_of(rights[i]));
    return grant_named(word);
}

static unsigned rights_left(const struct remains *remains, const char *table)
{
    const char *name = arena_printf(remains->scope.arena, " %s ", table);
    unsigned rights = 0;
    for (const char *found = remains->words; (found = strstr(found, name)); found++) {
        struct slice rest = slice_of(found + strlen(name)), word;
        while (slice_split(&rest, ' ', &word) && right_meant(word))
            rights |= right_meant(word);
    }
    return rights;
}

/* An entry's key may lie in a file of its own, which is as much a part of the text. */
static json_t *expand_again(const struct option_scope *scope, const json_t *entry)
{
    json_t *copy = document_keep(scope->arena, json_deep_copy(entry));
    struct error ignored;
    return secrets_expand(scope, copy, &ignored) ? copy : NULL;
}

static bool key_remains(const struct remains *remains, const json_t *entry, const struct api_key *key)
{
    SCOPED(buf_release) struct buf hash = {0};
    struct slice digits = slice_of(document_string(expand_again(&remains->scope, entry), "sha256"));
    return still_has(remains, entry) && hex_decode(&hash, slice_trim(digits)) &&
           slice_equal(buf_slice(&hash), digest_slice(&key->hash));
}

static bool rule_remains(const struct remains *remains, const json_t *entry, const struct token_rule *rule)
{
    json_t *expanded = still_has(remains, entry) ? expand_again(&remains->scope, entry) : NULL;
    struct token_rule now;
    struct error ignored;
    return expanded && token_rule_read(&remains->scope, expanded, rule->id, &now, &ignored) &&
           slice_equal(now.key.material, rule->key.material);
}

static bool certificate_remains(const struct remains *remains, const json_t *entry,
                                const struct api_key *certificate)
{
    json_t *expanded = still_has(remains, entry) ? expand_again(&remains->scope, entry) : NULL;
    struct api_key now;
    struct error ignored;
    return expanded && certificate_read(&remains->scope, expanded, certificate->id, &now, &ignored) &&
           digest_equal(&now.hash, &certificate->hash);
}

static bool webhook_remains(const struct remains *remains, const json_t *entry, const struct webhook *webhook)
{
    json_t *expanded = still_has(remains, entry) ? expand_again(&remains->scope, entry) : NULL;
    struct webhook now;
    struct error ignored;
    return expanded && webhook_read(&remains->scope, expanded, webhook->id, &now, &ignored) &&
           slice_equal(now.key, webhook->key);
}

static void keep_credentials(const struct remains *remains, const json_t *written, struct policy *kept)
{
    const struct policy *whole = kept->whole;
    kept->keys = arena_alloc(&kept->arena, whole->key_count * sizeof *kept->keys);
    for (size_t i = 0; i < whole->key_count; i++)
        if (key_remains(remains, json_array_get(json_object_get(written, "keys"), i), &whole->keys[i]))
            kept->keys[kept->key_count++] = whole->keys[i];
    kept->rules = arena_alloc(&kept->arena, whole->rule_count * sizeof *kept->rules);
    for (size_t i = 0; i < whole->rule_count; i++)
        if (rule_remains(remains, json_array_get(json_object_get(written, "jwt"), i), &whole->rules[i]))
            kept->rules[kept->rule_count++] = whole->rules[i];
    kept->certificates = arena_alloc(&kept->arena, whole->certificate_count * sizeof *kept->certificates);
    for (size_t i = 0; i < whole->certificate_count; i++)
        if (certificate_remains(remains, json_array_get(json_object_get(written, "certificates"), i),
                                &whole->certificates[i]))
            kept->certificates[kept->certificate_count++] = whole->certificates[i];
    kept->webhooks = arena_alloc(&kept->arena, whole->webhook_count * sizeof *kept->webhooks);
    for (size_t i = 0; i < whole->webhook_count; i++)
        if (webhook_remains(remains, json_array_get(json_object_get(written, "webhooks"), i),
                            &whole->webhooks[i]))
            kept->webhooks[kept->webhook_count++] = whole->webhooks[i];
}

static void keep_rights(const struct remains *remains, struct policy *kept)
{
    const struct policy *whole = kept->whole;
    kept->admin = whole->admin && strstr(remains->words, " admin true ");
    kept->wildcard_grants = whole->wildcard_grants & rights_left(remains, "*");
    MAP_EACH (entry, &whole->grants) {
        unsigned *bits = arena_alloc(&kept->arena, sizeof *bits);
        *bits = *(const unsigned *)entry->value & rights_left(remains, entry->key.ptr);
        if (*bits)
            map_put(&kept->grants, entry->key, bits);
    }
}

static bool mentions(const struct remains *remains, struct slice name)
{
    for (struct slice rest = slice_of(remains->words), word; slice_split(&rest, ' ', &word);)
        if (slice_equal(word, name) || typo_of(word, name))
            return true;
    return false;
}

static void keep_addresses(const struct remains *remains, const json_t *written, struct policy *kept)
{
    const json_t *list = json_object_get(written, "allow_ips");
    /* A list that is new cannot be read, and so allows nowhere. */
    kept->limits_addresses = kept->whole->limits_addresses || mentions(remains, SLICE("allow_ips"));
    size_t count = json_is_array(list) ? json_array_size(list) : list != NULL;
    struct strings left = {arena_alloc(remains->scope.arena, count * sizeof *left.items), 0};
    for (size_t i = 0; i < count; i++) {
        const json_t *network = json_is_array(list) ? json_array_get(list, i) : list;
        if (still_has(remains, network))
            left.items[left.count++] = json_string_value(network);
    }
    struct option_scope scope = {&kept->arena, kept->path};
    struct error ignored;
    if (left.count == count)
        kept->allow_ips = kept->whole->allow_ips;
    else if (!networks_read(&scope, "allow_ips", left, &kept->allow_ips, &ignored))
        kept->allow_ips = (struct networks){0};
}

static void release_whole(void *whole)
{
    policy_release(&(struct policy *){whole});
}

struct policy *policy_remains(struct policy *last, struct slice text)
{
    struct policy *whole = policy_ref(last->whole ? last->whole : last), *kept = must_alloc(sizeof *kept);
    *kept = (struct policy){
        .name = whole->name,
        .path = whole->path,
        .version = whole->version,
        .whole = whole,
        .sender = whole->sender,
        .created_ms = whole->created_ms,
        .rate = whole->rate,
        .records_per_day = whole->records_per_day,
    };
    arena_defer(&kept->arena, release_whole, whole);
    SCOPED(arena_release) struct arena scratch = {0};
    struct remains remains = {{&scratch, whole->path, path_parent(&scratch, whole->path)},
                              words_of(&scratch, text)};
    json_auto_t *written = json_loads(whole->written, 0, NULL);
    keep_credentials(&remains, written, kept);
    keep_rights(&remains, kept);
    keep_addresses(&remains, written, kept);
    return policy_ref(kept);
}
