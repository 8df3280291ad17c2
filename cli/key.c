/* landfall key add, rotate, revoke and list. */
#include <sys/stat.h>

#include "cli/command.h"
#include "lib/audit/audit.h"
#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/config/stand_in.h"
#include "lib/policy/edit.h"

enum { KEY_MAX_BYTES = 1024, KEY_SAFE_BYTES = 20 };

#define YEAR_3000_MS INT64_C(32503680000000)

static void ignore_finding(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter, (void)is_error, (void)message;
}

/* Keys are managed where the folder is kept, which is seldom where its secrets are. */
static void do_without_secrets(void)
{
    static struct reporter quiet = {ignore_finding};
    stand_ins_allow(&quiet);
}

/* A key may be made before its table, or while the gateway is broken, so only a near miss is refused. */
static bool check_granted_tables(const struct call *call, struct strings grants, struct error *err)
{
    struct reporter quiet = {ignore_finding};
    SCOPED(gateway_release)
    struct gateway *gateway = grants.count ? gateway_open(call->config, &quiet, err) : NULL;
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    for (size_t i = 0; catalog && i < grants.count; i++) {
        struct slice tables = {grants.items[i], strcspn(grants.items[i], ":")}, table;
        while (slice_split(&tables, ',', &table)) {
            struct hint hint = catalog_hint(catalog, slice_trim(table));
            if (*hint.text)
                return fail(err, ERROR_CONFIG,
                            "there is no table \"%.*s\"%s If it is a new one, add its schema first",
                            SLICE_ARG(hint.typed), hint.text);
        }
    }
    return true;
}

static bool grant_all(struct policy_edit *edit, struct strings grants, bool admin, struct error *err)
{
    for (size_t i = 0; i < grants.count; i++)
        if (!policy_edit_grant(edit, grants.items[i], err))
            return false;
    if (admin)
        policy_edit_make_admin(edit);
    return true;
}

static bool reaches_state(const struct settings *settings)
{
    const json_t *fleet = json_object_get(settings->document, "fleet");
    const char *password_file = settings->fleet.password_file;
    return !stand_in_within(settings->state) && !stand_in_within(settings->fleet.postgres) &&
           !stand_in_within(settings->fleet.schema) &&
           !stand_in_within(document_string(fleet, "password_file")) &&
           (!password_file || access(password_file, R_OK) == 0);
}

/* A change to one client's keys, and its entries in the audit trail. */
struct change {
    struct settings *settings;
    struct state state;
    struct audit *audit; /* NULL away from the state's secrets: the servers then enter the edited file */
    struct audit_event event;
    struct policy_edit *edit;
};

static void change_release(struct change *change)
{
    policy_edit_release(&change->edit);
    umask(umask(S_IRWXO) | S_IRWXO);
    audit_release(&change->audit);
    settings_free(change->settings);
}

static bool open_edit(struct change *change, struct error *err)
{
    change->edit = policy_edit_open(change->settings->policies, change->event.object,
                                    change->event.action == AUDIT_KEY_ADD, err);
    return change->edit != NULL;
}

/* Only the settings are read, so that a broken schema or sink never stands in the way of revoking a key. */
static bool change_open(struct change *change, const struct call *call, enum audit_action action,
                        struct error *err)
{
    const struct settings *settings = change->settings = settings_load(call->config, err);
    if (!settings)
        return false;
    change->state = (struct state){settings->state, settings->fleet.postgres ? &settings->fleet : NULL};
    change->audit = reaches_state(settings) ? audit_open(&change->state) : NULL;
    change->event = (struct audit_event){actor_of_process(), action, call->arguments.items[0]};
    return open_edit(change, err);
}

/* The policies are let go meanwhile, or a revocation would wait for the trail too. */
static bool change_begin(struct change *change, struct error *err)
{
    if (!change->audit)
        return true;
    policy_edit_release(&change->edit);
    change->edit = NULL;
    mode_t mask = umask(S_IRWXO);
    umask(mask | S_IRWXO); /* for the state, and not for a policy */
    bool is_entered = audit_begin(change->audit, &change->event, NULL, err);
    umask(mask);
    return is_entered && (open_edit(change, err) || audit_end(change->audit, &change->event, false, NULL));
}

