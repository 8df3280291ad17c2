/* A refused body, read as a replay would read it, and written again without the subjects' records. It only
 * computes. Threads: any. */
#pragma once

#include "lib/erase/job.h"

/* Start from {0}; end with body_verdict_release(). */
struct body_verdict {
    enum {
        BODY_STAYS,
        BODY_SHRINKS,    /* to `body`, which `reason` describes */
        BODY_GOES,       /* all of its records were theirs */
        BODY_GOES_UNREAD /* it cannot be parsed, and mentions them */
    } fate;
    uint64_t records;
    struct buf body;
    json_t *reason;
};

/* `reason` may be an empty object. `body` is followed by BUF_PADDING readable bytes. */
bool judge_kept_body(const struct job *job, const struct table *table, json_t *reason, struct slice body,
                     struct body_verdict *out, struct error *err);

void body_verdict_release(struct body_verdict *verdict);
