/* The audit trail: who did what, as entries that are chained by hash and copied to a store.
 * Threads: any. Calls block unless they say otherwise, so none is for a loop thread. */
#pragma once

#include <jansson.h>

#include "lib/base/uuid.h"
#include "lib/state/state.h"
#include "lib/store/store.h"

#define AUDIT_ACTIONS(X) \
    X(KEY_ADD, "key.add") \
    X(KEY_ROTATE, "key.rotate") \
    X(KEY_REVOKE, "key.revoke") \
    X(POLICY_CHANGE, "policy.change") \
    X(SCHEMA_CHANGE, "schema.change") \
    X(SETTINGS_CHANGE, "settings.change") \
    X(REJECTS_VIEW, "rejects.view") \
    X(REJECTS_REPLAY, "rejects.replay") \
    X(REJECTS_PURGE, "rejects.purge") \
    X(REJECTS_EXPIRE, "rejects.expire") \
    X(ERASURE_RUN, "erasure.run") \
    X(ERASURE_COUNT, "erasure.count") \
    X(ERASURE_UNBLOCK, "erasure.unblock") \
    X(TABLE_EXPIRE, "table.expire") \
    X(TABLE_READ, "table.read") \
    X(FILE_DOWNLOAD, "file.download") \
    X(EXTRACT_DOWNLOAD, "extract.download") \
    X(DATASET_CHANGE, "dataset.change") \
    X(DATASET_RUN, "dataset.run") \
    X(DATASET_REMOVE, "dataset.remove") \
    X(STATE_BACKUP, "state.backup") \
    X(STATE_RESTORE, "state.restore") \
    X(AUDIT_RECOVER, "audit.recover")

#define AS_AUDIT_ACTION(id, name) AUDIT_##id,
enum audit_action { AUDIT_ACTIONS(AS_AUDIT_ACTION) AUDIT_ACTION_COUNT };

extern const char *const audit_action_names[];

/* {0} is the gateway, acting by itself. The texts are borrowed, and may be NULL. */
struct actor {
    enum { ACTOR_GATEWAY, ACTOR_CLIENT, ACTOR_USER, ACTOR_LINK } type;
    const char *name, *key, *address;
};

/* Whoever runs this command. */
struct actor actor_of_process(void);

/* Nothing from a record goes into one: no value, and no hash of a value. */
struct audit_event {
    struct actor actor;
    enum audit_action action;
    const char *object; /* a table, a client, "meal/<id>" */
    struct uuid id;     /* set by audit_begin() */
};

extern const struct db_file audit_db;

/* Touches nothing. `state` must outlive it. */
struct audit *audit_open(struct state *state);

/* Reads the "audit" setting, which may be NULL. find() gives the store of the sink with that name, or for
 * NULL the usual store; it may give NULL. Without this call, nothing is copied. */
typedef struct store *store_finder(void *context, const char *sink);
bool audit_configure(struct audit *audit, json_t *setting, const struct option_scope *scope,
                     store_finder *find, void *context, struct error *err);

/* The trail of another state, with the copy of `model`, which must outlive it. */
struct audit *audit_open_like(const struct audit *model, struct state *state);

/* For the server: enters what is waiting, and copies, in the background. */
void audit_start(struct audit *audit);

/* Does both once more. For SCOPED(); NULL is fine. */
void audit_release(struct audit **reference);

/* Each of the next four takes the reference to `details`, which is a small object or NULL. */

/* For an action that is over at once, such as handing out a file. True once the entry is durable. Otherwise
 * ERROR_UNAVAILABLE, and the action must be refused. */
bool audit_enter(struct audit *audit, const struct audit_event *event, json_t *details, struct error *err);

/* The same for one that can fail or be cut short: the outcome is "started", and audit_end() enters the rest.
 */
bool audit_begin(struct audit *audit, struct audit_event *event, json_t *details, struct error *err);

/* Returns `succeeded`. If the trail is away, the entry waits in the state folder. */
bool audit_end(struct audit *audit, const struct audit_event *event, bool succeeded, json_t *details);

/* For what has been done without asking. It is entered in the background or at the close, and never blocks.
 */
void audit_note(struct audit *audit, const struct audit_event *event, json_t *details);

/* Enters each of the gateway's files that differs from what the trail last heard of it, likewise. `files` is
 * {name: {"action", "sha256", other details}}, with null for one that is gone; it is borrowed. If they are
 * `all` that there are, any other is gone. */
void audit_note_files(struct audit *audit, const json_t *files, bool all);

struct audit_filter {
    int64_t since_ms, until_ms; /* 0 is no bound */
    const char *actor;
    const char *action; /* "key.add", or "key" for all of its kind */
    const char *object; /* "meal" also finds "meal/..." */
    const char *cursor; /* the "next" of an earlier page */
    bool newest_first;
};

/* {"entries": [...], "next": cursor or null}. A wrong filter is ERROR_INVALID. Ownership: the caller's. */
json_t *audit_page(struct audit *audit, const struct audit_filter *filter, size_t max, struct error *err);

/* Checks every chain, against itself and the copy, and that some entry has the hash `expected` unless that is
 * NULL. Gives {"ok", "entries", "copied", "head", "problems": [text]}. Ownership: the caller's. */
json_t *audit_verify(struct audit *audit, const char *expected, struct error *err);

/* Takes back from the copy the entries that the trail lacks, and adds their number to *count. */
bool audit_recover(struct audit *audit, int64_t *count, struct error *err);
