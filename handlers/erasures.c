/* /api/_erasures */
#include "handlers/audit.h"
#include "handlers/handlers.h"
#include "lib/erase/erase.h"
#include "lib/record/reader.h"
#include "lib/record/subject.h"

enum { USUAL_PAGE = 50, LARGEST_PAGE = 1000, MAX_DEPTH = 4 };

static bool read_values(const struct node *list, struct arena *arena, struct erasure_order *order,
                        struct error *err)
{
    if (list->type != NODE_ARRAY || list->length > ERASURE_MAX_VALUES)
        return fail(err, ERROR_INVALID, "\"values\" must be a list of at most %d strings or numbers",
                    ERASURE_MAX_VALUES);
    struct slice *values = arena_try(arena, (list->length + 1) * sizeof *values);
    if (!values)
        return reservation_fail(arena->reservation, err);
    order->values = values;
    NODE_EACH_CHILD (item, list) {
        struct subject_room room;
        struct slice spelling = subject_spelling(item, &room);
        if (spelling.ptr == room.text)
            spelling.ptr = arena_text(arena, spelling);
        values[order->value_count++] = spelling;
    }
    return true;
}

/* An empty list is not taken for all tables, since a script may have meant none. */
static bool read_tables(const struct node *list, struct arena *arena, struct strings *out, struct error *err)
{
    bool ok = list->type == NODE_ARRAY && list->length;
    if (ok && !(out->items = arena_try(arena, list->length * sizeof *out->items)))
        return reservation_fail(arena->reservation, err);
    NODE_EACH_CHILD (item, list)
        if ((ok = ok && item->type == NODE_STRING))
            out->items[out->count++] = arena_text(arena, node_text(item));
    return ok || fail(err, ERROR_INVALID, "\"tables\" must be a list of names, or be left out for all");
}

static bool read_switch(const struct node *member, bool *out, struct error *err)
{
    *out |= node_is_true(member);
    return member->type == NODE_BOOLEAN ||
           fail(err, ERROR_INVALID, "\"%.*s\" must be true or false", SLICE_ARG(node_key(member)));
}

static bool read_member(const struct node *member, struct arena *arena, struct erasure_order *order,
                        struct error *err)
{
    struct slice key = node_key(member);
    if (slice_equal(key, SLICE("values")))
        return read_values(member, arena, order, err);
    if (slice_equal(key, SLICE("tables")))
        return read_tables(member, arena, &order->tables, err);
    if (slice_equal(key, SLICE("block")))
        return read_switch(member, &order->blocks, err);
    if (slice_equal(key, SLICE("dry_run")))
        return read_switch(member, &order->only_counts, err);
    return fail(err, ERROR_INVALID, "the body takes only \"values\", \"tables\", \"block\" and \"dry_run\"");
}

/* Read as records are, so that a long number keeps its digits. An erasure cannot be undone, so nothing that
 * is unknown is passed over, and no message repeats what may be a value. */
static bool read_order(struct request *request, struct erasure_order *order, struct error *err)
{
    if (!request_check_query(request, err) ||
        !request_query_bool(request, "dry_run", &order->only_counts, err))
        return false;
    const struct node *body = node_parse(&request->arena, buf_slice(&request->body), MAX_DEPTH, err);
    if (!body && err->kind != ERROR_INVALID)
        return false;
    if (!body || body->type != NODE_OBJECT)
        return fail(err, ERROR_INVALID, "the body must be a JSON object, such as {\"values\": [\"u-17\"]}");
    NODE_EACH_CHILD (member, body)
        if (!read_member(member, &request->arena, order, err))
            return false;
    return true;
}

bool handle_erase(struct request *request, struct error *err)
{
    struct erasure_order order = {.actor = request_actor(request)};
    json_t *status =
        read_order(request, &order, err) ? erasure_submit(request->app->eraser, &order, err) : NULL;
    if (!status)
        return false;
    reply_header(
        request, "Location",
        arena_printf(&request->arena, "/api/_erasures/%s", json_string_value(json_object_get(status, "id"))));
    return reply_json(request, 202, status);
}

bool handle_erasure(struct request *request, struct error *err)
{
    json_t *status = erasure_status(request->app->eraser, request->name, err);
    return status && reply_json(request, 200, status);
}

bool handle_erasures(struct request *request, struct error *err)
{
    int64_t limit = USUAL_PAGE;
    json_t *list = request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err)
                       ? erasure_list(request->app->eraser, limit, err)
                       : NULL;
    return list && reply_json(request, 200, json_pack("{s:o}", "erasures", list));
}
