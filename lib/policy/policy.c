#include <errno.h>
#include <sys/stat.h>

#include "lib/base/log.h"
#include "lib/base/name.h"
#include "lib/config/secrets.h"
#include "lib/policy/policy_private.h"
#include "lib/record/edited.h"

#define EXTENSION ".json"
#define RETRY_MS (5 * SECOND_MS)

struct loader {
    struct policy_set *set;
    const struct policy_set *previous;
    const char *folder;
    struct reporter *reporter;
};

/* The audit trail of policies: what a reload changed, by name and never by content. */

static void log_change(enum log_level level, const struct client *client, const char *change,
                       const char *key_id)
{
    log_event(level, "policy_changed", LOG_TEXT("client", client_name(client)), LOG_TEXT("change", change),
              LOG_TEXT("key_id", key_id));
}

static bool find_key(const struct client *client, const struct digest *hash, struct api_key *found)
{
    for (size_t i = 0; client && i < client->policy->key_count; i++) {
        *found = client->policy->keys[i];
        if (digest_equal(&found->hash, hash))
            return true;
    }
    return false;
}

/* Either client may be NULL. */
static void log_client_changes(const struct client *before, const struct client *after)
{
    if (!before || !after)
        log_change(LOG_INFO, after ? after : before, after ? "added" : "removed", NULL);
    else if (before->suspend_at_ms != after->suspend_at_ms && after->suspend_at_ms != NEVER)
        log_change(LOG_WARNING, after, "broken", NULL);
    else if (before->suspend_at_ms != after->suspend_at_ms)
        log_change(LOG_INFO, after, "mended", NULL);
    else if (!digest_equal(&before->policy->version, &after->policy->version))
        log_change(LOG_INFO, after, "edited", NULL);
    struct api_key same;
    for (size_t i = 0; before && i < before->policy->key_count; i++)
        if (!find_key(after, &before->policy->keys[i].hash, &same))
            log_change(LOG_INFO, before, "key_removed", before->policy->keys[i].id);
    for (size_t i = 0; after && i < after->policy->key_count; i++) {
        struct api_key key = after->policy->keys[i];
        if (!find_key(before, &key.hash, &same))
            log_change(LOG_INFO, after, "key_added", key.id);
        else if (same.expires_ms != key.expires_ms || same.not_before_ms != key.not_before_ms)
            log_change(LOG_INFO, after, "key_dates_changed", key.id);
    }
}

static void log_changes(const struct policy_set *previous, const struct policy_set *set)
{
    for (const struct client *old = previous->clients; old < previous->clients + previous->count; old++)
        if (!map_get(&set->by_name, slice_of(client_name(old))))
            log_client_changes(old, NULL);
    for (const struct client *client = set->clients; client < set->clients + set->count; client++)
        log_client_changes(map_get(&previous->by_name, slice_of(client_name(client))), client);
}

/* Finds the few token rules that a token could match, however many clients there are. */

static void release_issuer(void *issuer)
{
    map_release(&((struct issuer *)issuer)->by_subject);
}

const struct rule_holder *issuer_rules(const struct issuer *issuer, const char *subject)
{
    const struct rule_holder *named = subject ? map_get(&issuer->by_subject, slice_of(subject)) : NULL;
    return named ? named : issuer->any_subject;
}

/* Looks only at the rules indexed before this one, and names the worst, so a pair is reported once. */
static void report_overlap(const struct rule_holder *holder, struct reporter *reporter)
{
    const struct rule_holder *rival = NULL;
    enum overlap worst = OVERLAP_NONE;
    for (const struct rule_holder *other = holder->next; other; other = other->next) {
        enum overlap overlap =
            other->client == holder->client ? OVERLAP_NONE : token_rules_overlap(holder->rule, other->rule);
        if (overlap > worst) {
            worst = overlap;
            rival = other;
        }
    }
    if (worst == OVERLAP_FULL)
        report_error(reporter,
                     "%s: %s and %s of %s could match one token, which would work for neither; "
                     "give each its own subject or claims",
                     holder->client->policy->path, holder->rule->id, rival->rule->id,
                     rival->client->policy->path);
    else if (worst == OVERLAP_IN_LISTS)
        report_warning(
            reporter,
            "%s: %s and %s of %s could match one token that lists the audiences or claims of both, "
            "which would work for neither",
            holder->client->policy->path, holder->rule->id, rival->rule->id, rival->client->policy->path);
}