/* Commits the edit if it `is_made`. Takes the reference to `details`. */
static bool change_end(struct change *change, bool is_made, json_t *details, struct error *err)
{
    json_auto_t *owned = details;
    bool ok = is_made && policy_edit_commit(change->edit, err);
    policy_edit_release(&change->edit);
    change->edit = NULL;
    if (change->audit && change->event.id.text[0])
        audit_end(change->audit, &change->event, ok, ok ? json_incref(owned) : NULL);
    else if (change->audit && ok)
        audit_note(change->audit, &change->event, json_incref(owned));
    return ok;
}

static json_t *list_of(struct strings texts)
{
    json_t *list = json_array();
    for (size_t i = 0; i < texts.count; i++)
        json_array_append_new(list, document_text(texts.items[i]));
    return list;
}

static bool read_secret(struct call *call, struct slice *secret, struct error *err)
{
    char *input = arena_alloc(&call->arena, KEY_MAX_BYTES + 1);
    struct slice text = {input, fread(input, 1, KEY_MAX_BYTES + 1, stdin)};
    if (text.len > KEY_MAX_BYTES)
        return fail(err, ERROR_CONFIG, "standard input holds more than a key's %d bytes", KEY_MAX_BYTES);
    if (slice_starts_with(text, SLICE("\xef\xbb\xbf")))
        text = slice_after(text, 3);
    text = slice_trim(text);
    bool fits = text.len;
    for (size_t i = 0; i < text.len; i++)
        fits &= text.ptr[i] > ' ' && text.ptr[i] <= '~';
    if (!fits)
        return fail(err, ERROR_CONFIG, "standard input must hold one key: ASCII text with no spaces");
    if (text.len < KEY_SAFE_BYTES)
        return fail(err, ERROR_CONFIG,
                    "a key of under %d characters can be guessed; leave out --from-stdin to have one made",
                    KEY_SAFE_BYTES);
    *secret = text;
    return true;
}

/* A bare number would be seconds, and whoever types "--grace 7" or "--expires 2027" means no such thing. */
static bool parse_duration_with_unit(const char *text, int64_t *duration_ms)
{
    return duration_parse(slice_of(text), duration_ms) &&
           (*duration_ms == 0 || !slice_to_int(slice_trim(slice_of(text)), &(int64_t){0}));
}

static bool read_moment(const struct call *call, const char *flag, int64_t *time_ms, struct error *err)
{
    const char *text = call_value(call, flag);
    if (!text)
        return true;
    int64_t duration_ms;
    if (parse_duration_with_unit(text, &duration_ms))
        *time_ms = clock_now_ms() + duration_ms;
    else if (!time_parse(slice_of(text), time_ms))
        return fail(err, ERROR_CONFIG, "--%s must be a time such as 2027-01-01, or a duration such as 90d",
                    flag);
    /* A time that cannot be read back would break the policy, and so suspend its client. */
    return (*time_ms >= 0 && *time_ms < YEAR_3000_MS) ||
           fail(err, ERROR_CONFIG, "--%s must be in the years 1970 to 2999", flag);
}

static bool read_grace(const struct call *call, int64_t *grace_ms, struct error *err)
{
    const char *text = call_value(call, "grace");
    return !text || parse_duration_with_unit(text, grace_ms) ||
           fail(err, ERROR_CONFIG, "--grace must be a duration with its unit, such as 24h or 7d");
}

static bool read_new_key(struct call *call, struct new_key *key, struct error *err)
{
    *key = (struct new_key){.id = call_value(call, "id")};
    if (!read_moment(call, "not-before", &key->not_before_ms, err) ||
        !read_moment(call, "expires", &key->expires_ms, err))
        return false;
    if (call_has(call, "expires") &&
        (key->expires_ms <= clock_now_ms() || key->expires_ms <= key->not_before_ms))
        return fail(err, ERROR_CONFIG, "--expires is so early that the key would never work");
    if (call_has(call, "from-stdin"))
        return read_secret(call, &key->secret, err);
    SCOPED(buf_release) struct buf secret = {0};
    key_generate(&secret);
    key->secret = slice_of(arena_text(&call->arena, buf_slice(&secret)));
    return buf_check(&secret, err);
}

/* A key that was taken in is not printed back. */
static bool hand_over(const struct call *call, const struct new_key *key, struct error *err)
{
    const char *client = call->arguments.items[0];
    const char *secret = call_has(call, "from-stdin") ? NULL : key->secret.ptr;
    if (call_has(call, "json"))
        print_json(json_pack("{ss ss ss*}", "client", client, "id", key->id, "key", secret));
    else if (secret)
        puts(secret);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(err, ERROR_UNAVAILABLE, "key %s of %s was saved but cannot be printed (%m); revoke it",
                    key->id, client);
    print_line(stderr, "Added key %s to %s. Only its hash is kept.", key->id, client);
    return true;
}

