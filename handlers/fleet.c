#include "handlers/handlers.h"

#include "lib/gateway/roster.h"

bool handle_fleet(struct request *request, struct error *err)
{
    json_t *list = roster_list(request->app->gateway->state, err);
    return list && reply_json(request, 200, list);
}