/* Fills in `by_issuer`, and reports rules of two clients that could match one token. */
static void index_some(struct policy_set *set, bool with_subject, struct reporter *reporter)
{
    for (const struct client *client = set->clients; client < set->clients + set->count; client++) {
        for (size_t i = 0; i < client->policy->rule_count; i++) {
            const struct token_rule *rule = &client->policy->rules[i];
            if ((rule->subject != NULL) != with_subject)
                continue;
            struct issuer *issuer = map_get(&set->by_issuer, slice_of(rule->issuer));
            if (!issuer) {
                issuer = arena_alloc(&set->arena, sizeof *issuer);
                arena_defer(&set->arena, release_issuer, issuer);
                map_put(&set->by_issuer, slice_of(rule->issuer), issuer);
            }
            struct rule_holder *holder = arena_alloc(&set->arena, sizeof *holder);
            *holder = (struct rule_holder){.client = client, .rule = rule};
            if (rule->subject) {
                holder->next = map_put(&issuer->by_subject, slice_of(rule->subject), holder);
                holder->next = holder->next ? holder->next : issuer->any_subject;
            } else {
                holder->next = issuer->any_subject;
                issuer->any_subject = holder;
            }
            report_overlap(issuer_rules(map_get(&set->by_issuer, slice_of(rule->issuer)), rule->subject),
                           reporter);
        }
    }
}

/* Public keys, CAs and secrets live in files of their own, and a change to one is a change to its policy. */

struct named_file {
    const char *path;
    struct stat status; /* from before it was read; zeros if it was missing */
    struct named_file *next;
};

static struct stat status_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

static void note_file(struct policy_set *set, const char *folder, struct slice name)
{
    struct named_file *file = arena_alloc(&set->arena, sizeof *file);
    const char *path = path_join(&set->arena, folder, arena_text(&set->arena, name));
    *file = (struct named_file){path, status_of(path), set->named_files};
    set->named_files = file;
}

static void note_secret_files(struct policy_set *set, const char *folder, json_t *json)
{
    for (const char *rest = json_string_value(json); rest && (rest = strstr(rest, "${file:"));) {
        rest += strlen("${file:");
        note_file(set, folder, (struct slice){rest, strcspn(rest, "}")});
    }
    for (size_t i = 0; i < json_array_size(json); i++)
        note_secret_files(set, folder, json_array_get(json, i));
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member)
        note_secret_files(set, folder, member);
}

/* Puts the secrets into a policy's document, and has the set remember the files that it names. */
static bool expand_secrets(struct policy_set *set, const char *path, json_t *document, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct option_scope scope = {&arena, path, path_parent(&arena, path)};
    note_secret_files(set, scope.folder, document);
    if (!secrets_expand(&scope, document, err))
        return false;
    static const char *const file_keys[] = {"public_key_file", "ca_file"};
    const json_t *rules = json_object_get(document, "jwt");
    for (size_t i = 0; i < json_array_size(rules); i++)
        for (size_t k = 0; k < COUNT_OF(file_keys); k++) {
            const char *name = json_string_value(json_object_get(json_array_get(rules, i), file_keys[k]));
            if (name)
                note_file(set, scope.folder, slice_of(name));
        }
    return true;
}

bool policy_set_is_stale(const struct policy_set *set)
{
    for (const struct named_file *file = set->named_files; file; file = file->next) {
        struct stat now = status_of(file->path);
        const struct stat *then = &file->status;
        if (now.st_ino != then->st_ino || now.st_size != then->st_size ||
            now.st_ctim.tv_sec != then->st_ctim.tv_sec || now.st_ctim.tv_nsec != then->st_ctim.tv_nsec)
            return true;
    }
    return clock_steady_ms() >= set->retry_at_ms;
}

