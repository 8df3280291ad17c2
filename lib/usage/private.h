/* What the usage_*.c files share. An event goes from the queue to the spool under state/, from there to the
 * store, and from there into the totals. Each step after the first is safe to repeat. */
#pragma once

#include "lib/base/clock.h"
#include "lib/base/metrics.h"
#include "lib/state/db.h"
#include "lib/usage/figures.h"

/* The version names a folder, "v1", in the spool and in the store, so that no release takes another's files
 * for its own. */
enum { EVENTS_FORMAT = 1 };

enum { USAGE_ACTIONS = USAGE_DOWNLOAD + 1, USAGE_OUTCOMES = USAGE_INVALID + 1 };

extern const char *const usage_action_names[USAGE_ACTIONS];
extern const char *const usage_outcome_names[USAGE_OUTCOMES];

static inline bool usage_landed_data(const struct usage_event *event)
{
    return event->action != USAGE_DOWNLOAD && event->records > 0;
}

/* A replay lands what came long ago, so it says nothing about whether the provider is still sending. */
static inline bool usage_is_delivery(const struct usage_event *event)
{
    return usage_landed_data(event) && event->action != USAGE_REPLAY;
}

/* Parquet has a folder of its own, since an engine reads every file in a table's folders as one format. */
enum events_form { EVENTS_JSONL, EVENTS_PARQUET };

struct usage_config {
    bool events;
    int form; /* enum events_form */
    const char *sink, *path;
    int64_t flush_every_ms, rollup_every_ms, spool_bytes;
};

struct usage {
    struct gateway *gateway;
    struct usage_config config;
    struct arena arena;
    struct store *store;
    struct sink *own_sink; /* under state/, when none of the gateway's keeps files */
    const char *versions_folder, *events_folder, *spool_folder; /* the first holds the second */

    pthread_mutex_t mutex; /* held for moments only, as requests take it */
    struct map meters;     /* by table */
    struct map watches;    /* by client and table */
    struct buf queue;      /* of struct usage_event, whose names are the meters' own */

    pthread_mutex_t flush_mutex; /* for `open_file` */
    struct open_file {
        char *path; /* NULL if there is none */
        int fd;
        int64_t day, bytes, events, opened_ms;
    } open_file;
    _Atomic bool has_spooled;
    _Atomic int64_t spooled_bytes; /* in closed files */
    struct ticker *flusher;        /* started with the first event, under `mutex` */

    struct usage_worker *worker;
    struct latch stopping;
};

/* usage_meters.c. The first needs usage->mutex, and points the event's names at copies that last. */
void meters_count(struct usage *usage, struct usage_event *event);
void meters_watch(struct usage *usage); /* starts the clock of each table that has an expect_every */
bool meters_recall(struct usage *usage, struct db *db, struct error *err); /* learns from the totals */
void meters_release(struct usage *usage);

/* usage_spool.c. spool_flush() empties the queue into the open file, and closes that when it is due, or at
 * once with `closes`. It returns whether a file is now ready for spool_ship(). */
void spool_count_lost(size_t events);
bool spool_flush(struct usage *usage, bool closes);
bool spool_ship(struct usage *usage, struct error *err);
const char *events_day_folder(const struct usage *usage, enum events_form form, struct slice date,
                              struct arena *arena);

/* Fails, naming the version, if `folder`'s child `name` is the folder of a later format. */
bool events_check_version(const char *folder, struct slice name, struct error *err);

/* usage_rollup.c. The caller holds USAGE_LOCK. */
#define USAGE_LOCK "usage"
enum rollup_reach { ROLLUP_RECENT_DAYS, ROLLUP_EVERY_MONTH };
bool rollup_run(struct usage *usage, struct db *db, enum rollup_reach reach, struct error *err);

/* usage_figures.c */
struct db *figures_open(const struct usage *usage, const char *name, struct error *err);

/* usage_worker.c */
void worker_start(struct usage *usage);
void worker_poke(struct usage *usage);
void worker_stop(struct usage *usage);

static inline struct slice date_of(const struct time_text *time)
{
    return (struct slice){time->text, sizeof "2026-03-01" - 1};
}
