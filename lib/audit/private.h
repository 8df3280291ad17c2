/* What the parts of the trail share.
 *
 * A chain is a run of entries that one database numbered and hashed. The trail is all chains in the order of
 * their ids, and only the open one grows. A chain that moves to another database, as by a restore or on
 * joining a fleet, arrives closed, so no two databases ever continue the same one. */
#pragma once

#include "lib/audit/audit.h"
#include "lib/base/digest.h"
#include "lib/base/thread.h"

enum { AUDIT_FORMAT = 1 };

struct audit {
    struct state *state;
    struct arena arena;
    const char *host, *waiting_folder;

    struct store *store; /* NULL if there is no copy */
    const char *copy_folder;
    int64_t copy_every_ms;
    struct ticker *writer, *copier;
    bool copy_is_failing; /* the copier's */

    pthread_mutex_t queue_mutex;
    json_t *queue;          /* drafts and lists of files, for the next transaction */
    struct waiter *waiters; /* for that transaction */

    pthread_mutex_t db_mutex; /* taken before the other */
    struct db *db;
    bool has_written, is_failing;
};

/* audit.c */

/* As state_reconnect(). */
bool audit_connect(const struct audit *audit, struct db **db, struct error *err);

/* Enters what is queued or waiting. */
bool audit_flush(struct audit *audit, struct error *err);

/* chain.c */

struct chain {
    struct uuid id;
    int64_t seq;            /* of its last entry */
    struct digest_hex hash; /* likewise; empty before the first */
};

/* One line of JSON, read. Start from {0}; end with entry_release(). */
struct entry {
    struct slice line; /* borrowed */
    json_t *json;
    const char *chain, *previous, *hash;
    int64_t seq, time_ms;
};

/* False unless the line is an entry that has its own hash. */
bool entry_read(struct slice line, struct entry *out);
void entry_release(struct entry *entry);

/* The columns by which entries are found. entry_matches_row() takes a row that starts with them. */
#define ENTRY_COLUMNS "chain, seq, time_ms, id, actor, sudo_user, action, object"
bool entry_insert(struct db *db, const struct entry *entry, struct error *err);
bool entry_matches_row(const struct entry *entry, const struct db_rows *row);

/* Adds drafts and lists of files to the open chain, in one transaction. A draft that is there already is
 * passed over. */
bool chain_append(struct db *db, const json_t *drafts, struct error *err);

/* waiting.c: drafts in the state folder, for as long as the database is away. */
bool waiting_save(struct audit *audit, const json_t *drafts, struct error *err);
bool waiting_load(struct audit *audit, json_t *drafts, struct arena *arena, struct strings *paths,
                  struct error *err);

/* copy.c */
bool copy_new_entries(struct audit *audit, struct error *err);

/* Visits each line of the copy, in order. */
typedef bool copy_visitor(void *context, const char *key, struct slice line, struct error *err);
bool copy_walk(struct audit *audit, copy_visitor *visit, void *context, struct error *err);
