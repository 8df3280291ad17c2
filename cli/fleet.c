#include "cli/command.h"
#include "lib/config/document.h"
#include "lib/gateway/roster.h"

static void print_replicas(json_t *replicas)
{
    size_t i, k;
    json_t *replica, *job;
    json_array_foreach (replicas, i, replica) {
        SCOPED(buf_release) struct buf jobs = {0};
        json_array_foreach (json_object_get(replica, "jobs"), k, job)
            buf_printf(&jobs, "%s%s", k ? ", " : "", json_string_value(job));
        json_object_set_new(replica, "jobs", json_string(buf_text(&jobs)));
        json_object_update(replica, json_object_get(replica, "digests"));
    }
    if (json_array_size(replicas))
        print_table(replicas, (const char *[]){"name", "state", "version", "last_seen", "backlog_bytes",
                                               "settings", "schemas", "policies", "id", "jobs", NULL});
    else
        print_line(stdout, "No replica has joined the fleet yet.");
}

static bool forget(struct gateway *gateway, const char *replica, bool is_forced, struct error *err)
{
    json_auto_t *before = roster_list(gateway->state, err);
    if (!before || !roster_forget(gateway->state, replica, is_forced, err))
        return false;
    size_t i;
    json_t *each;
    json_array_foreach (json_object_get(before, "replicas"), i, each) {
        const char *id = document_string(each, "id");
        if ((strcmp(id, replica) == 0 || strcmp(document_string(each, "name"), replica) == 0) &&
            !receipts_forget_replica(gateway->receipts, id, err))
            return false;
    }
    return true;
}

static enum exit_code run_fleet(struct call *call)
{
    struct error err;
    struct strings words = call->arguments;
    if (words.count ? words.count != 2 || strcmp(words.items[0], "forget") != 0 : call_has(call, "force")) {
        fail(&err, ERROR_CONFIG, "say `landfall fleet`, or `landfall fleet forget REPLICA [--force]`");
        return call_failed(&err);
    }
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    if (!gateway)
        return call_failed(&err);
    json_auto_t *list = NULL;
    if ((words.count && !forget(gateway, words.items[1], call_has(call, "force"), &err)) ||
        !(list = roster_list(gateway->state, &err))) {
        if (!gateway->state->fleet)
            err.kind = ERROR_CONFIG;
        return call_failed(&err);
    }
    if (call_has(call, "json"))
        print_json(json_incref(list));
    else
        print_replicas(json_object_get(list, "replicas"));
    return EXIT_OK;
}

const struct command fleet_command = {
    .name = "fleet",
    .arguments = "[forget REPLICA]",
    .max_arguments = 2,
    .summary = "List the replicas of a fleet.",
    .description = "Replicas that use the same settings, schemas and policies show the same digests.\n"
                   "`forget` takes a replica that is gone for good off the list, by its name or id.",
    .example = "landfall fleet\nlandfall fleet forget gateway-2",
    .flags = (const struct flag[]){{"force", NULL, "Forget a replica although it last had a backlog."},
                                   FLAG_JSON,
                                   {0}},
    .run = run_fleet,
};
