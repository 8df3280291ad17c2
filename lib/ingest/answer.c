#include "lib/ingest/answer.h"

#include "lib/config/document.h"

const char *answer_write(const struct ingest_result *result, struct arena *arena)
{
    /* Nearly every answer has no faults, and so needs no JSON library. */
    const char *faults = "{\"detail\":\"\",\"errors\":[]}";
    SCOPED(heap_release) char *text = NULL;
    if (result->rejected || result->violations.count) {
        json_auto_t *document = must_have(
            json_pack("{s:o, s:o}", "detail", document_text(result->rejected ? result->error.message : ""),
                      "errors", violations_to_json(&result->violations)));
        faults = text = must_have(json_dumps(document, JSON_COMPACT));
    }
    const char *blocked = result->blocked ? arena_printf(arena, "\"blocked\":%zu,", result->blocked) : "";
    return arena_printf(arena, "{\"accepted\":%zu,\"rejected\":%zu,%s\"bytes\":%zu,\"buffered\":%s,%s",
                        result->accepted, result->rejected, blocked, result->bytes,
                        result->verdict == INGEST_BUFFERED ? "true" : "false", faults + 1);
}

static bool read_violation(json_t *error, struct violations *list)
{
    json_int_t record, line = 0;
    struct slice pointer;
    const char *keyword, *message;
    if (violations_full(list) ||
        json_unpack(error, "{s:I, s?I, s:s%, s:s, s:s}", "record", &record, "line", &line, "pointer",
                    &pointer.ptr, &pointer.len, "keyword", &keyword, "message", &message) < 0)
        return false;
    list->record = (size_t)record;
    violations_add(list, pointer, keyword, "%s", message);
    list->items[list->count - 1].line = (size_t)line;
    return true;
}

bool answer_read(const char *answer, struct arena *arena, struct ingest_result *out, struct error *err)
{
    /* A pointer is made of a sender's keys, which may hold a NUL. */
    json_t *document = document_keep(arena, json_loads(answer, JSON_ALLOW_NUL, NULL));
    json_t *errors = NULL;
    json_int_t accepted = 0, rejected = 0, bytes = 0;
    int buffered = false;
    const char *detail = "";
    bool ok =
        json_unpack(document, "{s:I, s:I, s:I, s:b, s:s, s:o}", "accepted", &accepted, "rejected", &rejected,
                    "bytes", &bytes, "buffered", &buffered, "detail", &detail, "errors", &errors) == 0;
    struct violations violations = {.arena = arena};
    for (size_t i = 0; ok && i < json_array_size(errors); i++)
        ok = read_violation(json_array_get(errors, i), &violations);
    if (!ok)
        return fail(err, ERROR_UNAVAILABLE, "the answer that is kept for this delivery is damaged");

    enum ingest_verdict whole = buffered ? INGEST_BUFFERED : INGEST_STORED;
    enum ingest_verdict refused = accepted ? INGEST_SPLIT : INGEST_INVALID;
    *out = (struct ingest_result){
        .verdict = rejected ? refused : whole,
        .accepted = (size_t)accepted,
        .rejected = (size_t)rejected,
        .blocked = (size_t)json_integer_value(json_object_get(document, "blocked")),
        .bytes = (size_t)bytes,
        .kept = rejected > 0,
        .violations = violations,
    };
    error_set(&out->error, ERROR_INVALID, "%s", detail);
    return true;
}