static enum exit_code run_add(struct call *call)
{
    do_without_secrets();
    struct error err;
    struct new_key key;
    if (!read_new_key(call, &key, &err) || !check_granted_tables(call, call_values(call, "grant"), &err))
        return call_failed(&err);
    SCOPED(change_release) struct change change = {0};
    if (!change_open(&change, call, AUDIT_KEY_ADD, &err) || !change_begin(&change, &err))
        return call_failed(&err);
    struct strings grants = call_values(call, "grant");
    bool admin = call_has(call, "admin");
    bool is_made =
        policy_edit_add_key(change.edit, &key, &err) && grant_all(change.edit, grants, admin, &err);
    key.id = arena_text(&call->arena, slice_of(key.id)); /* it was the edit's */
    json_t *details =
        json_pack("{so so sb}", "key", document_text(key.id), "grants", list_of(grants), "admin", admin);
    return change_end(&change, is_made, details, &err) && hand_over(call, &key, &err) ? EXIT_OK
                                                                                      : call_failed(&err);
}

static enum exit_code run_rotate(struct call *call)
{
    do_without_secrets();
    struct error err;
    struct new_key key;
    int64_t grace_ms = DAY_MS;
    if (!read_grace(call, &grace_ms, &err) || !read_new_key(call, &key, &err))
        return call_failed(&err);
    const char *old_id = call->arguments.count > 1 ? call->arguments.items[1] : NULL;
    /* The grace starts when the new key does, and writing it in whole seconds must not cut it short. */
    int64_t now_ms = clock_now_ms();
    int64_t ends_ms =
        (key.not_before_ms > now_ms ? key.not_before_ms : now_ms) + (grace_ms ? grace_ms + SECOND_MS - 1 : 0);
    SCOPED(change_release) struct change change = {0};
    if (!change_open(&change, call, AUDIT_KEY_ROTATE, &err) || !change_begin(&change, &err))
        return call_failed(&err);
    bool is_made = policy_edit_expire_keys(change.edit, old_id, ends_ms, &err) &&
                   policy_edit_add_key(change.edit, &key, &err);
    key.id = arena_text(&call->arena, slice_of(key.id)); /* it was the edit's */
    json_t *details = json_pack("{so so so}", "key", document_text(key.id), "replaces",
                                document_text(old_id ?: "all"), "until", document_time(ends_ms));
    if (!change_end(&change, is_made, details, &err) || !hand_over(call, &key, &err))
        return call_failed(&err);
    print_line(stderr, "What it replaces stops working by %s.", time_format(ends_ms).text);
    return EXIT_OK;
}

static enum exit_code run_revoke(struct call *call)
{
    do_without_secrets();
    struct error err;
    bool all = call_has(call, "all");
    if (all == (call->arguments.count > 1)) {
        fail(&err, ERROR_CONFIG, "give either the ids that `landfall key list` shows, or --all");
        return call_failed(&err);
    }
    SCOPED(change_release) struct change change = {0};
    struct strings ids = {call->arguments.items + 1, call->arguments.count - 1};
    bool is_made = change_open(&change, call, AUDIT_KEY_REVOKE, &err) &&
                   (!all || policy_edit_remove_keys(change.edit, NULL, &err));
    for (size_t i = 0; is_made && i < ids.count; i++)
        is_made = policy_edit_remove_keys(change.edit, ids.items[i], &err);
    json_t *details = json_pack("{so}", "keys", all ? json_string("all") : list_of(ids));
    return change_end(&change, is_made, details, &err) ? EXIT_OK : call_failed(&err);
}

/* For people, "never" says more than a blank, and the days left more than a date. */
static void spell_out(json_t *row)
{
    int64_t expires_ms, now_ms = clock_now_ms();
    const char *expires = json_string_value(json_object_get(row, "expires"));
    if (expires && time_parse(slice_of(expires), &expires_ms) && expires_ms > now_ms) {
        int64_t hours = (expires_ms - now_ms + HOUR_MS / 2) / HOUR_MS;
        json_object_set_new(row, "expires",
                            hours < 48 ? json_sprintf("%s (in %dh)", expires, (int)hours)
                                       : json_sprintf("%s (in %dd)", expires, (int)((hours + 12) / 24)));
    } else if (json_is_null(json_object_get(row, "expires"))) {
        json_object_set_new(row, "expires", json_string("never"));
    }
    if (json_is_null(json_object_get(row, "last_used")))
        json_object_set_new(row, "last_used", json_string("never"));
}

