#include "handlers/handlers.h"

#include "lib/pull/pull.h"

bool handle_pulls(struct request *request, struct error *err)
{
    json_t *status = pulls_status(request->app->pulls, NULL, err);
    return status && reply_json(request, 200, status);
}
