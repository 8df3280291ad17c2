#include <errno.h>

#include "lib/base/name.h"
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
    if (!policy_expand(loader->set, path, document, err))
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
    int order = strcasecmp(first, second);
    return order ? order : strcmp(first, second);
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

static const char *twin_of(struct strings names, size_t index)
{
    if (index > 0 && strcasecmp(names.items[index - 1], names.items[index]) == 0)
        return names.items[index - 1];
    if (index + 1 < names.count && strcasecmp(names.items[index + 1], names.items[index]) == 0)
        return names.items[index + 1];
    return NULL;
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
        if (load_client(loader, names.items[i], twin_of(names, i), &err))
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

static void index_key(struct loader *loader, const struct client *client, const struct api_key *key)
{
    struct key_holder *holder = map_get(&loader->set->by_key, digest_slice(&key->hash));
    if (holder) {
        holder->contested = true;
        report_error(loader->reporter, "%s: key %s is also key %s of %s, so it works for neither",
                     client->policy->path, key->id, holder->key->id, holder->client->policy->path);
        return;
    }
    holder = arena_alloc(&loader->set->arena, sizeof *holder);
    *holder = (struct key_holder){.client = client, .key = key};
    map_put(&loader->set->by_key, digest_slice(&key->hash), holder);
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
    for (const struct client *client = set->clients; client < set->clients + set->count; client++)
        for (size_t i = 0; i < client->policy->key_count; i++)
            index_key(&loader, client, &client->policy->keys[i]);
    policy_index_rules(set, reporter);
    if (previous)
        policy_log_changes(previous, set);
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
    map_release(&set->by_issuer);
    arena_release(&set->arena);
    free(set);
}

struct digest policy_set_digest(const struct policy_set *set)
{
    EVP_MD_CTX *sum = sha256_begin();
    for (const struct client *client = set->clients; client < set->clients + set->count; client++) {
        sha256_add(sum, slice_of(client->policy->name));
        sha256_add(sum, client->suspend_at_ms == NEVER ? SLICE(" good ") : SLICE(" broken "));
        sha256_add(sum, digest_slice(&client->policy->version));
    }
    return sha256_end(sum);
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
