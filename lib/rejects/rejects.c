#include "lib/rejects/rejects.h"

#include "lib/config/document.h"
#include "lib/sink/files.h"

enum { PAGE_OF_WORK = 200 };

bool selection_is_narrowed(const struct selection *selection)
{
    const struct reject_filter *filter = &selection->filter;
    return selection->ids.count || filter->state == REJECT_REPLAYED || filter->cause || filter->client ||
           filter->since_ms || filter->until_ms;
}

json_t *selection_describe(const struct selection *selection)
{
    const struct reject_filter *filter = &selection->filter;
    json_t *ids = selection->ids.count ? json_array() : NULL;
    struct uuid id;
    for (size_t i = 0; i < selection->ids.count; i++)
        if (uuid_parse(slice_trim(slice_of(selection->ids.items[i])), &id))
            json_array_append_new(ids, json_string(id.text));
    return json_pack("{so* so* so* so* so* so*}", "ids", ids, "client",
                     filter->client ? document_text(filter->client) : NULL, "cause",
                     filter->cause ? document_text(filter->cause) : NULL, "since",
                     filter->since_ms ? document_time(filter->since_ms) : NULL, "until",
                     filter->until_ms ? document_time(filter->until_ms) : NULL, "replayed",
                     filter->state == REJECT_ANY ? NULL : json_boolean(filter->state == REJECT_REPLAYED));
}

static bool find_one(struct reject_index *index, struct reject_filter filter, struct arena *arena,
                     const struct reject_entry **out, struct error *err)
{
    struct uuid id;
    struct reject_page page = {0};
    if (!uuid_parse(slice_trim(slice_of(filter.id)), &id))
        return fail(err, ERROR_NOT_FOUND, "that is not a reject's id, which is a UUID");
    filter.id = id.text;
    filter.state = REJECT_ANY; /* one that is named and in another state is passed over, and not missing */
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
    return selection->filter.state == (entry->replayed ? REJECT_WAITING : REJECT_REPLAYED) ||
           visit(context, entry, err);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct uuid *)a)->text, ((const struct uuid *)b)->text);
}

/* All are found before any is visited, so that a mistyped id stops the whole before it has begun. */
static bool each_by_id(struct reject_index *index, const struct selection *selection,
                       struct reject_filter filter, reject_visitor *visit, void *context, struct error *err)
{
    const struct reject_entry *entry;
    size_t count = selection->ids.count;
    SCOPED(heap_release) struct uuid *ids = must_realloc(NULL, count, sizeof *ids);
    for (size_t i = 0; i < count; i++) {
        SCOPED(arena_release) struct arena arena = {0};
        filter.id = selection->ids.items[i];
        if (!find_one(index, filter, &arena, &entry, err))
            return false;
        ids[i] = entry->id;
    }
    qsort(ids, count, sizeof *ids, compare_ids);
    for (size_t i = 0; i < count; i++) {
        SCOPED(arena_release) struct arena arena = {0};
        filter.id = ids[i].text;
        if (i && compare_ids(&ids[i - 1], &ids[i]) == 0)
            continue;
        if (!find_one(index, filter, &arena, &entry, err) ||
            !visit_if_selected(selection, entry, visit, context, err))
            return false;
    }
    return true;
}

