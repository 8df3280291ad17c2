#include "lib/config/secrets.h"

#include "lib/config/stand_in.h"

static bool read_secret(const struct option_scope *scope, const char *name, struct buf *out,
                        struct error *err)
{
    if (!slice_starts_with(slice_of(name), SLICE("file:"))) {
        const char *value = getenv(name);
        buf_add_text(out, value);
        return value || option_fail(scope, NULL, err, "the environment variable %s is not set", name);
    }
    SCOPED(buf_release) struct buf file = {0};
    if (!file_read(path_join(scope->arena, scope->folder, name + strlen("file:")), &file, err))
        return option_fail(scope, NULL, err, "%s", err->message);
    struct slice text = buf_slice(&file);
    slice_take(&text, SLICE("\xef\xbb\xbf"));
    buf_add(out, slice_strip_end(text, "\r\n"));
    return true;
}

static const char *key_of(const struct option_scope *scope)
{
    const char *path = scope->path ?: "", *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static bool add_secret(const struct option_scope *scope, struct slice reference, struct buf *out,
                       struct error *err)
{
    const char *name = arena_text(scope->arena, reference);
    size_t before = out->len;
    bool is_set = read_secret(scope, name, out, err);
    if (out->len > before || !stand_in_suits(key_of(scope)))
        return is_set;
    if (is_set) /* a CI service gives the empty string for a secret that a job may not have */
        option_fail(scope, NULL, err, "%s is empty", name);
    buf_add_text(out, stand_in_word(scope->arena, name));
    return stand_in_excuses(err);
}

static bool expand_string(const struct option_scope *scope, json_t *json, struct error *err)
{
    SCOPED(buf_release) struct buf out = {0};
    const char *rest = json_string_value(json);
    for (const char *open; (open = strstr(rest, "${"));) {
        buf_add(&out, (struct slice){rest, (size_t)(open - rest)});
        if (open > rest && open[-1] == '$') {
            buf_add_char(&out, '{');
            rest = open + 2;
            continue;
        }
        const char *close = strchr(open, '}');
        if (!close)
            return option_fail(scope, NULL, err,
                               "\"${\" has no closing \"}\"; write \"$${\" for a literal one");
        if (!add_secret(scope, (struct slice){open + 2, (size_t)(close - open - 2)}, &out, err))
            return false;
        rest = close + 1;
    }
    buf_add_text(&out, rest);
    const char *text = buf_text(&out);
    if (strlen(text) != out.len ||
        json_string_set(json,
                        stand_in_within(text) ? stand_in_shape(scope->arena, key_of(scope), text) : text))
        return option_fail(scope, NULL, err, "the secret is not UTF-8 text");
    return buf_check(&out, err);
}

bool secrets_expand(const struct option_scope *scope, json_t *json, struct error *err)
{
    if (json_is_string(json))
        return expand_string(scope, json, err);
    for (size_t i = 0; i < json_array_size(json); i++)
        if (!secrets_expand(scope, json_array_get(json, i), err))
            return false;
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member) {
        struct option_scope inner = option_scope_enter(scope, key);
        if (!secrets_expand(&inner, member, err))
            return false;
    }
    return true;
}
