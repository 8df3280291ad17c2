#include "lib/policy/keyring.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/log.h"
#include "lib/base/map.h"
#include "lib/config/document.h"
#include "lib/net/http.h"
#include "lib/policy/pace.h"

enum { MAX_KEYS = 100, MAX_BYTES = 1 << 20, FETCH_TIMEOUT_MS = 5000, MAX_RETRY_WAIT_MS = 30000 };

enum { ASKER_BUCKETS = 4096 };

static const struct rate asker_rate = {.interval_ns = 10 * SECOND_NS, .burst = 3};
static const struct rate renewal_rate = {.interval_ns = SECOND_NS, .burst = 10};

struct key_feed {
    struct keyring *ring;
    const char *issuer, *url, *ca_file;
    bool is_loopback;
    struct key_feed *next;

    /* Under the ring's mutex. */
    uint64_t edition;
    int64_t refresh_ms, fetched_ms, retry_ms;
    unsigned failures; /* in a row */
    bool fetching;
    struct key_set *keys;
    struct digest content;
    struct pace renewals, askers[ASKER_BUCKETS];
};

struct keyring {
    pthread_mutex_t mutex; /* never held during a fetch */
    pthread_cond_t fetched;
    struct map by_origin;
    struct key_feed *feeds; /* only ever added to, at the front */
    struct arena arena;
    uint64_t edition;
    _Atomic uint64_t version;
    bool started;
    struct ticker *refresher;
    struct latch stopping;
};

struct key_set *key_set_parse(struct slice text, struct error *err)
{
    json_auto_t *document = document_parse(text, "the key set", err);
    if (!document)
        return NULL;
    const json_t *list = json_object_get(document, "keys");
    size_t listed = json_array_size(list) < MAX_KEYS ? json_array_size(list) : MAX_KEYS;
    struct key_set *set = must_alloc(sizeof *set);
    set->references = 1;
    set->keys = arena_alloc(&set->arena, listed * sizeof *set->keys);
    for (size_t i = 0; i < listed; i++)
        set->count += signing_key_from_jwk(&set->arena, json_array_get(list, i), &set->keys[set->count], err);
    if (set->count)
        return set;
    key_set_release(&set);
    return fail_null(err, ERROR_UNAVAILABLE, "the reply is not a key set with a usable signing key");
}

void key_set_release(struct key_set **set)
{
    if (*set && --(*set)->references == 0) {
        arena_release(&(*set)->arena);
        free(*set);
    }
}

static struct key_set *download(struct key_feed *feed, struct digest *content, struct error *err)
{
    struct http_request request = {
        .url = feed->url,
        .headers = {"Accept: application/json"},
        .ca_file = feed->ca_file,
        .direct = feed->is_loopback,
        .timeout_ms = FETCH_TIMEOUT_MS,
        .max_body_bytes = MAX_BYTES,
        .cancel = &feed->ring->stopping,
    };
    SCOPED(http_response_release) struct http_response response = {0};
    if (!http_send(&request, &response, err))
        return NULL;
    if (response.status != 200)
        return fail_null(err, ERROR_UNAVAILABLE, "jwks_url answered %ld", response.status);
    *content = sha256(buf_slice(&response.body));
    return key_set_parse(buf_slice(&response.body), err);
}

/* Called with the mutex held, which it lets go of meanwhile. */
static void fetch(struct key_feed *feed)
{
    struct keyring *ring = feed->ring;
    struct digest content;
    struct error err;
    feed->fetching = true;
    pthread_mutex_unlock(&ring->mutex);
    SCOPED(key_set_release) struct key_set *keys = download(feed, &content, &err);
    pthread_mutex_lock(&ring->mutex);
    feed->fetching = false;
    feed->fetched_ms = clock_steady_ms();
    pthread_cond_broadcast(&ring->fetched);
    if (!keys) {
        feed->retry_ms = backoff_ms(feed->failures++, SECOND_MS, MAX_RETRY_WAIT_MS);
        log_event(LOG_WARNING, "jwks_failed", LOG_TEXT("issuer", feed->issuer),
                  LOG_TEXT("message", err.message));
        return;
    }
    feed->failures = 0;
    if (feed->keys && digest_equal(&feed->content, &content))
        return;
    log_event(LOG_INFO, "jwks_changed", LOG_TEXT("issuer", feed->issuer), LOG_NUMBER("keys", keys->count));
    key_set_release(&feed->keys);
    keys->references++;
    feed->keys = keys;
    feed->content = content;
    ring->version++;
}