static void add_client(struct policy_set *set, struct policy *policy, int64_t suspend_at_ms)
{
    struct client *client = &set->clients[set->count++];
    *client = (struct client){.policy = policy_ref(policy), .suspend_at_ms = suspend_at_ms};
    map_put(&set->by_name, slice_of(policy->name), client);
}

/* The grace runs from when the file first broke, however often it is read again. */
static void keep_last_good(struct loader *loader, const char *name)
{
    const struct client *last = loader->previous ? map_get(&loader->previous->by_name, slice_of(name)) : NULL;
    if (!last)
        return;
    /* A read that may work next time says nothing of the text. A file that is closed to us has none. */
    SCOPED(buf_release) struct buf text = {0};
    struct error ignored;
    const char *path = last->policy->path;
    bool is_known = file_read(path, &text, &ignored) || (access(path, R_OK) < 0 && errno == EACCES);
    SCOPED(policy_release)
    struct policy *policy =
        is_known ? policy_remains(last->policy, buf_slice(&text)) : policy_ref(last->policy);
    add_client(loader->set, policy,
               last->suspend_at_ms == NEVER ? clock_steady_ms() + BROKEN_POLICY_GRACE_MS
                                            : last->suspend_at_ms);
}

static bool load_client(struct loader *loader, const char *name, const char *twin, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s" EXTENSION, loader->folder, name);
    if (!name_is_valid(slice_of(name)))
        return fail(err, ERROR_CONFIG, "%s: a client's name must be " NAME_RULE, path);
    if (twin)
        return fail(err, ERROR_CONFIG, "%s: its name differs only in case from %s" EXTENSION, path, twin);
    json_auto_t *document = edited_load(path, err);
    if (!document)
        return false;
    SCOPED(buf_release) struct buf written = {0};
    document_write(&written, document);
    if (!expand_secrets(loader->set, path, document, err))
        return false;
    SCOPED(policy_release) struct policy *policy = policy_read(name, path, document, err);
    if (!policy)
        return false;
    policy->written = arena_text(&policy->arena, buf_slice(&written));
    add_client(loader->set, policy, NEVER);
    return true;
}

static int compare_names(const void *a, const void *b)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    return strcasecmp(first, second) ?: strcmp(first, second);
}

/* Sorted so that names which differ only in case are neighbours. */
static bool list_names(const char *folder, struct arena *arena, struct strings *names, struct error *err)
{
    struct strings files;
    if (!folder_list(folder, arena, &files, err))
        return false;
    *names = (struct strings){files.items, 0};
    for (size_t i = 0; i < files.count; i++) {
        struct slice file = slice_of(files.items[i]);
        if (slice_ends_with(file, SLICE(EXTENSION)))
            names->items[names->count++] =
                arena_text(arena, (struct slice){file.ptr, file.len - strlen(EXTENSION)});
    }
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return true;
}

static void report_failure(struct loader *loader, const struct error *err)
{
    report_error(loader->reporter, "%s", err->message);
    if (err->kind == ERROR_UNAVAILABLE) /* no descriptor was free, say */
        loader->set->retry_at_ms = clock_steady_ms() + RETRY_MS;
}

static void load_clients(struct loader *loader)
{
    struct policy_set *set = loader->set;
    struct strings names = {0};
    struct error err;
    size_t unreadable = 0;
    if (!list_names(loader->folder, &set->arena, &names, &err) && err.kind != ERROR_NOT_FOUND) {
        report_failure(loader, &err);
        unreadable = loader->previous ? loader->previous->count : 0;
    }
    set->clients = arena_alloc(&set->arena, (names.count + unreadable) * sizeof *set->clients);
    for (size_t i = 0; i < unreadable; i++)
        keep_last_good(loader, client_name(&loader->previous->clients[i]));
    for (size_t i = 0; i < names.count; i++) {
        const char **name = &names.items[i];
        const char *twin = i > 0 && strcasecmp(name[-1], *name) == 0                ? name[-1]
                           : i + 1 < names.count && strcasecmp(name[1], *name) == 0 ? name[1]
                                                                                    : NULL;
        if (load_client(loader, *name, twin, &err))
            continue;
        /* A link to nothing is how a deleted file looks while Kubernetes swaps a mounted folder. */
        if (err.kind == ERROR_NOT_FOUND) {
            report_warning(loader->reporter, "%s", err.message);
            continue;
        }
        report_failure(loader, &err);
        keep_last_good(loader, names.items[i]);
    }
}

