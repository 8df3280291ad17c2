/* POST /api/{table} */
#include "lib/ingest/ingest.h"
#include "handlers/handlers.h"
#include "handlers/problem.h"
#include "lib/config/document.h"
#include "lib/decode/unpack.h"
#include "lib/ingest/batch.h"
#include "lib/ingest/preview.h"
#include "lib/sender/sender.h"

enum { MAX_KEY_BYTES = 255, MAX_HANDSHAKE_BYTES = 16 << 10 };

struct upload {
    struct ingest ingest;
    size_t quota_taken;
    const char *key_header; /* the one that gave the key */
};

static enum admission take_quota(struct ingest *ingest, size_t records, bool may_wait, struct error *err)
{
    struct request *request = ingest->context;
    enum admission admission =
        guard_take_quota(ingest->gateway->guard, &request->caller, records, may_wait, err);
    if (admission == ADMITTED)
        CONTAINER_OF(ingest, struct upload, ingest)->quota_taken += records;
    return admission;
}

static void wake_request(struct ingest *ingest)
{
    request_resume(ingest->context);
}

/* Written by hand, as this is the reply to nearly every request. Its names need no escaping. */
static bool reply_accepted(struct request *request, const struct ingest *ingest, unsigned status)
{
    struct buf *body = &request->reply.body;
    reply_bytes(request, status, "application/json", SLICE("{\"id\":\""));
    buf_add_text(body, ingest->origin.id.text);
    buf_add(body, SLICE("\",\"table\":\""));
    buf_add_text(body, ingest->table->name);
    buf_add(body, SLICE("\",\"accepted\":"));
    buf_add_int(body, (int64_t)ingest->result.accepted);
    if (ingest->result.blocked)
        buf_printf(body, ",\"blocked\":%zu", ingest->result.blocked);
    buf_add(body, SLICE(",\"rejected\":0,\"schema_version\":\""));
    buf_add_text(body, ingest->version->name);
    buf_add_text(body, ingest->dry_run ? "\",\"dry_run\":true}\n" : "\"}\n");
    return true;
}

static json_t *describe_refusal(const struct ingest *ingest)
{
    const struct ingest_result *result = &ingest->result;
    return json_pack("{s:s, s:s, s:I, s:I, s:o*, s:b, s:o*, s:o*}", "table", ingest->table->name,
                     "schema_version", ingest->version->name, "accepted", (json_int_t)result->accepted,
                     "rejected", (json_int_t)result->rejected, "blocked",
                     result->blocked ? json_integer((json_int_t)result->blocked) : NULL, "kept", result->kept,
                     "dry_run", ingest->dry_run ? json_true() : NULL, "errors",
                     result->verdict == INGEST_UNREADABLE ? NULL : violations_to_json(&result->violations));
}

static bool reply_refused(struct request *request, const struct ingest *ingest, enum problem problem)
{
    const struct ingest_result *result = &ingest->result;
    const char *detail = result->error.message;
    if (!result->kept && !ingest->dry_run)
        detail = arena_printf(&request->arena, "%s; the body was not kept, because %s", detail,
                              ingest_is_withheld(result) ? "it names a subject who is blocked"
                              : result->over_cap ? "this client has filled its share of the quarantine"
                                                 : "the quarantine is unavailable");
    return reply_problem(request, problem, detail, describe_refusal(ingest));
}

static void account(struct request *request, const struct upload *upload)
{
    const struct ingest *ingest = &upload->ingest;
    request->id = ingest->origin.id; /* a retry goes by its first try's id */
    request->accepted = ingest->result.accepted;
    request->rejected = ingest->result.rejected;
    size_t used = ingest->result.events ? ingest->result.newly_accepted : ingest->result.accepted;
    if (upload->quota_taken > used)
        guard_return_quota(ingest->gateway->guard, &request->caller, upload->quota_taken - used);
    if (!ingest->result.events && !ingest->result.repeated && !ingest->result.key_reused)
        ingest_report(ingest, VIA_UPLOAD);
}

