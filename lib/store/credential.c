#include "lib/store/credential.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"

#define RENEWAL_MARGIN_MS (5 * MINUTE_MS)
#define FETCH_GAP_MS SECOND_MS           /* the least time between two fetches */
#define DISTRUST_GAP_MS (10 * SECOND_MS) /* so that a store that refuses every token causes few fetches */

/* Called with the mutex, which it gives up during the fetch. */
static void renew(struct credential_source *source)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct credential fresh = {0};
    struct error failure;
    source->fetching = true;
    pthread_mutex_unlock(&source->mutex);
    bool fetched = source->fetch(source, &arena, &fresh, &failure);
    pthread_mutex_lock(&source->mutex);
    source->fetching = false;
    pthread_cond_broadcast(&source->fetched);
    int64_t now_ms = clock_now_ms();
    if (!fetched) {
        source->failure = failure;
        source->renew_at_ms = now_ms + FETCH_GAP_MS;
        if (now_ms < source->usable_until_ms) /* no caller fails yet, so nobody else will say it */
            log_event(LOG_WARNING, "credential_not_renewed", LOG_TEXT("message", failure.message));
        return;
    }
    int64_t margin_ms = MIN((fresh.expires_ms - now_ms) / 2, RENEWAL_MARGIN_MS);
    fresh.generation = source->current.generation + 1;
    source->current = fresh;
    /* One that seems to have expired already is still tried, as our clock may be the wrong one. */
    source->renew_at_ms = MAX(fresh.expires_ms - margin_ms, now_ms + FETCH_GAP_MS);
    source->usable_until_ms = MAX(fresh.expires_ms - margin_ms / 10, source->renew_at_ms);
    arena_release(&source->arena);
    source->arena = arena;
    arena = (struct arena){0};
}

static const char *copy_of(struct arena *arena, const char *text)
{
    return text ? arena_text(arena, slice_of(text)) : NULL;
}

bool credential_get(struct credential_source *source, struct arena *arena, struct credential *out,
                    struct error *err)
{
    if (!source->fetch) {
        *out = source->current;
        return true;
    }
    LOCKED(&source->mutex);
    while (source->fetching && clock_now_ms() >= source->usable_until_ms)
        pthread_cond_wait(&source->fetched, &source->mutex);
    int64_t now_ms = clock_now_ms();
    if (!source->fetching && now_ms >= source->renew_at_ms) {
        renew(source);
        now_ms = clock_now_ms();
    }
    if (now_ms >= source->usable_until_ms)
        return fail(err, ERROR_UNAVAILABLE, "cannot get a credential: %s", source->failure.message);
    *out = source->current;
    out->id = copy_of(arena, out->id);
    out->secret = copy_of(arena, out->secret);
    out->token = copy_of(arena, out->token);
    return true;
}

bool credential_distrust(struct credential_source *source, const struct credential *used)
{
    if (!source->fetch)
        return false;
    LOCKED(&source->mutex);
    int64_t now_ms = clock_now_ms();
    if (used->generation != source->current.generation || now_ms >= source->usable_until_ms)
        return true;
    if (now_ms - source->distrusted_at_ms < DISTRUST_GAP_MS)
        return false;
    source->distrusted_at_ms = now_ms;
    source->renew_at_ms = source->usable_until_ms = 0;
    return true;
}

void credential_source_release(struct credential_source *source)
{
    arena_release(&source->arena);
}