static void add_rows(json_t *rows, const json_t *client, const char *list, const char *kind)
{
    size_t index;
    json_t *credential;
    json_array_foreach (json_object_get(client, list), index, credential) {
        json_t *row = json_pack("{sO ss}", "client", json_object_get(client, "client"), "kind", kind);
        json_object_update(row, credential);
        json_array_append_new(rows, row);
    }
}

static enum exit_code run_list(struct call *call)
{
    do_without_secrets();
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    if (!gateway)
        return call_failed(&err);
    bool knows_uses = reaches_state(gateway->settings);
    if (knows_uses && !guard_recall(gateway->guard, &err))
        return call_failed(&err);
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    const char *only = call->arguments.count ? call->arguments.items[0] : NULL;
    json_auto_t *rows = json_array();
    bool found = !only;
    for (size_t i = 0; i < policy_set_count(catalog->policies); i++) {
        const struct client *client = policy_set_client(catalog->policies, i);
        if (only && strcmp(only, client_name(client)) != 0)
            continue;
        json_auto_t *description = guard_describe(gateway->guard, client);
        add_rows(rows, description, "keys", "key");
        add_rows(rows, description, "jwt", "jwt");
        add_rows(rows, description, "certificates", "certificate");
        add_rows(rows, description, "webhooks", "webhook");
        found = true;
    }
    if (!found) {
        fail(&err, ERROR_CONFIG, "there is no working policy for %s in %s", only,
             gateway->settings->policies);
        return call_failed(&err);
    }
    bool as_json = call_has(call, "json");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (!knows_uses)
            json_object_set_new(json_array_get(rows, i), "last_used", json_string("unknown"));
        if (as_json)
            print_json(json_incref(json_array_get(rows, i)));
        else
            spell_out(json_array_get(rows, i));
    }
    if (!as_json)
        print_table(rows, (const char *[]){"client", "id", "kind", "status", "expires", "last_used", NULL});
    return EXIT_OK;
}

#define NEW_KEY_FLAGS \
    {"expires", "WHEN", "End the new key at a time (2027-01-01) or after a while (90d)."}, \
        {"not-before", "WHEN", "Start it then, and not at once."}, \
        {"id", "ID", "Name it; the default is the next of k1, k2..."}, \
        {"from-stdin", NULL, "Take in a key that the provider already has."}, FLAG_JSON

static const struct command add_command = {
    .name = "add",
    .arguments = "CLIENT",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Make a key, and the client's policy if it has none.",
    .description = "The key is printed once, alone, on standard output. Grants belong to the client, and so\n"
                   "hold for all its keys.",
    .example = "landfall key add acme --grant meal --grant walking:write,read --expires 365d",
    .flags = (const struct flag[]){{"grant", "TABLE[:RIGHTS]",
                                    "Allow write (the default), read or download on a table, or on '*'."},
                                   {"admin", NULL, "Allow everything."},
                                   NEW_KEY_FLAGS,
                                   {0}},
    .run = run_add,
};

static const struct command rotate_command = {
    .name = "rotate",
    .arguments = "CLIENT [ID]",
    .min_arguments = 1,
    .max_arguments = 2,
    .summary = "Make a new key, and let the old ones expire.",
    .description =
        "The new key is printed once, alone, on standard output. With ID, only that key is retired.",
    .example = "landfall key rotate acme --grace 24h",
    .flags = (const struct flag[]){{"grace", "DURATION", "How long the old keys go on working (24h)."},
                                   NEW_KEY_FLAGS,
                                   {0}},
    .run = run_rotate,
};

static const struct command revoke_command = {
    .name = "revoke",
    .arguments = "CLIENT [ID...]",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .summary = "Remove keys; a running server refuses them within 2 seconds.",
    .example = "landfall key revoke acme k1",
    .flags = (const struct flag[]){{"all", NULL, "Remove every key of the client."}, {0}},
    .run = run_revoke,
};

static const struct command list_command = {
    .name = "list",
    .arguments = "[CLIENT]",
    .max_arguments = 1,
    .summary = "Show each key's expiry and last use.",
    .example = "landfall key list acme",
    .flags = (const struct flag[]){FLAG_JSON, {0}},
    .run = run_list,
};

const struct command key_command = {
    .name = "key",
    .summary = "Add, rotate, revoke and list API keys.",
    .example = "landfall key add acme --grant meal",
    .children =
        (const struct command *const[]){&add_command, &rotate_command, &revoke_command, &list_command, NULL},
};