static void point_to_receipt(struct request *request, const struct ingest *ingest)
{
    char *path =
        arena_alloc(&request->arena, sizeof "/api//deliveries/" + strlen(ingest->table->name) + UUID_LENGTH);
    stpcpy(stpcpy(stpcpy(stpcpy(path, "/api/"), ingest->table->name), "/deliveries/"),
           ingest->origin.id.text);
    reply_header(request, "Location", path);
}

static json_t *list_deliveries(const struct ingest_result *result)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < result->event_count; i++)
        json_array_append_new(ids, json_string(result->events[i].text));
    return ids;
}

/* A sender cannot mend what was refused, so once that is kept there is nothing more for it to do. */
static bool answer_sender(struct request *request, const struct ingest *ingest)
{
    const struct ingest_result *result = &ingest->result;
    bool has_rejects = result->verdict != INGEST_STORED && result->verdict != INGEST_BUFFERED;
    if (has_rejects && !result->kept && !ingest_is_withheld(result) && !ingest->dry_run)
        return reply_refused(request, ingest, PROBLEM_UNAVAILABLE);
    if (result->verdict == INGEST_BUFFERED && !result->events)
        point_to_receipt(request, ingest);
    if (has_rejects)
        request->cause = result->verdict == INGEST_UNREADABLE ? "unreadable-body" : "invalid-records";
    if (ingest->sender->word_reply)
        return reply_json(request, 200, ingest->sender->word_reply(request->headers, NULL));
    if (!has_rejects && !result->events)
        return reply_accepted(request, ingest, 200);
    json_t *body = describe_refusal(ingest);
    json_object_set_new(body, "id", json_string(ingest->origin.id.text));
    if (has_rejects)
        json_object_set_new(body, "detail", document_text(result->error.message));
    if (result->events)
        json_object_set_new(body, "deliveries", list_deliveries(result));
    return reply_json(request, 200, body);
}

static bool word_answer(struct request *request)
{
    const struct upload *upload = request->handler_state;
    const struct ingest *ingest = &upload->ingest;
    account(request, upload);
    if (ingest->result.key_reused)
        return reply_problem(
            request, PROBLEM_KEY_REUSED,
            arena_printf(&request->arena,
                         "this %s was used for a different body; send a new key with new data",
                         upload->key_header),
            json_pack("{s:b}", "kept", false));
    if (ingest->result.repeated)
        reply_header(request, "Idempotent-Replayed", "true");
    if (ingest->sender && ingest->result.verdict != INGEST_FAILED)
        return answer_sender(request, ingest);
    switch (ingest->result.verdict) {
    case INGEST_STORED:
        return reply_accepted(request, ingest, 200);
    case INGEST_BUFFERED:
        point_to_receipt(request, ingest);
        return reply_accepted(request, ingest, 202);
    case INGEST_SPLIT:
        return reply_refused(request, ingest, PROBLEM_PARTLY_REFUSED);
    case INGEST_UNREADABLE:
        return reply_refused(request, ingest, PROBLEM_UNREADABLE);
    case INGEST_INVALID:
        return reply_refused(request, ingest, PROBLEM_INVALID);
    case INGEST_FAILED:
        break;
    }
    bool lost_rejects = ingest->result.violations.count && !ingest->result.kept;
    return reply_error_with(request, &ingest->result.error,
                            lost_rejects ? json_pack("{s:b}", "kept", false) : NULL);
}

static bool answer(struct request *request, struct error *err)
{
    (void)err;
    const struct upload *upload = request->handler_state;
    word_answer(request);
    if (upload->ingest.result.preview && request->reply.status < 300)
        reply_member(request, "preview", upload->ingest.result.preview);
    return true;
}

static bool read_dry_run(const struct request *request, struct ingest *ingest, struct error *err)
{
    int64_t rows = 0, skipped = 0;
    if (!request_query_bool(request, "dry_run", &ingest->dry_run, err) ||
        !request_query_int(request, "preview", 0, PREVIEW_MAX_ROWS, &rows, err) ||
        !request_query_int(request, "skip_errors", 0, INT32_MAX, &skipped, err))
        return false;
    ingest->preview_rows = (size_t)rows;
    ingest->skipped_errors = (size_t)skipped;
    return ingest->dry_run || !(rows || skipped) ||
           fail(err, ERROR_INVALID, "preview and skip_errors need dry_run=true; nothing was done");
}

