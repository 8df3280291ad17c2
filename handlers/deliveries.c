/* /api/{table}/deliveries */
#include <sys/param.h>

#include "handlers/handlers.h"

enum { LARGEST_PAGE = 1000 };

/* A provider is shown only its own, and not those of an earlier client that had its name. */
static struct receipt_filter filter_for(const struct request *request)
{
    const struct client *client = request->caller.client;
    if (client_is_admin(client))
        return (struct receipt_filter){request->table->name, request_query(request, "client"), 0, INT64_MAX,
                                       true};
    return (struct receipt_filter){request->table->name, client_name(client), client_created_ms(client),
                                   INT64_MAX};
}

bool handle_delivery(struct request *request, struct error *err)
{
    struct receipt_filter filter = filter_for(request);
    struct uuid id;
    if (!uuid_parse(slice_of(request->name), &id))
        return fail(err, ERROR_NOT_FOUND, "there is no such delivery: give the \"id\" of a reply");
    json_t *receipt = receipts_get(request->app->gateway->receipts, &filter, &id, err);
    return receipt && reply_json(request, 200, receipt);
}

bool handle_deliveries(struct request *request, struct error *err)
{
    struct receipt_filter filter = filter_for(request);
    int64_t limit = LARGEST_PAGE, since_ms = 0;
    struct uuid cursor;
    struct slice given = slice_of(request_query(request, "cursor"));
    if (given.len && !uuid_parse(given, &cursor))
        return fail(err, ERROR_INVALID, "cursor must be the \"next\" of an earlier page");
    if (!request_query_time(request, "since", &since_ms, err) ||
        !request_query_time(request, "until", &filter.until_ms, err) ||
        !request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err))
        return false;
    filter.since_ms = MAX(filter.since_ms, since_ms);
    json_t *page = receipts_list(request->app->gateway->receipts, &filter, given.len ? &cursor : NULL,
                                 (size_t)limit, err);
    return page && reply_json(request, 200, page);
}
