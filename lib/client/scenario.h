/* Test traffic, made from a table's examples: each scenario is a kind of request and the status it must get.
 */
#pragma once

#include "lib/client/client.h"

/* What a scenario has to work with. */
struct subject {
    const char *table;
    const struct schema *schema;
    int64_t body_bytes;
    const char *records; /* the table's pointer, or NULL */
    size_t round;        /* picks among the examples and their fields */
};

struct scenario {
    const char *name;
    long status; /* 200 stands for 202 too */
    /* Appends a body. Returns NULL, or why the table's schema does not allow this scenario. */
    const char *(*make_body)(const struct subject *subject, const struct node *example, struct buf *body);
};

extern const struct scenario scenarios[]; /* ends at an empty row */

struct trial {
    const char *skipped; /* why nothing was sent, or NULL */
    long status;
    bool passed;
    char detail[256]; /* the gateway's, if it gave one */
};

/* Sends one request. False only if no reply came. */
bool scenario_try(const struct scenario *scenario, const struct send_client *client,
                  const struct subject *subject, struct trial *trial, struct error *err);