static bool is_due(const struct key_feed *feed)
{
    int64_t wait_ms = feed->failures && feed->retry_ms < feed->refresh_ms ? feed->retry_ms : feed->refresh_ms;
    return (!feed->keys && !feed->failures) || clock_steady_ms() - feed->fetched_ms >= wait_ms;
}

static void refresh(void *context)
{
    struct keyring *ring = context;
    LOCKED(&ring->mutex);
    for (struct key_feed *feed = ring->feeds; feed && !latch_is_set(&ring->stopping); feed = feed->next) {
        if (feed->edition < ring->edition) { /* keys that nobody refreshes must not come back into use */
            key_set_release(&feed->keys);
            feed->keys = NULL;
        } else if (!feed->fetching && is_due(feed)) {
            fetch(feed);
        }
    }
}

/* With the mutex held. */
static void wake_refresher(struct keyring *ring)
{
    if (ring->started && ring->feeds && !ring->refresher)
        ring->refresher = ticker_start("jwks", SECOND_MS, refresh, ring);
    if (ring->refresher)
        ticker_poke(ring->refresher);
}

struct keyring *keyring_new(void)
{
    return must_alloc(sizeof(struct keyring));
}

void keyring_start(struct keyring *ring)
{
    LOCKED(&ring->mutex);
    ring->started = true;
    wake_refresher(ring);
}

void keyring_free(struct keyring *ring)
{
    latch_set(&ring->stopping);
    ticker_stop(ring->refresher);
    for (struct key_feed *feed = ring->feeds; feed; feed = feed->next)
        key_set_release(&feed->keys);
    map_release(&ring->by_origin);
    arena_release(&ring->arena);
    free(ring);
}

struct key_feed *keyring_feed(struct keyring *ring, const struct token_rule *rule, uint64_t edition)
{
    SCOPED(heap_release)
    char *name = must_printf("%s %s", rule->jwks.url, rule->jwks.ca_file ? rule->jwks.ca_file : "");
    LOCKED(&ring->mutex);
    struct key_feed *feed = map_get(&ring->by_origin, slice_of(name));
    if (!feed) {
        struct arena *arena = &ring->arena;
        feed = arena_alloc(arena, sizeof *feed);
        *feed = (struct key_feed){
            .ring = ring,
            .issuer = arena_text(arena, slice_of(rule->issuer)),
            .url = arena_text(arena, slice_of(rule->jwks.url)),
            .ca_file = rule->jwks.ca_file ? arena_text(arena, slice_of(rule->jwks.ca_file)) : NULL,
            .is_loopback = rule->jwks.is_loopback,
            .next = ring->feeds,
        };
        ring->feeds = feed;
        map_put(&ring->by_origin, slice_of(arena_text(arena, slice_of(name))), feed);
    }
    if (feed->edition != edition || rule->jwks.refresh_ms < feed->refresh_ms)
        feed->refresh_ms = rule->jwks.refresh_ms;
    feed->edition = edition;
    return feed;
}

void keyring_settle(struct keyring *ring, uint64_t edition)
{
    LOCKED(&ring->mutex);
    ring->edition = edition;
    wake_refresher(ring);
}

uint64_t keyring_version(const struct keyring *ring)
{
    return ring->version;
}

struct key_set *key_feed_keys(struct key_feed *feed)
{
    LOCKED(&feed->ring->mutex);
    if (feed->keys)
        feed->keys->references++;
    return feed->keys;
}

enum renewal key_feed_renew(struct key_feed *feed, const struct key_set *seen, uint64_t asker, bool may_wait)
{
    LOCKED(&feed->ring->mutex);
    /* Nobody queues behind an issuer that is down, or its outage would tie up every waiting thread. */
    while (feed->keys == seen && feed->fetching && !feed->failures) {
        if (!may_wait)
            return RENEWAL_MUST_WAIT;
        pthread_cond_wait(&feed->ring->fetched, &feed->ring->mutex);
    }
    int64_t now_ns = clock_steady_us() * 1000;
    struct pace *ration = &feed->askers[asker % ASKER_BUCKETS];
    if (feed->keys == seen && !feed->fetching && pace_wait_ns(ration, asker_rate, now_ns) <= 0) {
        if (pace_wait_ns(&feed->renewals, renewal_rate, now_ns) > 0)
            return RENEWAL_BUSY;
        if (!may_wait)
            return RENEWAL_MUST_WAIT;
        pace_take(ration, asker_rate, now_ns);
        pace_take(&feed->renewals, renewal_rate, now_ns);
        fetch(feed);
    }
    return feed->keys == seen ? RENEWAL_NONE : RENEWAL_DONE;
}
