#include "handlers/problem.h"

#include "lib/config/document.h"
#include "lib/sender/sender.h"

#define AS_PROBLEM_INFO(id, status, name, title) [PROBLEM_##id] = {status, PROBLEM_TYPE_PREFIX name, title},

static const struct {
    unsigned status;
    const char *type, *title;
} problems[] = {PROBLEMS(AS_PROBLEM_INFO)};

static const enum problem problem_of_kind[] = {
    [ERROR_INVALID] = PROBLEM_BAD_REQUEST,     [ERROR_UNAUTHENTICATED] = PROBLEM_UNAUTHENTICATED,
    [ERROR_DENIED] = PROBLEM_FORBIDDEN,        [ERROR_NOT_FOUND] = PROBLEM_NOT_FOUND,
    [ERROR_CONFLICT] = PROBLEM_CONFLICT,       [ERROR_TOO_LARGE] = PROBLEM_TOO_LARGE,
    [ERROR_UNSUPPORTED] = PROBLEM_UNSUPPORTED, [ERROR_THROTTLED] = PROBLEM_THROTTLED,
    [ERROR_BUSY] = PROBLEM_UNAVAILABLE,        [ERROR_UNAVAILABLE] = PROBLEM_UNAVAILABLE,
    [ERROR_CONFIG] = PROBLEM_UNAVAILABLE,
};

bool reply_problem(struct request *request, enum problem problem, const char *detail, json_t *extra)
{
    const struct sender *sender = request->caller.sender;
    unsigned status = sender ? sender_status(sender, problems[problem].status) : problems[problem].status;
    json_t *body = json_pack("{s:s, s:s, s:i, s:o, s:s}", "type", problems[problem].type, "title",
                             problems[problem].title, "status", (int)status, "detail", document_text(detail),
                             "id", request->id.text);
    if (extra)
        json_object_update_new(body, extra);
    reply_json(request, status, body);
    request->reply.content_type = "application/problem+json";
    if (sender && sender->word_reply)
        reply_json(request, status, sender->word_reply(request->headers, detail));
    request->reply.stream = NULL;
    if (!request->cause)
        request->cause = problems[problem].type + strlen(PROBLEM_TYPE_PREFIX);
    return true;
}

bool reply_error_with(struct request *request, const struct error *err, json_t *extra)
{
    /* A message about the input may name its fields, which the log must not. */
    if (err->kind != ERROR_INVALID && err->kind != ERROR_UNSUPPORTED)
        request->cause = arena_text(&request->arena, slice_of(err->message));
    bool is_private = err->kind == ERROR_UNAVAILABLE || err->kind == ERROR_CONFIG;
    bool to_admin =
        request->caller.client && !request->caller.refusal && client_is_admin(request->caller.client);
    const char *detail =
        is_private && !to_admin
            ? "a disk or service behind the gateway failed; its operator can find the cause by this id"
            : err->message;
    return reply_problem(request, problem_of_kind[err->kind], detail, extra);
}

bool reply_error(struct request *request, const struct error *err)
{
    return reply_error_with(request, err, NULL);
}
