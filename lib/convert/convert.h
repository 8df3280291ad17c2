/* Copies a table's JSON Lines files from one sink into a typed one, so that each record arrives once however
 * often the work is cut short and begun again. It blocks. */
#pragma once

#include "lib/catalog/catalog.h"

struct conversion {
    const struct table *table;
    struct sink *from, *to; /* both keep files, and `to` is typed */
    int64_t until_ms;       /* files from this time on are left out; INT64_MAX if none was given */
    /* For a table that a job pulls into. Each file then keeps its id, by which a later pull replaces it. */
    const char *pull_client;
    /* With it: whether the latest pull of the bucket that starts then found no rows, which no sink shows. */
    bool (*find_empty)(void *context, int64_t start_ms, bool *is_empty, struct error *err);
    void *context;
    void (*show_progress)(uint64_t files_done, uint64_t files);

    uint64_t files, records; /* that this run converted */
    uint64_t files_before;   /* that earlier ones had */
    uint64_t files_pulled;   /* of buckets that the job has put in `to` itself, or found empty */
    uint64_t files_skipped;  /* whose names are not those of JSON Lines */
};

bool convert_run(struct conversion *conversion, struct error *err);

struct conversion_state {
    int64_t plans;      /* grows with each batch */
    bool is_unfinished; /* a run is at work or was cut short, and needs the source's files as they are */
};

/* Of the conversions of a table into that sink. */
bool convert_look(struct sink *to, const char *table, struct conversion_state *out, struct error *err);
