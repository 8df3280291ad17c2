/* Who sent and fetched what. Events are gathered in memory, land in batches in a store, and
 * are rolled up from there into monthly figures. */
#pragma once

#include "lib/ingest/ingest.h"
#include "lib/policy/expectation.h"

enum usage_action { USAGE_UPLOAD, USAGE_PULL, USAGE_REPLAY, USAGE_DOWNLOAD };

enum usage_outcome {
    USAGE_FAILED,     /* nothing is promised: a 5xx, a used-up quota, a download that broke off */
    USAGE_OK,         /* landed, buffered or downloaded whole */
    USAGE_SPLIT,      /* some records landed */
    USAGE_UNREADABLE, /* 400 */
    USAGE_INVALID,    /* 422 */
};

struct usage_event {
    struct uuid id;
    int64_t time_ms;
    const char *table, *client; /* names from the operator's files, as they become labels */
    enum usage_action action;
    enum usage_outcome outcome;
    size_t records, bytes; /* that landed, or were downloaded */
    size_t refused;        /* records at fault */
};

/* Reads the "usage" setting, and becomes the gateway's observer. It touches no file. */
struct usage *usage_open(struct gateway *gateway, struct error *err);

/* For the server: writes events and rolls them up in the background. A command leaves this out: its events
 * wait in the spool until usage_close() sends them on. */
bool usage_start(struct usage *usage, struct error *err);

/* Writes what is pending. Call it after the last usage_record() and before the gateway goes. NULL is fine. */
void usage_close(struct usage *usage);

/* Copies the event, and moves the records, bytes and last-delivery metrics. Never blocks. Threads: any. */
void usage_record(struct usage *usage, const struct usage_event *event);

/* Whether events are kept. If not, only the metrics move. */
bool usage_keeps_events(const struct usage *usage);

struct punctuality {
    int64_t last_delivery_ms;  /* to any replica, as far as this one knows; 0 for never */
    int64_t expected_since_ms; /* when the table was first seen with an expect_every */
    bool overdue;              /* nothing has come within the table's expect_every */
};

/* None blocks. The last sets the gauges of every table and client in the catalog, and of no other. */
struct punctuality usage_punctuality(struct usage *usage, const struct table *table);
struct punctuality usage_client_punctuality(struct usage *usage, const struct client *client,
                                            const struct expectation *expectation);
void usage_set_gauges(struct usage *usage, const struct catalog *catalog);
