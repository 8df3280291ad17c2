#include "lib/quarantine/claim.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/quarantine/index.h"

enum { CLAIM_FORMAT = 2, MARK_FORMAT = 1 };

bool claim_read(struct store *store, const char *stem, struct arena *arena, struct claim *out,
                struct error *err)
{
    const char *key = arena_printf(arena, "%s" CLAIM_SUFFIX, stem), *id;
    SCOPED(buf_release) struct buf text = {0};
    if (!store_read(store, key, (struct byte_range){0}, &text, err))
        return false;
    json_t *document = document_keep(arena, document_parse(buf_slice(&text), key, err));
    json_int_t format = json_integer_value(json_object_get(document, "format")), claimed_ms;
    if (format > CLAIM_FORMAT)
        return fail(err, ERROR_UNAVAILABLE, "%s has format %lld, from a later release", key, format);
    *out = (struct claim){0};
    if (json_unpack(document, "{s:s, s:I, s:s, s:s, s?o}", "id", &id, "claimed_ms", &claimed_ms, "sha256",
                    &out->sha256, "owner", &out->owner, "plan", &out->plan) != 0 ||
        !uuid_parse(slice_of(id), &out->id))
        return fail(err, ERROR_UNAVAILABLE, "%s is damaged", key);
    out->claimed_ms = claimed_ms;

    struct store_entry mark;
    out->is_finished = store_stat(store, arena_printf(arena, "%s" REPLAYED_SUFFIX, stem), &mark, err);
    return out->is_finished || err->kind == ERROR_NOT_FOUND;
}

static enum put_result put_beside(struct store *store, const char *stem, const char *suffix,
                                  const json_t *document, bool replace, struct error *err)
{
    SCOPED(heap_release) char *key = must_printf("%s%s", stem, suffix);
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, document);
    if (!buf_check(&text, err))
        return PUT_FAILED;
    struct put put = {.key = key, .content.bytes = buf_slice(&text), .replace = replace};
    if (!store_put(store, &put))
        error_set(err, ERROR_UNAVAILABLE, "%s", put.error.message);
    return put.result;
}

enum put_result claim_write(struct store *store, const char *stem, const struct claim *claim, bool replace,
                            struct error *err)
{
    json_auto_t *document = must_have(json_pack(
        "{s:i, s:s, s:I, s:s, s:s, s:O}", "format", CLAIM_FORMAT, "id", claim->id.text, "claimed_ms",
        (json_int_t)claim->claimed_ms, "sha256", claim->sha256, "owner", claim->owner, "plan", claim->plan));
    return put_beside(store, stem, CLAIM_SUFFIX, document, replace, err);
}

enum put_result claim_finish(struct store *store, const char *stem, const struct uuid *id, struct error *err)
{
    json_auto_t *mark = must_have(json_pack("{s:i, s:s, s:s}", "format", MARK_FORMAT, "id", id->text, "time",
                                            time_format_ms(clock_now_ms()).text));
    return put_beside(store, stem, REPLAYED_SUFFIX, mark, false, err);
}

bool claim_withdraw(struct store *store, const char *stem, struct error *err)
{
    SCOPED(heap_release) char *key = must_printf("%s" CLAIM_SUFFIX, stem);
    return store_remove(store, key, err);
}
