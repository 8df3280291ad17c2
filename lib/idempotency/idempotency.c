#include "lib/idempotency/idempotency.h"

#include "lib/base/map.h"
#include "lib/base/thread.h"
#include "lib/buffer/buffer.h"
#include "lib/state/lease.h"

struct idempotency {
    struct key_keeper keeper;
    struct sink *const *sinks;
    size_t sink_count;
    bool has_buffer;
    struct state *state;
    struct key_store *key_store;
    pthread_mutex_t mutex;
    struct map in_flight; /* of holds */
};

struct hold {
    struct digest key;
    struct uuid session;              /* empty unless the key is claimed in a fleet */
    const struct key_store_job *find; /* the holder's, which may be reused for its later jobs */
    bool has_stored;
};

/* A key tag is this, then an answer that ends in a NUL. The answer is empty unless the log that has the
 * key tag is the table's only sink. The entry's `extra_ms` may follow, as digits that end in a NUL. */
struct key_tag_head {
    struct digest key, body;
};

static bool read_key_tag(const struct parcel *parcel, struct key_store_entry *out)
{
    struct key_tag_head head;
    struct slice key_tag = parcel->key_tag;
    if (parcel->zone != ZONE_INCOMING || key_tag.len <= sizeof head || key_tag.ptr[key_tag.len - 1] != '\0')
        return false;
    memcpy(&head, key_tag.ptr, sizeof head);
    const char *answer = key_tag.ptr + sizeof head;
    *out = (struct key_store_entry){head.key, head.body, parcel->origin.id, parcel->origin.time_ms,
                                    *answer ? answer : NULL};
    struct slice extra = slice_after(key_tag, sizeof head + strlen(answer) + 1);
    if (extra.len)
        slice_to_int(slice_of(extra.ptr), &out->extra_ms);
    return true;
}

struct slice idempotency_key_tag(const struct key_store_entry *entry, const char *answer, struct arena *arena)
{
    struct key_tag_head head = {entry->key, entry->body};
    struct slice text = slice_of(answer);
    struct slice extra =
        slice_of(entry->extra_ms ? arena_printf(arena, "%lld", (long long)entry->extra_ms) : NULL);
    size_t size = sizeof head + text.len + 1 + (extra.len ? extra.len + 1 : 0);
    char *key_tag = arena_alloc(arena, size);
    memcpy(key_tag, &head, sizeof head);
    memcpy(key_tag + sizeof head, text.ptr, text.len);
    memcpy(key_tag + sizeof head + text.len + 1, extra.ptr, extra.len);
    return (struct slice){key_tag, size};
}

static struct idempotency *keys_of(struct key_keeper *keeper)
{
    return CONTAINER_OF(keeper, struct idempotency, keeper);
}

static void note_key_tag(struct key_keeper *keeper, const char *sink, const struct parcel *parcel)
{
    struct idempotency *keys = keys_of(keeper);
    struct key_store_entry entry;
    if (!read_key_tag(parcel, &entry))
        return;
    entry.held_by = sink;
    LOCKED(&keys->mutex);
    struct hold *hold = map_get(&keys->in_flight, digest_slice(&entry.key));
    if (entry.answer && hold && !hold->has_stored && !(hold->find && hold->find->found)) {
        key_store_note(keys->key_store, KEY_STORE_FINISH, &entry, &hold->session);
        hold->session = (struct uuid){0};
    } else {
        key_store_note(keys->key_store, KEY_STORE_MERGE, &entry, NULL);
    }
}

static void forget_key_tag(struct key_keeper *keeper, const char *sink, const struct digest *key,
                           const struct uuid *id)
{
    key_store_note(keys_of(keeper)->key_store, KEY_STORE_LOST,
                   &(struct key_store_entry){.key = *key, .id = *id, .held_by = sink}, NULL);
}

static bool save_key_tags(struct key_keeper *keeper, struct error *err)
{
    return key_store_save(keys_of(keeper)->key_store, err);
}

