/* The control list and the log of attempts, in state/publish.db or the fleet's database. */
#pragma once

#include <jansson.h>

#include "lib/base/arena.h"
#include "lib/base/clock.h"
#include "lib/state/lease.h"

#define ORIGIN_LANDED "landed"
#define ORIGIN_SOURCE "source"

#define LONGEST_RETRY_MS HOUR_MS

#define NO_SUCH_DATASET "no such dataset is registered"

/* What a person says about a dataset. From `accesslevel` on, stock CKAN has no such field. */
#define DATASET_FIELDS(X) \
    X(NAME, name) \
    X(TITLE, title) \
    X(NOTES, notes) \
    X(LICENSE_ID, license_id) \
    X(OWNER_ORG, owner_org) \
    X(TAG_STRING, tag_string) \
    X(ACCESSLEVEL, accesslevel) \
    X(CONTACT_NAME, contact_name) \
    X(CONTACT_EMAIL, contact_email) \
    X(RIGHTS, rights) \
    X(ACCRUALPERIODICITY, accrualperiodicity)

#define AS_FIELD_ID(id, name) FIELD_##id,
enum dataset_field { DATASET_FIELDS(AS_FIELD_ID) FIELD_COUNT };

extern const char *const dataset_field_names[FIELD_COUNT];

/* A removed dataset keeps its row, so that registering it again finds its own package. */
enum dataset_state { DATASET_ACTIVE, DATASET_REMOVING, DATASET_REMOVED };

/* Texts are never NULL, and "" is none. All of it lives in the arena that it was loaded into. */
struct dataset {
    const char *table_name, *origin;
    const char *mark; /* a UUID: it names the extracts' folder, and shows a package or resource to be ours */
    enum dataset_state state;
    const char *fields[FIELD_COUNT];
    json_t *columns; /* a list of names; empty for all */
    int64_t wanted;  /* counts edits and calls for a run */
    int64_t version; /* counts edits alone, also across a removal */

    /* The progress, which only the holder of the dataset's lease changes. */
    struct lease *lease; /* borrowed; set by the holder */
    const char *package_id, *resource_id;
    json_t *sent;        /* the fields that the portal was last given; null for one in doubt */
    json_t *scope;       /* no extract shows more than this; {} if that is not known */
    int64_t epoch;       /* in each extract's key, so that a link which has been ended never works again */
    const char *extract; /* the key of the file that the portal has */
    const char *route;   /* how it got there; "" while that is in doubt */
    int64_t renew_ms;    /* 0 if there is no link */
    int64_t served, failures, retry_ms; /* `served` is the last `wanted` that a run met */
};

static inline bool dataset_is_public(const struct dataset *dataset)
{
    return strcmp(dataset->fields[FIELD_ACCESSLEVEL], "public") == 0;
}

/* Before a change to the portal or the store, which know nothing of leases. */
static inline bool dataset_check_lease(const struct dataset *dataset, struct error *err)
{
    return !dataset->lease || !lease_is_lost(dataset->lease) ||
           fail(err, ERROR_CONFLICT, "the dataset's lease has been lost");
}

struct attempt_note {
    const char *table_name;
    int64_t time_ms;
    const char *outcome; /* published, updated, renewed, unchanged, removed or failed */
    int64_t rows;        /* -1 if the data was not read */
    const char *message;
};

/* In any state. The exact name goes before one in another letter case. ERROR_NOT_FOUND if there is none. */
bool list_load(struct db *db, const char *table_name, struct arena *arena, struct dataset *out,
               struct error *err);

/* Saves what a person sets, makes the dataset active, and calls for a run. */
bool list_register(struct db *db, const struct dataset *dataset, struct error *err);

/* Each is a transaction, which fails if the dataset's lease has been lost. */
bool list_save_progress(struct db *db, const struct dataset *dataset, struct error *err);
bool list_finish_removal(struct db *db, const struct dataset *dataset, struct error *err);
bool list_end_attempt(struct db *db, const struct dataset *dataset, const struct attempt_note *note,
                      struct error *err);

/* Calls for a run of one dataset, or for NULL of all. */
bool list_want(struct db *db, const char *table_name, struct error *err);
bool list_move(struct db *db, const char *table_name, enum dataset_state from, enum dataset_state to,
               struct error *err);

/* The names of the datasets that have work due. Ownership: the caller's. */
json_t *list_due(struct db *db, struct error *err);

/* Ownership: the caller's. For the last two, a NULL `table_name` means all. */
json_t *attempt_to_json(const struct attempt_note *note);
json_t *list_attempts(struct db *db, const char *table_name, int64_t max, struct error *err);
json_t *list_datasets(struct db *db, const char *table_name, struct error *err);

/* Small facts that the server and commands share. list_fact() gives "" for one that is not set. */
const char *list_fact(struct db *db, const char *name, struct arena *arena, struct error *err);
bool list_set_fact(struct db *db, const char *name, const char *value, bool replace, struct error *err);

/* The secrets that replicas signed links with before they joined the fleet. Ownership: the caller's. */
json_t *list_old_link_secrets(struct db *db, struct error *err);
