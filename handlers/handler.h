/* What a handler sees: a request that has passed its route's access rule, and a reply to fill in. */
#pragma once

#include "lib/base/uuid.h"
#include "lib/gateway/gateway.h"

enum access {
    ACCESS_NOBODY, /* so that a row which forgets its access serves no one */
    ACCESS_PUBLIC,
    ACCESS_OPTIONAL, /* no credential is needed, but one that is given is judged */
    ACCESS_CLIENT,   /* any good credential */
    ACCESS_WRITE,    /* these three are grants on the path's {table} */
    ACCESS_READ,
    ACCESS_DOWNLOAD,
    ACCESS_SIGNED, /* as ACCESS_WRITE, for the path's {client}, once the body has proved to bear its signature
                    */
    ACCESS_ADMIN,
};

struct request;

/* Either sets the reply or defers it, and returns true; or returns false, and *err becomes the problem. */
typedef bool handler_fn(struct request *request, struct error *err);

/* Where a handler runs. Each kind has threads of its own, so a store that hangs holds up only the last. */
enum lane {
    LANE_LOOP,  /* it never waits */
    LANE_QUICK, /* it may wait for a moment, as for the state's disk */
    LANE_SLOW,  /* it waits for a store or a network, or works through a backlog */
};

struct route {
    const char *method;
    const char *path; /* may hold {table}, and one of {name} for a segment or {name...} for the rest */
    enum access access;
    handler_fn *handle;
    enum lane lane;
    const char *summary;
    const char *parameters; /* those that the query takes, between spaces; a near miss of one is refused */
};

/* The running server, as handlers see it. Fixed while requests are served. */
struct app {
    struct gateway *gateway;
    const struct route *routes; /* ends at an empty row */
    const char *public_url;     /* the setting, or else the address in use; no final slash */
    struct latch stopping;      /* set by SIGTERM; it cancels long work */
    struct budget
        unproven; /* the part of the memory budget for bodies whose signature is yet to be checked */
    struct pool *slow_lane;
    struct health *health;
    struct idempotency *idempotency;
    struct usage *usage;
    struct pulls *pulls;
    struct publisher *publisher;
    struct eraser *eraser;
};

/* A body that is too large to hold. The reply pulls from it, off the loop, as fast as the client reads. */
struct stream {
    uint64_t size;
    /* Appends at least one byte, and no more than `max`, from `offset`. May block. */
    bool (*read)(struct stream *stream, uint64_t offset, size_t max, struct buf *out, struct error *err);
    /* Optional: called on the loop when the reply ends, whole or not. */
    void (*end)(struct stream *stream, bool whole);
};

enum { REPLY_MAX_HEADERS = 20 };

struct reply {
    unsigned status;
    const char *content_type;
    struct field headers[REPLY_MAX_HEADERS];
    size_t header_count;
    struct buf body;
    struct stream *stream; /* in place of `body`; lives in the request's arena */
};

/* Threads: one at a time. It and all that it points to last until the reply has been sent. */
struct request {
    struct app *app;
    struct catalog *catalog;
    struct arena arena;
    struct reservation reservation;
    struct uuid id;
    int64_t time_ms;

    const struct route *route;
    const char *method;           /* as sent, which may be another than the route's */
    bool is_head;                 /* it is handled as a GET, and the body is not sent */
    struct fields headers, query; /* the query is decoded */
    struct caller caller;         /* `client` is NULL if no credential was needed */
    const struct table *table;    /* the path's {table} */
    const char *name;             /* the path's {name}, decoded */
    bool ends_in_slash;           /* of the path, which a page's relative links depend on */
    struct buf body;

    struct reply reply;

    /* For the log line. `cause` is for the operator, and holds nothing from a record. */
    size_t accepted, rejected;
    const char *cause;

    /* See request_defer(). */
    handler_fn *resume_with;
    void *handler_state;
    void (*wake)(struct request *request);
};

/* NULL if absent. A header's name is in any letter case. */
const char *request_header(const struct request *request, const char *name);
const char *request_query(const struct request *request, const char *name);

/* Leave *out alone if the parameter is absent, and fail with ERROR_INVALID if it is malformed. */
bool request_query_bool(const struct request *request, const char *name, bool *out, struct error *err);
bool request_query_int(const struct request *request, const char *name, int64_t min, int64_t max,
                       int64_t *out, struct error *err);
bool request_query_choice(const struct request *request, const char *name, const char *const *choices,
                          int *out, struct error *err); /* the index in `choices`, which end at NULL */
bool request_query_time(const struct request *request, const char *name, int64_t *out, struct error *err);

/* For what cannot be undone, where a misspelt dry_run or bound must not be passed over: fails unless each
 * parameter is one of the route's, and is given once. */
bool request_check_query(const struct request *request, struct error *err);

/* The body as a JSON object that the arena owns; an empty body is {}. Otherwise NULL and ERROR_INVALID. */
json_t *request_json(struct request *request, struct error *err);

/* Holds the reply back until request_resume() is called, once and from any thread, even before the handler
 * has returned. `next` then runs on the loop, as a handler. Only for LANE_LOOP. */
void request_defer(struct request *request, handler_fn *next, void *state);
void request_resume(struct request *request);

/* These return true, so that a handler can end on them. reply_json() takes the reference. */
bool reply_json(struct request *request, unsigned status, json_t *body);
bool reply_bytes(struct request *request, unsigned status, const char *content_type, struct slice body);

/* A page at the gateway's root, whose links start with "./" so that they hold under a proxy's prefix. */
bool reply_page(struct request *request, struct slice html);

/* For a reply that grows with the gateway, and so is never built whole outside the memory budget. After
 * reply_json() with an object that has members, the first adds an empty list to it, and the second adds to
 * that list. The second takes the reference; it fails if memory is short, or with *err as it is for NULL. */
void reply_list(struct request *request, const char *key);
bool reply_item(struct request *request, json_t *item, struct error *err);

/* Adds a member, whose value is JSON text, to a reply that is an object with members. */
void reply_member(struct request *request, const char *key, const char *json);

/* `name` and `value` must last as long as the request. */
void reply_header(struct request *request, const char *name, const char *value);
