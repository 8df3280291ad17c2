/* /api/{table}/deliveries and /api/_deliveries */
#include <sys/param.h>

#include "handlers/handlers.h"
#include "lib/config/document.h"

enum { LARGEST_PAGE = 1000 };

/* A provider is shown only its own, and not those of an earlier client that had its name. */
static struct receipt_filter filter_for(const struct request *request)
{
    const struct client *client = request->caller.client;
    const char *table = request->table ? request->table->name : NULL;
    if (client_is_admin(client))
        return (struct receipt_filter){table, request_query(request, "client"), 0, INT64_MAX, true};
    return (struct receipt_filter){table, client_name(client), client_created_ms(client), INT64_MAX};
}

bool handle_delivery(struct request *request, struct error *err)
{
    struct receipt_filter filter = filter_for(request);
    struct uuid id;
    if (!uuid_parse(slice_of(request->name), &id))
        return fail(err, ERROR_NOT_FOUND, "there is no such delivery: give the \"id\" of a reply");
    json_auto_t *receipt = receipts_get(request->app->gateway->receipts, &filter, &id, err);
    if (!receipt)
        return false;
    struct slice table = slice_of(filter.table ?: document_string(receipt, "table"));
    if (!(client_grants(request->caller.client, table) & GRANT_WRITE))
        return fail(err, ERROR_NOT_FOUND, "there is no such delivery in a table that you may write");
    return reply_json(request, 200, json_incref(receipt));
}

bool handle_deliveries(struct request *request, struct error *err)
{
    struct receipt_filter filter = filter_for(request);
    int64_t limit = LARGEST_PAGE, since_ms = 0;
    int state = RECEIPT_AWAITED, order = 0;
    struct uuid cursor;
    struct slice given = slice_of(request_query(request, "cursor"));
    if (given.len && !uuid_parse(given, &cursor))
        return fail(err, ERROR_INVALID, "cursor must be the \"next\" of an earlier page");
    if (!request_query_time(request, "since", &since_ms, err) ||
        !request_query_time(request, "until", &filter.until_ms, err) ||
        !request_query_choice(request, "state", receipt_state_names, &state, err) ||
        !request_query_choice(request, "order", (const char *[]){"oldest", "newest", NULL}, &order, err) ||
        !request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err))
        return false;
    filter.state = state;
    filter.newest_first = order;
    filter.since_ms = MAX(filter.since_ms, since_ms);
    json_t *page = receipts_list(request->app->gateway->receipts, &filter, given.len ? &cursor : NULL,
                                 (size_t)limit, err);
    return page && reply_json(request, 200, page);
}
