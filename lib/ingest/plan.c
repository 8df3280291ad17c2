#include "lib/ingest/plan.h"

#include "lib/base/encode.h"

static const char *const progress_names[] = {
    [PROGRESS_UNKNOWN] = "unknown",
    [PROGRESS_FAILED] = "failed",
    [PROGRESS_STORED] = "stored",
    [PROGRESS_REFUSED] = "refused",
};

struct destination *plan_destination(struct plan *plan, const char *sink, struct arena *arena)
{
    struct destination **link = &plan->sinks;
    while (*link && strcmp((*link)->sink, sink) != 0)
        link = &(*link)->next;
    if (!*link) {
        *link = arena_alloc(arena, sizeof **link);
        (*link)->sink = sink;
    }
    return *link;
}

/* NULL if there is nothing to say. */
static json_t *write_destination(const struct destination *destination)
{
    if (!destination->sink && !destination->folder && destination->progress == PROGRESS_UNKNOWN)
        return NULL;
    return json_pack("{s:s*, s:s}", "folder", destination->folder, "progress",
                     progress_names[destination->progress]);
}

json_t *plan_write(const struct plan *plan, struct arena *arena)
{
    json_t *sinks = must_have(json_object());
    for (const struct destination *each = plan->sinks; each; each = each->next)
        json_object_set_new(sinks, each->sink, write_destination(each));
    SCOPED(buf_release) struct buf refused = {0};
    base64_encode(&refused, plan->refused);
    must_have(refused.failed ? NULL : &refused);
    return document_keep(
        arena, must_have(json_pack("{s:s*, s:b, s:b, s:s, s:o, s:o*, s:s*, s:o*, s:s*, s:o*}", "answer",
                                   plan->answer, "array_is_record", plan->array_is_record, "by_lines",
                                   plan->by_lines, "refused", buf_text(&refused), "sinks", sinks, "remainder",
                                   write_destination(&plan->remainder), "reject_id",
                                   plan->reject_id.text[0] ? plan->reject_id.text : NULL, "reject",
                                   write_destination(&plan->reject), "records", plan->records, "headers",
                                   document_of_fields(plan->headers))));
}

static bool read_destination(const json_t *document, struct destination *out)
{
    out->folder = json_string_value(json_object_get(document, "folder"));
    for (size_t i = 0; i < COUNT_OF(progress_names); i++) {
        if (strcmp(progress_names[i], document_string(document, "progress")) == 0) {
            out->progress = (enum progress)i;
            return true;
        }
    }
    return !document;
}

bool plan_read(json_t *document, struct arena *arena, struct plan *out, struct error *err)
{
    struct plan plan = {0};
    int array_is_record = false, by_lines = false;
    const char *refused = NULL, *reject_id = NULL, *name;
    json_t *sinks = NULL, *each;
    SCOPED(buf_release) struct buf bits = {0};
    bool ok = json_unpack(document, "{s?s, s:b, s:b, s:s, s:o, s?s}", "answer", &plan.answer,
                          "array_is_record", &array_is_record, "by_lines", &by_lines, "refused", &refused,
                          "sinks", &sinks, "reject_id", &reject_id) == 0 &&
              base64_decode(&bits, slice_of(refused)) && !bits.failed &&
              (!reject_id || uuid_parse(slice_of(reject_id), &plan.reject_id)) &&
              read_destination(json_object_get(document, "remainder"), &plan.remainder) &&
              read_destination(json_object_get(document, "reject"), &plan.reject);
    json_object_foreach (sinks, name, each)
        ok = ok && read_destination(each, plan_destination(&plan, name, arena));
    if (!ok)
        return fail(err, ERROR_UNAVAILABLE, "what is remembered of this delivery's first try is damaged");
    plan.array_is_record = array_is_record;
    plan.by_lines = by_lines;
    plan.records = json_string_value(json_object_get(document, "records"));
    plan.headers = document_fields(json_object_get(document, "headers"), arena);
    plan.refused = (struct slice){arena_text(arena, buf_slice(&bits)), bits.len};
    *out = plan;
    return true;
}
