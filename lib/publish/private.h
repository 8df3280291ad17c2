/* What the parts of publishing share. */
#pragma once

#include "lib/base/digest.h"
#include "lib/publish/list.h"
#include "lib/publish/publish.h"
#include "lib/schedule/cron.h"
#include "lib/source/source.h"

#define EXTRACTS_FOLDER "published"

/* The column of a record that is no object. */
#define WHOLE_RECORD SLICE("value")

enum { EXTRACT_MAX_COLUMNS = 2000 };

struct connection;

struct publish_settings {
    const char *portal, *api_key, *ca_file; /* no portal means that publishing is not set up */
    struct strings tables;
    const char *source, *schema;
    const char *store, *schedule, *link_secret;
    int64_t link_lifetime_ms, timeout_ms;
    bool upload;
    enum { METADATA_EXTRAS, METADATA_FIELDS } metadata;
};

struct publisher {
    struct arena arena;
    struct gateway *gateway;
    struct publish_settings settings;
    struct cron schedule;
    struct source *source; /* NULL unless a schema may be published */
    struct store *store;   /* NULL only if extracts are uploaded */
    const char *public_url;
    struct latch stop;

    /* The server's. */
    struct scheduler *scheduler;
    struct ticker *ticker;
    struct pool *runners;
    _Atomic bool is_stalled;       /* the ticker's last look at the list failed */
    _Atomic int64_t owed_check_ms; /* the schedule has fired, and next does then; or 0 */

    /* The ticker's. */
    struct db *db;
    bool has_begun;
    struct catalog *seen; /* the snapshot that the datasets were last held against */

    pthread_mutex_t mutex;
    struct map running; /* by table name */
    char *link_secret;  /* once it has been read */
    json_t *old_link_secrets;
    /* What a reload has taken off the allow-list. Adding to it needs a restart. */
    bool *table_is_withdrawn; /* for each of settings.tables */
    bool source_is_withdrawn;
};

/* publish.c: opens the control list, or explains that publishing is not set up. */
struct db *publisher_db(const struct publisher *publisher, struct error *err);

/* publish_fields.c: checks the fields and sets them in the dataset. */
bool dataset_apply(struct dataset *dataset, json_t *fields, struct arena *arena, struct error *err);

/* publish_origin.c: finds a name on the allow-list, and sets the dataset's origin and exact table name.
 * A dataset that has an origin keeps to it. ERROR_INVALID only for a name that is not on the list. */
bool origin_find(struct publisher *publisher, struct dataset *dataset, struct arena *arena,
                 struct error *err);
bool origin_check_columns(struct publisher *publisher, const struct dataset *dataset, struct error *err);
/* Its chosen columns, or all, of a dataset that comes from the SQL source. */
struct rows *origin_query(const struct publisher *publisher, struct connection *connection,
                          const struct dataset *dataset, const char *condition, struct error *err);

/* publish_scope.c: sets *out to what the dataset may show now, and to whom. False if no extract can be made
 * within that, and *out then still says what must be taken back. */
bool scope_of(struct publisher *publisher, const struct dataset *dataset, struct arena *arena, json_t **out,
              struct error *err);
/* Whether an extract that was made within `earlier` may stay. */
bool scope_covers(const json_t *scope, const json_t *earlier);
bool table_drops_column(const struct table *table, struct slice name);

/* The two origins: each begins the extract and writes all of its lines. */
struct extract;
bool extract_landed(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                    struct error *err);
bool extract_source(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                    struct error *err);

/* link.c */
struct link {
    const char *url;
    int64_t expires_ms;
};

bool link_make(struct publisher *publisher, struct db *db, const char *key, struct arena *arena,
               struct link *out, struct error *err);
const char *link_base(const struct publisher *publisher, struct db *db, struct arena *arena,
                      struct error *err);

enum run_reason { RUN_DUE, RUN_ASKED };

/* run.c: brings the portal in line with one dataset, or finishes its removal, and logs the attempt.
 * False only if no attempt was made: ERROR_CONFLICT while another is. */
bool dataset_run(struct publisher *publisher, const char *table_name, enum run_reason reason,
                 struct arena *arena, struct attempt_note *out, struct error *err);
/* Deletes the dataset's extracts, but for the one under the key `spared`, which may be NULL. */
bool extracts_delete(const struct publisher *publisher, const struct dataset *dataset, const char *spared,
                     struct error *err);