static void index_key(struct loader *loader, struct map *index, const char *kind, const struct client *client,
                      const struct api_key *key)
{
    struct key_holder *holder = map_get(index, digest_slice(&key->hash));
    if (holder) {
        holder->contested = true;
        report_error(loader->reporter, "%s: %s %s is also %s %s of %s, so it works for neither",
                     client->policy->path, kind, key->id, kind, holder->key->id,
                     holder->client->policy->path);
        return;
    }
    holder = arena_alloc(&loader->set->arena, sizeof *holder);
    *holder = (struct key_holder){.client = client, .key = key};
    map_put(index, digest_slice(&key->hash), holder);
}

static struct digest digest_of(const struct policy_set *set)
{
    EVP_MD_CTX *sum = sha256_begin();
    for (const struct client *client = set->clients; client < set->clients + set->count; client++) {
        sha256_add(sum, slice_of(client->policy->name));
        sha256_add(sum, client->suspend_at_ms == NEVER ? SLICE(" good ") : SLICE(" broken "));
        sha256_add(sum, digest_slice(&client->policy->version));
    }
    return sha256_end(sum);
}

struct policy_set *policy_set_load(const char *folder, const struct policy_set *previous,
                                   struct reporter *reporter)
{
    static _Atomic uint64_t last_serial;
    struct policy_set *set = policy_set_ref(must_alloc(sizeof *set));
    set->serial = ++last_serial;
    set->retry_at_ms = NEVER;
    struct loader loader = {set, previous, folder, reporter};
    load_clients(&loader);
    for (const struct client *client = set->clients; client < set->clients + set->count; client++) {
        for (size_t i = 0; i < client->policy->key_count; i++)
            index_key(&loader, &set->by_key, "key", client, &client->policy->keys[i]);
        for (size_t i = 0; i < client->policy->certificate_count; i++)
            index_key(&loader, &set->by_certificate, "certificate", client, &client->policy->certificates[i]);
    }
    set->digest = digest_of(set);
    /* The rules for any subject go first, as they are the tail of every subject's list. */
    index_some(set, false, reporter);
    index_some(set, true, reporter);
    if (previous)
        log_changes(previous, set);
    return set;
}

struct policy_set *policy_set_ref(struct policy_set *set)
{
    set->references++;
    return set;
}

void policy_set_unref(struct policy_set *set)
{
    if (!set || --set->references)
        return;
    for (size_t i = 0; i < set->count; i++)
        policy_release(&set->clients[i].policy);
    map_release(&set->by_name);
    map_release(&set->by_key);
    map_release(&set->by_certificate);
    map_release(&set->by_issuer);
    arena_release(&set->arena);
    free(set);
}

void policy_set_report_certificates(const struct policy_set *set, struct reporter *reporter)
{
    for (const struct client *client = set->clients; client < set->clients + set->count; client++)
        if (client->policy->certificate_count)
            report_error(reporter,
                         "%s: certificates: none is asked for until the settings have tls.client_ca",
                         client->policy->path);
}

struct digest policy_set_digest(const struct policy_set *set)
{
    return set->digest;
}

size_t policy_set_count(const struct policy_set *set)
{
    return set->count;
}

const struct client *policy_set_client(const struct policy_set *set, size_t index)
{
    return &set->clients[index];
}

const char *client_name(const struct client *client)
{
    return client->policy->name;
}

const struct expectation *client_expectation(const struct client *client, size_t index)
{
    return index < client->policy->expectation_count ? &client->policy->expectations[index] : NULL;
}

bool client_is_admin(const struct client *client)
{
    return client->policy->admin;
}

unsigned client_grants(const struct client *client, struct slice table)
{
    return policy_grants(client->policy, table);
}

bool client_has_wildcard(const struct client *client)
{
    return client->policy->wildcard_grants != 0;
}
