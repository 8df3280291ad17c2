/* /api/{table}/rejects */
#include <sys/param.h>

#include "handlers/audit.h"
#include "handlers/handlers.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/rejects/replay.h"

enum { USUAL_PAGE = 50, LARGEST_PAGE = 1000, SHOWN_BODY_BYTES = 64 << 10 };

/* Whatever a provider asks for, it is shown only its own, and not those of an earlier client that had its
 * name. */
static bool read_filter(const struct request *request, struct reject_filter *filter, struct error *err)
{
    const struct client *client = request->caller.client;
    filter->table = request->table->name;
    filter->cause = request_query(request, "cause");
    filter->client = client_is_admin(client) ? request_query(request, "client") : client_name(client);
    if (!request_query_time(request, "since", &filter->since_ms, err) ||
        !request_query_time(request, "until", &filter->until_ms, err))
        return false;
    filter->until_ms -= request_query(request, "until") && !filter->until_ms; /* 0 would mean no bound */
    if (!client_is_admin(client))
        filter->since_ms = MAX(filter->since_ms, client_created_ms(client));
    return true;
}

static bool catch_up(const struct request *request, bool *complete, struct error *err)
{
    struct reject_index *index = quarantine_index(request->app->gateway->quarantine, err);
    return index && index_refresh_briefly(index, request->table->name, complete, err);
}

/* Leaves *out alone if nothing is given. */
static bool read_id(struct request *request, const char *given, const char *complaint, const char **out,
                    struct error *err)
{
    struct slice text = slice_trim(slice_of(given));
    struct uuid *id = arena_alloc(&request->arena, sizeof *id);
    if (text.len)
        *out = id->text;
    return !text.len || uuid_parse(text, id) || fail(err, ERROR_INVALID, "%s", complaint);
}

#define BAD_CURSOR "cursor must be the \"next\" of an earlier page"

static const char *const state_names[] = {
    [REJECT_ANY] = "any", [REJECT_WAITING] = "waiting", [REJECT_REPLAYED] = "replayed", NULL};

bool handle_rejects(struct request *request, struct error *err)
{
    struct reject_filter filter = {0};
    int64_t limit = USUAL_PAGE, max_causes = USUAL_CAUSES;
    int state = REJECT_ANY;
    bool complete;
    if (!read_id(request, request_query(request, "cursor"), BAD_CURSOR, &filter.past_id, err) ||
        !read_id(request, request_query(request, "id"), "id must be the \"id\" of a reply", &filter.id,
                 err) ||
        !read_filter(request, &filter, err) ||
        !request_query_choice(request, "state", state_names, &state, err) ||
        !request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err) ||
        !request_query_int(request, "max_causes", 1, LARGEST_PAGE, &max_causes, err) ||
        !catch_up(request, &complete, err))
        return false;
    filter.state = state;
    json_t *page = rejects_page(request->app->gateway, &filter, (size_t)limit, (size_t)max_causes, err);
    json_object_set_new(page, "complete", json_boolean(complete));
    return page && reply_json(request, 200, page);
}

static json_t *show(struct request *request, size_t max_bytes, struct buf *body, struct error *err)
{
    struct reject_filter filter = {.id = request->name};
    bool complete;
    return read_filter(request, &filter, err) && catch_up(request, &complete, err)
               ? rejects_show(request->app->gateway, &filter, request_actor(request), max_bytes, body, err)
               : NULL;
}

