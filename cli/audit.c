/* landfall audit */
#include "lib/audit/audit.h"
#include "cli/command.h"
#include "lib/config/document.h"

enum { PAGE = 1000 };

static void print_entries(json_t *entries)
{
    size_t i;
    json_t *entry;
    json_array_foreach (entries, i, entry) {
        const char *via = *document_string(entry, "key") ? "key" : "sudo_user";
        if (*document_string(entry, via))
            json_object_set_new(
                entry, "actor",
                json_sprintf("%s (%s)", document_string(entry, "actor"), document_string(entry, via)));
    }
    print_table(entries, (const char *[]){"time", "actor", "address", "action", "outcome", "object", NULL});
}

static bool list(struct call *call, struct audit *audit, struct error *err)
{
    struct audit_filter filter = {.actor = call_value(call, "actor"),
                                  .action = call_value(call, "action"),
                                  .object = call_value(call, "object")};
    if (!call_time_or_age(call, "since", &filter.since_ms, err) ||
        !call_time_or_age(call, "until", &filter.until_ms, err))
        return false;
    do {
        json_auto_t *page = audit_page(audit, &filter, PAGE, err);
        if (!page)
            return err->kind == ERROR_INVALID && fail(err, ERROR_CONFIG, "--%s", err->message);
        json_t *entries = json_object_get(page, "entries");
        if (call_has(call, "json"))
            for (size_t i = 0; i < json_array_size(entries); i++)
                print_json(json_incref(json_array_get(entries, i)));
        else if (json_array_size(entries))
            print_entries(entries);
        else
            puts("No entries.");
        filter.cursor = arena_text(&call->arena, slice_of(document_string(page, "next")));
    } while (*filter.cursor);
    return true;
}

static bool verify(struct call *call, struct audit *audit, struct error *err)
{
    json_auto_t *verdict = audit_verify(audit, call_value(call, "expect"), err);
    if (!verdict)
        return false;
    const json_t *problems = json_object_get(verdict, "problems"),
                 *copied = json_object_get(verdict, "copied");
    if (call_has(call, "json")) {
        print_json(json_incref(verdict));
    } else if (json_array_size(problems)) {
        for (size_t i = 0; i < json_array_size(problems); i++)
            print_line(stdout, "%s", json_string_value(json_array_get(problems, i)));
    } else {
        printf("The trail is whole: %lld entries, ", json_integer_value(json_object_get(verdict, "entries")));
        if (json_is_integer(copied))
            printf("%lld of them also in the store.\n", json_integer_value(copied));
        else
            puts("with no copy, as no sink keeps files.");
        if (*document_string(verdict, "head"))
            print_line(stdout, "The last one's hash is %s", document_string(verdict, "head"));
    }
    return !json_array_size(problems) || fail(err, ERROR_INVALID, "the audit trail is not whole");
}

static bool recover(struct call *call, struct audit *audit, struct error *err)
{
    struct audit_event event = {actor_of_process(), AUDIT_AUDIT_RECOVER, "audit"};
    int64_t count = 0;
    /* Entered afterwards: until the end of a chain is back, a new entry would take a lost one's number. */
    bool ok = audit_recover(audit, &count, err);
    if (!audit_end(audit, &event, ok, json_pack("{sI}", "entries", (json_int_t)count)))
        return false;
    if (call_has(call, "json"))
        print_json(json_pack("{sI}", "recovered", (json_int_t)count));
    else
        printf("%lld entries were taken back from the store.\n", (long long)count);
    return true;
}

static const struct step {
    const char *word, *flags;
    bool (*run)(struct call *call, struct audit *audit, struct error *err);
} steps[] = {
    {"", "since until actor action object", list},
    {"verify", "expect", verify},
    {"recover", "", recover},
};

static const struct step *find_step(const struct call *call, struct error *err)
{
    const struct step *step = steps;
    while (strcmp(step->word, call->arguments.count ? call->arguments.items[0] : "") != 0)
        if (++step == steps + COUNT_OF(steps))
            return fail_null(err, ERROR_CONFIG, "say `landfall audit`, with `verify`, `recover` or neither");
    for (const struct given_flag *flag = call->flags; flag; flag = flag->next)
        if (!slice_in_words(slice_of(flag->name), step->flags, slice_equal) &&
            !slice_in_words(slice_of(flag->name), "json config", slice_equal))
            return fail_null(err, ERROR_CONFIG, "--%s does not go with `landfall audit%s%s`", flag->name,
                             *step->word ? " " : "", step->word);
    return step;
}

static enum exit_code run(struct call *call)
{
    struct error err;
    const struct step *step = find_step(call, &err);
    SCOPED(gateway_release) struct gateway *gateway = step ? call_gateway(call, &err) : NULL;
    return gateway && step->run(call, gateway->audit, &err) ? EXIT_OK : call_failed(&err);
}

const struct command audit_command = {
    .name = "audit",
    .arguments = "[verify|recover]",
    .max_arguments = 1,
    .summary = "Show who read or changed what.",
    .description =
        "It lists the audit trail, oldest first. `verify` checks the trail against its hashes and its\n"
        "copy in the store, and exits 1 if an entry was edited or removed. `recover` takes back from\n"
        "the copy what the trail has lost.",
    .example = "landfall audit --since 7d --action file.download\nlandfall audit verify",
    .flags =
        (const struct flag[]){
            {"since", "TIME", "Only from this time on, or an age such as 24h."},
            {"until", "TIME", "Only before this time, or older than an age such as 1h."},
            {"actor", "NAME", "Only this client's or user's."},
            {"action", "ACTION", "Only this action, such as key.add, or kind, such as key."},
            {"object", "NAME", "Only those on this table, client or file."},
            {"expect", "HASH", "For verify: the hash that an earlier run ended with."},
            FLAG_JSON,
            {0}},
    .run = run,
};
