/* landfall deliveries */
#include "cli/command.h"
#include "lib/config/document.h"

enum { USUAL_PAGE = 50, LARGEST_PAGE = 100000 };

static const char *const columns[] = {"id", "time", "client", "accepted", "rejected", "state", NULL};

static bool show(const struct call *call, struct receipts *receipts, const struct receipt_filter *filter,
                 struct error *err)
{
    struct uuid id;
    if (!uuid_parse(slice_of(call->arguments.items[1]), &id))
        return fail(err, ERROR_CONFIG, "ID must be the \"id\" of a reply");
    json_auto_t *receipt = receipts_get(receipts, filter, &id, err);
    if (receipt && call_has(call, "json")) {
        print_json(json_incref(receipt));
    } else if (receipt) {
        json_auto_t *rows = json_pack("[O]", receipt);
        print_table(rows, columns);
        if (json_array_size(json_object_get(receipt, "sinks")))
            print_table(json_object_get(receipt, "sinks"),
                        (const char *const[]){"sink", "state", "file", NULL});
    }
    return receipt;
}

static bool list(const struct call *call, struct receipts *receipts, const struct receipt_filter *filter,
                 struct error *err)
{
    int64_t limit = USUAL_PAGE;
    struct uuid cursor;
    const char *given = call_value(call, "cursor");
    if (given && !uuid_parse(slice_of(given), &cursor))
        return fail(err, ERROR_CONFIG, "--cursor must be the \"next\" of an earlier page");
    json_auto_t *page = call_int(call, "limit", 1, LARGEST_PAGE, &limit, err)
                            ? receipts_list(receipts, filter, given ? &cursor : NULL, (size_t)limit, err)
                            : NULL;
    if (!page)
        return false;
    const json_t *rows = json_object_get(page, "deliveries");
    if (call_has(call, "json"))
        print_json(json_incref(page));
    else if (json_array_size(rows))
        print_table(rows, columns);
    else
        print_line(stdout, "No deliveries.");
    if (!call_has(call, "json") && document_string(page, "next")[0])
        print_line(stderr, "There are more: add --cursor %s", document_string(page, "next"));
    if (json_is_false(json_object_get(page, "complete")))
        print_line(stderr, "Some may be missing: a replica is down, or a server lost power in that time.");
    return true;
}

static enum exit_code run_deliveries(struct call *call)
{
    struct error err;
    struct receipt_filter filter = {
        .client = call_value(call, "client"), .until_ms = INT64_MAX, .shows_sinks = true};
    if (!call_time_or_age(call, "since", &filter.since_ms, &err) ||
        !call_time_or_age(call, "until", &filter.until_ms, &err))
        return call_failed(&err);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    const struct table *table = catalog ? call_table(catalog, call->arguments.items[0], &err) : NULL;
    if (!table)
        return call_failed(&err);
    filter.table = table->name;
    return (call->arguments.count > 1 ? show : list)(call, gateway->receipts, &filter, &err)
               ? EXIT_OK
               : call_failed(&err);
}

const struct command deliveries_command = {
    .name = "deliveries",
    .arguments = "TABLE [ID]",
    .min_arguments = 1,
    .max_arguments = 2,
    .summary = "Show what became of a table's requests.",
    .description = "It lists receipts, oldest first. With an ID it shows that one, with each sink and file.",
    .example = "landfall deliveries meal --client acme --since 24h",
    .flags =
        (const struct flag[]){{"client", "NAME", "Only this client's."},
                              {"since", "TIME", "Only from this time on, or an age such as 24h."},
                              {"until", "TIME", "Only before this time, or older than an age such as 1h."},
                              {"limit", "N", "At most this many. Default: 50."},
                              {"cursor", "ID", "Go on after an earlier page."},
                              FLAG_JSON,
                              {0}},
    .run = run_deliveries,
};
