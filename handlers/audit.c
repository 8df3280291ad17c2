/* GET /api/_audit */
#include "handlers/audit.h"

#include "handlers/handlers.h"

enum { USUAL_PAGE = 100, LARGEST_PAGE = 1000 };

struct actor request_actor(const struct request *request)
{
    const struct caller *caller = &request->caller;
    if (!caller->client)
        return (struct actor){ACTOR_LINK, .address = caller->address};
    return (struct actor){ACTOR_CLIENT, client_name(caller->client), caller->key_id, caller->address};
}

bool handle_audit(struct request *request, struct error *err)
{
    struct audit_filter filter = {
        .actor = request_query(request, "actor"),
        .action = request_query(request, "action"),
        .object = request_query(request, "object"),
        .cursor = request_query(request, "cursor"),
        .newest_first = true,
    };
    int64_t limit = USUAL_PAGE;
    if (!request_query_time(request, "since", &filter.since_ms, err) ||
        !request_query_time(request, "until", &filter.until_ms, err) ||
        !request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err))
        return false;
    filter.until_ms -= request_query(request, "until") && !filter.until_ms; /* 0 would mean no bound */
    json_t *page = audit_page(request->app->gateway->audit, &filter, (size_t)limit, err);
    return page && reply_json(request, 200, page);
}
