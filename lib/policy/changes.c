/* The audit trail of policies: what a reload changed, by name and never by content. */
#include "lib/base/log.h"
#include "lib/policy/policy_private.h"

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
static void log_key_changes(const struct client *before, const struct client *after)
{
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
    log_key_changes(before, after);
}

void policy_log_changes(const struct policy_set *previous, const struct policy_set *set)
{
    for (const struct client *old = previous->clients; old < previous->clients + previous->count; old++)
        if (!map_get(&set->by_name, slice_of(client_name(old))))
            log_client_changes(old, NULL);
    for (const struct client *client = set->clients; client < set->clients + set->count; client++)
        log_client_changes(map_get(&previous->by_name, slice_of(client_name(client))), client);
}