bool handle_reject(struct request *request, struct error *err)
{
    SCOPED(buf_release) struct buf body = {0};
    SCOPED(buf_release) struct buf quoted = {0};
    json_t *reject = show(request, SHOWN_BODY_BYTES, &body, err);
    if (!reject)
        return false;
    json_quote(&quoted, buf_slice(&body));
    json_object_set_new(reject, "body",
                        json_loads(buf_text(&quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    json_object_set_new(
        reject, "truncated",
        json_boolean(json_integer_value(json_object_get(reject, "bytes")) > (json_int_t)body.len));
    return reply_json(request, 200, reject);
}

bool handle_reject_body(struct request *request, struct error *err)
{
    reply_bytes(request, 200, "application/octet-stream", SLICE(""));
    json_auto_t *reject = show(request, 0, &request->reply.body, err);
    if (!reject || !buf_check(&request->reply.body, err))
        return false;
    reply_header(request, "Content-Disposition", "attachment");
    return true;
}

/* A reason holds only the first errors, so the others come from judging the body again. */
bool handle_reject_errors(struct request *request, struct error *err)
{
    struct replay replay = {request->app->gateway, request->table,
                            .selection = {.ids = {&request->name, 1}, .cancel = &request->app->stopping},
                            .dry_run = true};
    int64_t skip = 0;
    if (!read_filter(request, &replay.selection.filter, err) ||
        !request_query_int(request, "skip", 0, INT32_MAX, &skip, err))
        return false;
    replay.skipped_errors = (size_t)skip;
    json_auto_t *summary = replay_run(&replay, err);
    if (!summary)
        return false;
    const json_t *result = json_array_get(json_object_get(summary, "results"), 0);
    if (json_integer_value(json_object_get(summary, "failed")))
        return fail(err, ERROR_UNAVAILABLE, "%s", document_string(result, "detail"));
    if (json_integer_value(json_object_get(summary, "already_replayed")))
        return fail(err, ERROR_INVALID, "it has been replayed, and is not judged again");
    return reply_json(
        request, 200,
        json_pack("{so}", "errors", json_incref(json_object_get(result, "errors")) ?: json_array()));
}

static bool check_selection(const struct selection *selection, bool all, struct error *err)
{
    return all || selection_is_narrowed(selection) ||
           fail(err, ERROR_INVALID, "select rejects by id, cause, client, since or until, or ask for all");
}

bool handle_purge(struct request *request, struct error *err)
{
    const char *id = request_query(request, "id");
    struct selection selection = {
        .ids = {&id, id != NULL}, .cancel = &request->app->stopping, .actor = request_actor(request)};
    bool all = false, replayed = false, dry_run = false;
    size_t purged = 0;
    if (!request_query_bool(request, "replayed", &replayed, err))
        return false;
    selection.filter.state = replayed ? REJECT_REPLAYED : REJECT_ANY;
    return request_check_query(request, err) && read_filter(request, &selection.filter, err) &&
           request_query_bool(request, "all", &all, err) &&
           request_query_bool(request, "dry_run", &dry_run, err) && check_selection(&selection, all, err) &&
           rejects_purge(request->app->gateway, &selection, dry_run, &purged, err) &&
           reply_json(request, 200,
                      json_pack("{s:I, s:b}", "purged", (json_int_t)purged, "dry_run", dry_run));
}

struct replay_order {
    struct replay replay;
    bool all;
    int64_t limit;
    const char *cursor;
};

static const struct option_spec replay_options[] = {
    {OPTION_AS("ids", struct replay_order, replay.selection.ids, OPTION_STRINGS)},
    {OPTION_AS("client", struct replay_order, replay.selection.filter.client, OPTION_STRING)},
    {OPTION_AS("cause", struct replay_order, replay.selection.filter.cause, OPTION_STRING)},
    {OPTION_AS("state", struct replay_order, replay.selection.filter.state, OPTION_CHOICE),
     .choices = state_names},
    {OPTION_AS("since", struct replay_order, replay.selection.filter.since_ms, OPTION_TIME)},
    {OPTION_AS("until", struct replay_order, replay.selection.filter.until_ms, OPTION_TIME), .min = 1},
    {OPTION_AS("schema_version", struct replay_order, replay.version, OPTION_STRING)},
    {OPTION_AS("dry_run", struct replay_order, replay.dry_run, OPTION_BOOL)},
    {OPTION(struct replay_order, all, OPTION_BOOL)},
    {OPTION(struct replay_order, limit, OPTION_COUNT), .min = 1, .max = LARGEST_PAGE},
    {OPTION(struct replay_order, cursor, OPTION_STRING)},
    {0},
};

bool handle_replay(struct request *request, struct error *err)
{
    struct replay_order order = {{request->app->gateway, request->table,
                                  .selection = {.filter.table = request->table->name,
                                                .cancel = &request->app->stopping,
                                                .actor = request_actor(request)}}};
    json_t *body = request_json(request, err);
    if (!body ||
        !options_read(&(struct option_scope){&request->arena, "body"}, body, replay_options, &order, err)) {
        err->kind = ERROR_INVALID;
        return false;
    }
    /* As on the ingest route; ignoring it here would land what the caller only meant to try. */
    bool dry_by_query = false;
    if (!request_check_query(request, err) || !request_query_bool(request, "dry_run", &dry_by_query, err) ||
        !check_selection(&order.replay.selection, order.all, err))
        return false;
    struct selection *selection = &order.replay.selection;
    if (selection->ids.count && (order.limit || order.cursor))
        return fail(err, ERROR_INVALID, "ids are replayed in one go, with no limit or cursor");
    if (!read_id(request, order.cursor, BAD_CURSOR, &selection->filter.past_id, err))
        return false;
    struct uuid next = {0};
    selection->limit = (size_t)order.limit;
    selection->next = &next;
    order.replay.dry_run |= dry_by_query;
    json_t *summary = replay_run(&order.replay, err);
    json_object_set_new(summary, "next", document_text(next.text[0] ? next.text : NULL));
    return summary && reply_json(request, 200, summary);
}
