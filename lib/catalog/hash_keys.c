#include "lib/catalog/hash_keys.h"

#include <ctype.h>

#include "lib/config/document.h"
#include "lib/config/stand_in.h"
#include "lib/record/transform.h"

enum { FORMAT = 1 };

static bool hashes(const struct table *table)
{
    return table->transform && table->transform->hashing;
}

static const char *path_of(const struct table *table, const char *state, struct arena *arena)
{
    char *name = arena_text(arena, slice_of(table->name));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return arena_printf(arena, "%s/hash-keys/%s.json", state, name);
}

/* Fingerprints by pointer. A file that is not there has none. The arena owns the result. */
static json_t *read_known(const char *path, struct arena *arena, struct error *err)
{
    json_t *file = document_keep(arena, document_load(path, err));
    if (!file)
        return err->kind == ERROR_NOT_FOUND ? document_keep(arena, json_object()) : NULL;
    json_t *known = json_object_get(file, "fingerprints");
    json_int_t format = json_integer_value(json_object_get(file, "format"));
    if (format == FORMAT && json_is_object(known))
        return known;
    return fail_null(err, ERROR_CONFIG, "%s has format version %lld, and this release reads %d", path, format,
                     FORMAT);
}

/* Or NULL. Where a table and the defaults name one field, the table's rule is the one that is applied. */
static const struct hash_key *key_over(const struct transform *transform, const char *pointer)
{
    uint64_t rules = transform_rules_over(transform, slice_of(pointer)) & transform->hashing;
    return rules ? transform->rules[__builtin_ctzll(rules)].key : NULL;
}

bool hash_keys_check(const struct table *table, const char *state, struct error *err)
{
    if (!hashes(table))
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    json_t *known = read_known(path_of(table, state, &arena), &arena, err);
    if (!known)
        return fail_within(err, "cannot tell whether hash_key has changed (if it has not, delete this file)");
    const char *pointer;
    json_t *before;
    json_object_foreach (known, pointer, before) {
        const struct hash_key *key = key_over(table->transform, pointer);
        if (key && !key->confirmed && !stand_in_within(key->secret.ptr) &&
            strcmp(document_string(known, pointer), key->fingerprint) != 0)
            return fail(
                err, ERROR_CONFIG,
                "transform: %s was hashed with another hash_key, so new hashes would match no landed "
                "one; put the old key back, or confirm this one with \"hash_key_fingerprint\": \"%s\"",
                pointer, key->fingerprint);
    }
    return true;
}

static bool remember(const struct table *table, const char *state, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *path = path_of(table, state, &arena);
    json_t *known = read_known(path, &arena, err);
    json_auto_t *now = json_copy(known);
    for (size_t i = 0; known && i < table->transform->rule_count; i++) {
        const struct transform_rule *rule = &table->transform->rules[i];
        if (rule->action == TRANSFORM_HASH)
            json_object_set_new(now, rule->pointer, json_null());
    }
    const char *pointer;
    json_t *before;
    json_object_foreach (now, pointer, before) {
        const struct hash_key *key = key_over(table->transform, pointer);
        if (key)
            json_object_set_new(now, pointer, json_string(key->fingerprint));
    }
    if (!known || json_equal(known, now))
        return known;
    json_auto_t *file = json_pack("{s:i, s:O}", "format", FORMAT, "fingerprints", now);
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, file);
    return buf_check(&text, err) && folder_make(path_parent(&arena, path), err) &&
           file_replace(path, buf_slice(&text), 0666, err);
}

bool hash_keys_remember(const struct catalog *catalog, const char *state, struct error *err)
{
    for (size_t i = 0; i < catalog->table_count; i++)
        if (hashes(&catalog->tables[i]) && !catalog->tables[i].stopped &&
            !remember(&catalog->tables[i], state, err))
            return false;
    return true;
}
