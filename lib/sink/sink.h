/* A sink is where deliveries go: files in a store, Kafka, Pinot, or the disk buffer around any of them. */
#pragma once

#include "lib/base/origin.h"
#include "lib/record/transform.h"
#include "lib/record/violation.h"
#include "lib/schema/schema.h"
#include "lib/store/store.h"
#include "lib/table/format.h"

enum zone { ZONE_INCOMING, ZONE_BAD_FILES, ZONE_BAD_RECORDS };

extern const char *const zone_names[];

/* What a sink is asked to keep. The caller owns it, and keeps all that it points to until `done`. */
struct parcel {
    struct origin origin;
    enum zone zone;
    const char *table, *version;
    const char *key_pointer;     /* the table's `key`; may be NULL */
    const struct schema *schema; /* NULL once the records have been through the buffer */
    /* Those of that schema, for records of a table that has a typed sink. The log keeps only their id, and
     * the drain finds them again. */
    const struct columns *columns;
    const char *columns_id; /* only as read from the log; may be NULL */

    /* In ZONE_INCOMING, `records` lines of compact JSON, each ending in a newline; they are followed by
     * BUF_PADDING readable bytes. In the other zones, a body as it came, with the reason as JSON.
     * Only a sink that has a store takes content from a path. */
    struct content content;
    size_t records;
    struct slice reason;

    const char *folder;   /* in a store, where an earlier try put it; NULL leaves that to the layout */
    bool replace;         /* supersedes an earlier parcel with this id and time */
    bool is_repeat;       /* an earlier try may have stored it */
    struct latch *cancel; /* asks a sink that is slow by nature to give up; may be NULL */
    struct slice key_tag; /* opaque, and made durable with the records by the buffer: an Idempotency-Key */
};

enum outcome {
    OUTCOME_STORED,
    OUTCOME_BUFFERED,
    OUTCOME_ALREADY_THERE,
    OUTCOME_RETRY,   /* not known to be stored; another try may work */
    OUTCOME_REFUSED, /* this content will never be taken */
};

/* One parcel on its way to one sink. */
struct delivery {
    const struct parcel *parcel;
    struct arena *arena; /* lasts until `done`; a sink may use it within prepare() and submit() only */
    void (*done)(
        struct delivery *delivery); /* once, on any thread, perhaps within submit(); must not block */
    void *context;                  /* the caller's */

    /* For prepare(). refuse() takes the record's place in the parcel, and must be called in rising order. */
    bool may_wait;
    void (*refuse)(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                   const char *message);

    void *prepared;        /* the sink's, from prepare() to submit(); release it with arena_defer() */
    struct delivery *next; /* the sink's, for its queue */

    enum outcome outcome;
    const char *file;   /* set by a sink that keeps files: the key, in the arena */
    struct error error; /* for OUTCOME_RETRY and OUTCOME_REFUSED */
};

enum preparation {
    PREPARED,              /* though records may have been refused, and then no submit() follows */
    PREPARATION_MUST_WAIT, /* it needs the network first: call again with may_wait, off the loop */
    PREPARATION_FAILED,    /* delivery->error says why; the caller may try again later */
};

/* A schema that a table might get. */
struct proposal {
    const char *table, *version;
    const struct schema *schema;
    const struct transform *transform; /* may be NULL */
    struct strings clients;            /* all that there are */
};

/* A driver's own struct starts with this. sink_open() fills it in. */
struct sink {
    const struct sink_driver *driver;
    const char *name;
    struct store *store;              /* NULL unless the sink keeps files */
    const struct file_format *format; /* of its records; likewise */
    const char *layout;               /* likewise, and only in the sink that is behind any buffer */
    struct delta_lake *delta;         /* NULL unless those files are in Delta tables */
    struct sink *wrapped;             /* for a buffer, the sink behind it */
    _Atomic int64_t next_complaint_ms;
};

/* Threads: any. */
struct sink_driver {
    const char *name;
    const struct option_spec *options;
    size_t config_size;

    /* Checks the settings, and touches no disk or network: connect on first use. `config` outlives it. */
    struct sink *(*open)(const void *config, const struct option_scope *scope, struct error *err);
    void (*close)(struct sink *sink); /* ends every delivery in flight first */

    /* Optional. Stores nothing, and every sink of a table prepares before any submits. */
    enum preparation (*prepare)(struct sink *sink, struct delivery *delivery);
    void (*submit)(struct sink *sink, struct delivery *delivery); /* never blocks */

    /* A real round trip that lands nothing. Blocks. May add facts, such as a backlog, to `details`. */
    bool (*probe)(struct sink *sink, json_t *details, struct error *err);
    /* Optional. Whether it would take the records of that schema: ERROR_INVALID says why not, and any other
     * error that it cannot tell. Changes nothing. Blocks. */
    bool (*would_take)(struct sink *sink, const struct proposal *proposal, struct error *err);
    /* Optional. Removes what a parcel with this id, time and table stored. Blocks. */
    bool (*withdraw)(struct sink *sink, const struct parcel *parcel, struct error *err);
};

void sink_set_name(struct sink *sink, const char *name); /* which its metrics then go by */
void sink_close(struct sink *sink);                      /* NULL is fine */

/* Whether it needs a parcel's columns. */
static inline bool sink_is_typed(const struct sink *sink)
{
    return sink->format && sink->format->is_typed;
}

/* The sink itself, or the one behind its buffer. */
static inline struct sink *sink_direct(struct sink *sink)
{
    return sink->wrapped ? sink->wrapped : sink;
}

/* As the "type" setting names it. */
const char *sink_type(struct sink *sink);

/* For drivers: sets the outcome, counts and logs a failure, and calls `done`. */
void delivery_finish(struct sink *sink, struct delivery *delivery, enum outcome outcome);
