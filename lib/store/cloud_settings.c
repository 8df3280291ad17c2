#include "lib/store/cloud.h"

const char *cloud_setting(const struct option_scope *scope, const char *value, const char *variable)
{
    struct slice text = slice_trim(slice_of(value));
    if (!text.len && variable)
        text = slice_trim(slice_of(getenv(variable)));
    return text.len ? arena_text(scope->arena, text) : NULL;
}

bool cloud_read_url(const struct option_scope *scope, const char *key, const char *text, struct url *out,
                    struct error *err)
{
    if (!url_parse(text, scope->arena, out))
        return option_fail(scope, key, err, "must be an http or https address");
    if (out->query || out->has_user)
        return option_fail(scope, key, err, "must hold no query, user or password");
    return true;
}

bool cloud_tidy_url(const struct option_scope *scope, const char *key, const char **text, struct error *err)
{
    struct url url;
    if (!*text)
        return true;
    if (!cloud_read_url(scope, key, *text, &url, err))
        return false;
    *text = arena_printf(scope->arena, "%s://%s%s", url.scheme, url.host, url.path);
    return true;
}

bool cloud_read_prefix(const struct option_scope *scope, const char *key, const char *text, const char **out,
                       struct error *err)
{
    struct slice folder = slice_trim(slice_of(text));
    while (slice_starts_with(folder, SLICE("/")))
        folder = slice_after(folder, 1);
    while (slice_ends_with(folder, SLICE("/")))
        folder.len--;
    if (folder.len && !store_key_is_valid(arena_text(scope->arena, folder)))
        return option_fail(scope, key, err,
                           "must be a folder such as \"raw/landfall\", with no empty, "
                           "\".\" or \"..\" part");
    *out = arena_printf(scope->arena, "%.*s%s", SLICE_ARG(folder), folder.len ? "/" : "");
    return true;
}