bool rejects_each(struct gateway *gateway, const struct selection *selection, reject_visitor *visit,
                  void *context, struct error *err)
{
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    SCOPED(arena_release) struct arena lasting = {0};
    struct reject_filter filter = selection->filter;
    if (!index || !index_refresh(index, filter.table, err) ||
        !index_find_cause(index, &filter, &lasting, err))
        return false;
    if (filter.cause && !filter.cause_text[0] && !filter.past_id)
        return fail(err, ERROR_NOT_FOUND, "no reject of table %s has that cause", filter.table);
    if (selection->ids.count)
        return each_by_id(index, selection, filter, visit, context, err);

    filter.oldest_first = true;
    /* Or a replay would go on to the rejects that it makes itself. */
    if (!index_last_row(index, &filter.max_row, err))
        return false;
    struct uuid last;
    for (struct reject_page page = {.more = true}; page.more; filter.past_id = last.text) {
        SCOPED(arena_release) struct arena arena = {0};
        if (!index_select(index, &filter, selection->limit ?: PAGE_OF_WORK, &arena, &page, err))
            return false;
        for (size_t i = 0; i < page.count; i++) {
            last = page.entries[i].id;
            if (!visit_if_selected(selection, &page.entries[i], visit, context, err))
                return false;
        }
        if (selection->limit && page.more) {
            *selection->next = last;
            break;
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

json_t *rejects_page(struct gateway *gateway, const struct reject_filter *filter, size_t max,
                     size_t max_causes, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    struct reject_filter found = *filter;
    struct reject_page page;
    struct reject_counts counts;
    if (!index || !index_find_cause(index, &found, &arena, err) ||
        !index_select(index, &found, max, &arena, &page, err) || !index_count(index, &found, &counts, err))
        return NULL;
    json_t *out = index_causes(index, &found, max_causes, err);
    if (!out)
        return NULL;
    json_t *rejects = json_array();
    for (size_t i = 0; i < page.count; i++)
        json_array_append_new(rejects, describe(&page.entries[i]));
    json_object_update_new(out, json_pack("{s:o, s:I, s:I, s:s?}", "rejects", rejects, "count",
                                          (json_int_t)counts.all, "waiting", (json_int_t)counts.waiting,
                                          "next", page.more ? page.entries[page.count - 1].id.text : NULL));
    return out;
}

json_t *rejects_show(struct gateway *gateway, const struct reject_filter *filter, struct actor actor,
                     size_t max_bytes, struct buf *body, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct reject_index *index = quarantine_index(gateway->quarantine, err);
    const struct reject_entry *entry;
    if (!index || !find_one(index, *filter, &arena, &entry, err) || !reject_check_format(entry, err))
        return NULL;
    struct audit_event event = {actor, AUDIT_REJECTS_VIEW,
                                arena_printf(&arena, "%s/%s", filter->table, entry->id.text)};
    if (!audit_enter(gateway->audit, &event, json_pack("{so}", "client", document_text(entry->client)), err))
        return NULL;
    bool is_empty = json_integer_value(json_object_get(entry->reason, "bytes")) == 0;
    const char *key = arena_printf(&arena, "%s" BODY_SUFFIX, entry->stem);
    return is_empty || store_read(gateway->quarantine_sink->store, key, (struct byte_range){0, max_bytes},
                                  body, err)
               ? describe(entry)
               : NULL;
}

struct purge {
    struct gateway *gateway;
    bool dry_run;
    size_t *count;
    bool has_spared;
    struct error why_spared;
    const struct selection *selection;
    struct audit_event event;
    bool has_begun;
};

/* Only when there is something to delete, so that idle passes of retention leave no entries. */
static bool begin_purge(struct purge *purge, struct error *err)
{
    return purge->has_begun = purge->has_begun || audit_begin(purge->gateway->audit, &purge->event,
                                                              selection_describe(purge->selection), err);
}

static bool purge_one(void *context, const struct reject_entry *entry, struct error *err)
{
    /* The body goes first and the reason last, so an interrupted purge leaves nothing to replay twice, and
     * the next one finds what is left. */
    static const char *const suffixes[] = {BODY_SUFFIX, CLAIM_SUFFIX, REPLAYED_SUFFIX, REASON_SUFFIX};
    struct purge *purge = context;
    if (!reject_check_format(entry, &purge->why_spared))
        return purge->has_spared = true;
    if (!purge->dry_run && !begin_purge(purge, err))
        return false;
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
    enum audit_action action =
        selection->actor.type == ACTOR_GATEWAY ? AUDIT_REJECTS_EXPIRE : AUDIT_REJECTS_PURGE;
    struct purge purge = {gateway, dry_run, count, .selection = selection,
                          .event = {selection->actor, action, selection->filter.table}};
    size_t before = *count;
    bool ok = rejects_each(gateway, selection, purge_one, &purge, err);
    if (purge.has_begun)
        audit_end(gateway->audit, &purge.event, ok && !purge.has_spared,
                  json_pack("{sI}", "rejects", (json_int_t)(*count - before)));
    if (!ok)
        return false;
    if (purge.has_spared)
        *err = purge.why_spared;
    return !purge.has_spared;
}