static bool is_surplus(struct key_keeper *keeper, const char *sink, const struct parcel *parcel)
{
    return key_store_is_surplus(keys_of(keeper)->key_store, sink, &parcel->origin.id);
}

struct idempotency *idempotency_open(struct state *state, int64_t ttl_ms, struct sink *const *sinks,
                                     size_t sink_count, struct error *err)
{
    struct key_store *key_store = key_store_open(state, ttl_ms, err);
    if (!key_store)
        return NULL;
    struct idempotency *keys = must_alloc(sizeof *keys);
    keys->keeper = (struct key_keeper){.note = note_key_tag,
                                       .save = save_key_tags,
                                       .forget = forget_key_tag,
                                       .is_surplus = state->fleet ? is_surplus : NULL};
    keys->state = state;
    keys->sinks = sinks;
    keys->sink_count = sink_count;
    keys->key_store = key_store;
    for (size_t i = 0; i < sink_count; i++) {
        keys->has_buffer |= sinks[i]->wrapped != NULL;
        if (sinks[i]->wrapped)
            buffer_keep_keys(sinks[i], &keys->keeper);
    }
    return keys;
}

void idempotency_close(struct idempotency *keys)
{
    if (!keys)
        return;
    /* A drain must not let go of a key tag that nobody keeps. */
    for (size_t i = 0; i < keys->sink_count; i++)
        if (keys->sinks[i]->wrapped)
            buffer_stop_draining(keys->sinks[i]);
    key_store_close(keys->key_store);
    map_release(&keys->in_flight);
    free(keys);
}

struct digest idempotency_key_digest(const char *client, const char *table, struct slice key)
{
    struct slice parts[] = {slice_of(client), SLICE("/"), slice_of(table), SLICE("/"), key};
    EVP_MD_CTX *state = sha256_begin();
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        sha256_add(state, parts[i]);
    return sha256_end(state);
}

struct digest idempotency_body_digest(const char *version, struct slice body)
{
    EVP_MD_CTX *state = sha256_begin();
    sha256_add(state, slice_of(version));
    sha256_add(state, SLICE("/"));
    sha256_add(state, body);
    return sha256_end(state);
}

bool idempotency_hold(struct idempotency *keys, const struct digest *key, struct error *err)
{
    LOCKED(&keys->mutex);
    if (map_get(&keys->in_flight, digest_slice(key)))
        return fail(err, ERROR_CONFLICT, "a request with this Idempotency-Key is still in flight");
    struct hold *hold = must_alloc(sizeof *hold);
    hold->key = *key;
    map_put(&keys->in_flight, digest_slice(&hold->key), hold);
    return true;
}

void idempotency_release(struct idempotency *keys, const struct digest *key)
{
    LOCKED(&keys->mutex);
    struct hold *hold = map_remove(&keys->in_flight, digest_slice(key));
    if (hold->session.text[0]) /* under the mutex, so that it comes before the next holder's claim */
        key_store_note(keys->key_store, KEY_STORE_RELEASE, &(struct key_store_entry){.key = *key},
                       &hold->session);
    free(hold);
}

static struct hold *hold_of(struct idempotency *keys, const struct digest *key)
{
    LOCKED(&keys->mutex);
    return map_get(&keys->in_flight, digest_slice(key));
}

bool idempotency_check_hold(struct idempotency *keys, const struct digest *key, struct error *err)
{
    return !keys->state->fleet || session_is_sure(keys->state, &hold_of(keys, key)->session) ||
           fail(err, ERROR_UNAVAILABLE, KEY_LEASE_LOST);
}

bool idempotency_is_new(struct idempotency *keys, const struct digest *key)
{
    /* A buffer's lock is what keeps a second server out of the state folder. */
    return keys->has_buffer && key_store_lacks(keys->key_store, key);
}

void idempotency_submit(struct idempotency *keys, struct key_store_job *job)
{
    struct hold *hold = hold_of(keys, &job->entry.key);
    hold->find = hold->find ?: job;
    hold->has_stored |= job->action != KEY_STORE_FIND;
    job->session = keys->state->fleet ? &hold->session : NULL;
    key_store_submit(keys->key_store, job);
}
