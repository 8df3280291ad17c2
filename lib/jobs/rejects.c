#include "lib/jobs/rejects.h"

#include "lib/base/clock.h"
#include "lib/sink/files.h"

enum { PAGE_OF_WORK = 200 };

bool selection_is_narrowed(const struct selection *selection)
{
    const struct reject_filter *filter = &selection->filter;
    return selection->ids.count || selection->replayed_only || filter->client || filter->since_ms ||
           filter->until_ms;
}

static bool find_one(struct reject_index *index, struct reject_filter filter, struct arena *arena,
                     const struct reject_entry **out, struct error *err)
{
    struct uuid id;
    struct reject_page page = {0};
    if (!uuid_parse(slice_trim(slice_of(filter.id)), &id))
        return fail(err, ERROR_NOT_FOUND, "that is not a reject's id, which is a UUID");
    filter.id = id.text;
    if (!index_select(index, &filter, 1, arena, &page, err))
        return false;
    *out = page.entries;
    return page.count || fail(err, ERROR_NOT_FOUND, "table %s has no reject %s", filter.table, id.text);
}

static bool visit_if_selected(const struct selection *selection, const struct reject_entry *entry,
                              reject_visitor *visit, void *context, struct error *err)
{
    if (selection->cancel && latch_is_set(selection->cancel))
        return fail(err, ERROR_BUSY, "the gateway is stopping");
    return (selection->replayed_only && !entry->replayed) || visit(context, entry, err);
}

/* All are found before any is visited, so that a mistyped id stops the whole before it has begun. */
static bool each_by_id(struct reject_index *index, const struct selection *selection, reject_visitor *visit,
                       void *context, struct error *err)
{
    struct reject_filter filter = selection->filter;
    for (int visiting = 0; visiting <= 1; visiting++) {
        for (size_t i = 0; i < selection->ids.count; i++) {
            SCOPED(arena_release) struct arena arena = {0};
            const struct reject_entry *entry;
            filter.id = selection->ids.items[i];
            if (!find_one(index, filter, &arena, &entry, err) ||
                (visiting && !visit_if_selected(selection, entry, visit, context, err)))
                return false;
        }
    }
    return true;
}

bool rejects_each(struct gateway *gateway, const struct selection *selection, reject_visitor *visit,
                  void *context, struct error *err)
{
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    if (!index || !index_refresh(index, selection->filter.table, err))
        return false;
    if (selection->ids.count)
        return each_by_id(index, selection, visit, context, err);

    struct reject_filter filter = selection->filter;
    filter.oldest_first = true;
    if (!filter.until_ms)
        filter.until_ms =
            clock_now_ms() + 1; /* or a replay would go on to the rejects that it makes itself */
    struct uuid last;
    for (struct reject_page page = {.more = true}; page.more; filter.past_id = last.text) {
        SCOPED(arena_release) struct arena arena = {0};
        if (!index_select(index, &filter, PAGE_OF_WORK, &arena, &page, err))
            return false;
        for (size_t i = 0; i < page.count; i++) {
            last = page.entries[i].id;
            if (!visit_if_selected(selection, &page.entries[i], visit, context, err))
                return false;
        }
    }
    return true;
}

static json_t *describe(const struct reject_entry *entry)
{
    json_t *described = json_copy(entry->reason);
    json_object_del(described, "format");
    json_object_set_new(described, "replayed", json_boolean(entry->replayed));
    return described;
}

json_t *rejects_page(struct gateway *gateway, const struct reject_filter *filter, size_t most,
                     struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    struct reject_page page;
    json_t *causes = index && index_select(index, filter, most, &arena, &page, err)
                         ? index_causes(index, filter, err)
                         : NULL;
    if (!causes)
        return NULL;
    json_t *rejects = json_array();
    for (size_t i = 0; i < page.count; i++)
        json_array_append_new(rejects, describe(&page.entries[i]));
    return json_pack("{s:o, s:o, s:s?}", "rejects", rejects, "causes", causes, "next",
                     page.more ? page.entries[page.count - 1].id.text : NULL);
}

json_t *rejects_show(struct gateway *gateway, const struct reject_filter *filter, size_t most_bytes,
                     struct buf *body, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    const struct reject_entry *entry;
    if (!index || !find_one(index, *filter, &arena, &entry, err))
        return NULL;
    bool is_empty = json_integer_value(json_object_get(entry->reason, "bytes")) == 0;
    const char *key = arena_printf(&arena, "%s" BODY_SUFFIX, entry->stem);
    return is_empty || store_read(gateway->quarantine_sink->store, key, (struct byte_range){0, most_bytes},
                                  body, err)
               ? describe(entry)
               : NULL;
}

struct purge {
    struct gateway *gateway;
    bool dry_run;
    size_t *count;
};

static bool purge_one(void *context, const struct reject_entry *entry, struct error *err)
{
    /* The body goes first and the reason last, so an interrupted purge leaves nothing to replay twice, and
     * the next one finds what is left. */
    static const char *const suffixes[] = {BODY_SUFFIX, CLAIM_SUFFIX, REPLAYED_SUFFIX, REASON_SUFFIX};
    const struct purge *purge = context;
    for (size_t i = 0; i < COUNT_OF(suffixes) && !purge->dry_run; i++) {
        SCOPED(heap_release) char *key = must_printf("%s%s", entry->stem, suffixes[i]);
        if (!store_remove(purge->gateway->quarantine_sink->store, key, err))
            return false;
    }
    if (!purge->dry_run)
        index_note_removed(quarantine_index(purge->gateway->quarantine, err), entry->stem);
    ++*purge->count;
    return true;
}

bool rejects_purge(struct gateway *gateway, const struct selection *selection, bool dry_run, size_t *count,
                   struct error *err)
{
    return rejects_each(gateway, selection, purge_one, &(struct purge){gateway, dry_run, count}, err);
}