static bool read_idempotency_key(const struct request *request, struct slice *key, struct error *err)
{
    const char *header = request_header(request, "Idempotency-Key");
    *key = slice_of(header);
    if (key->len >= 2 && key->ptr[0] == '"' && key->ptr[key->len - 1] == '"')
        *key = (struct slice){key->ptr + 1, key->len - 2};
    return !header || (key->len && key->len <= MAX_KEY_BYTES) ||
           fail(err, ERROR_INVALID, "Idempotency-Key must be from 1 to %d characters", MAX_KEY_BYTES);
}

/* A header's value gets a prefix that no Idempotency-Key can have, so the two never meet. */
static struct slice derive_key(struct request *request, const char **header)
{
    const struct dedupe *dedupe = &request->table->dedupe;
    const char *value = dedupe->header ? request_header(request, dedupe->header) : NULL;
    if (!value || !value[0])
        return dedupe->by_body ? KEY_OF_BODY : SLICE("");
    *header = dedupe->header;
    return slice_of(arena_printf(&request->arena, "\n%s", value));
}

static bool answer_handshake(struct request *request, const struct sender *sender)
{
    bool is_small = request->body.len <= MAX_HANDSHAKE_BYTES;
    struct message message = {request->headers,
                              request_header(request, "Content-Type"),
                              {request->body.ptr, is_small ? request->body.len : 0},
                              .arena = &request->arena};
    struct greeting greeting = {0};
    if (!sender->greet || !sender->greet(&message, request->method, &greeting))
        return false;
    for (size_t i = 0; i < COUNT_OF(greeting.headers) && greeting.headers[i].name; i++)
        reply_header(request, greeting.headers[i].name, greeting.headers[i].value);
    return greeting.body ? reply_json(request, 200, greeting.body)
                         : reply_bytes(request, 200, NULL, SLICE(""));
}

bool handle_ingest(struct request *request, struct error *err)
{
    const struct sender *sender = request->caller.sender;
    if (!buf_reserve(&request->body, 0)) /* even an empty body needs its padding */
        return buf_check(&request->body, err);
    if (sender && answer_handshake(request, sender))
        return true;
    if (strcmp(request->method, "OPTIONS") == 0) {
        reply_header(request, "Allow", "POST");
        return reply_problem(request, PROBLEM_WRONG_METHOD, "this client's \"sender\" has no such handshake",
                             NULL);
    }
    struct upload *upload = arena_alloc(&request->arena, sizeof *upload);
    struct ingest *ingest = &upload->ingest;
    struct slice key;
    ingest->version = table_version(request->table, request_query(request, "schema_version"), err);
    if (!ingest->version || !read_dry_run(request, ingest, err) || !read_idempotency_key(request, &key, err))
        return false;
    upload->key_header = "Idempotency-Key";
    if (!key.len)
        key = derive_key(request, &upload->key_header);
    ingest->gateway = request->app->gateway;
    ingest->table = request->table;
    ingest->origin = (struct origin){receipts_id(ingest->gateway->receipts, request->id), request->time_ms,
                                     client_name(request->caller.client)};
    ingest->body = buf_slice(&request->body);
    struct package package = {ingest->body, request_header(request, "Content-Type"),
                              request_header(request, "Content-Encoding")};
    if (strcmp(request->method, "PUT") == 0)
        package_name(&package, request->name, &request->arena);
    ingest->content_type = package.content_type;
    ingest->content_encoding = package.content_encoding;
    ingest->sender = sender;
    ingest->spread = ingest->dry_run ? NULL : batch_start;
    ingest->headers = request->headers;
    ingest->arena = &request->arena;
    ingest->key = ingest->dry_run ? SLICE("") : key;
    ingest->keys = request->app->idempotency;
    ingest->wants_receipt = true;
    ingest->admit = take_quota;
    ingest->done = wake_request;
    ingest->context = request;

    request_defer(request, answer, upload);
    ingest_start(ingest);
    return true;
}
