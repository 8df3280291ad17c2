/* /api/_datasets: the control list of what is published. */
#include "handlers/handlers.h"

#include "handlers/audit.h"
#include "lib/config/document.h"
#include "lib/publish/publish.h"

enum { DEFAULT_ATTEMPTS = 50, MAX_ATTEMPTS = 1000 };

bool handle_datasets(struct request *request, struct error *err)
{
    struct publisher *publisher = request->app->publisher;
    const char *portal = publisher_portal(publisher);
    bool with_choices = true;
    if (!request_query_bool(request, "choices", &with_choices, err))
        return false;
    json_t *datasets = portal ? publisher_datasets(publisher, err) : json_array();
    if (!datasets)
        return false;
    json_t *body = json_pack("{so, so}", "portal", document_text(portal), "datasets", datasets);
    if (with_choices) {
        /* A source that is away must not hide the datasets, whose log says the same. */
        struct error why;
        json_t *choices = json_array();
        if (!publisher_choices(publisher, choices, &why))
            json_object_set_new(body, "source_error", document_text(why.message));
        json_object_set_new(body, "choices", choices);
    }
    return reply_json(request, 200, body);
}

bool handle_dataset_put(struct request *request, struct error *err)
{
    json_t *fields = request_json(request, err);
    json_t *dataset = fields ? publisher_register(request->app->publisher, request_actor(request),
                                                  request->name, fields, err)
                             : NULL;
    return dataset && reply_json(request, 200, dataset);
}

bool handle_dataset_remove(struct request *request, struct error *err)
{
    return publisher_remove(request->app->publisher, request_actor(request), request->name, err) &&
           reply_json(request, 200, json_pack("{so}", "removed", document_text(request->name)));
}

bool handle_dataset_run(struct request *request, struct error *err)
{
    return publisher_request(request->app->publisher, request_actor(request), request->name, err) &&
           reply_json(request, 202, json_pack("{ss}", "status", "pending"));
}

bool handle_dataset_log(struct request *request, struct error *err)
{
    int64_t limit = DEFAULT_ATTEMPTS;
    if (!request_query_int(request, "limit", 1, MAX_ATTEMPTS, &limit, err))
        return false;
    json_t *attempts = publisher_log(request->app->publisher, request->name, limit, err);
    return attempts && reply_json(request, 200, json_pack("{so}", "attempts", attempts));
}
