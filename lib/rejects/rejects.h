/* Looking through the quarantine, and clearing it out. All of this blocks. Threads: any. */
#pragma once

#include "lib/audit/audit.h"
#include "lib/gateway/gateway.h"
#include "lib/quarantine/index.h"

enum { USUAL_CAUSES = 20 };

struct selection {
    struct reject_filter filter;
    struct strings ids;   /* when there are any, only these, and each must exist */
    struct latch *cancel; /* may be NULL */
    struct actor actor;   /* under whom a purge or a replay goes into the audit trail */

    /* Without `ids`, it may stop after `limit`. If there are more, *next becomes the `past_id` for those. */
    size_t limit;
    struct uuid *next;
};

/* Whether it says anything beyond its table. */
bool selection_is_narrowed(const struct selection *selection);

/* For the audit trail. Ownership: the caller's. */
json_t *selection_describe(const struct selection *selection);

/* Refreshes the index, then visits what is selected, oldest first, until visit() fails. */
typedef bool reject_visitor(void *context, const struct reject_entry *entry, struct error *err);
bool rejects_each(struct gateway *gateway, const struct selection *selection, reject_visitor *visit,
                  void *context, struct error *err);

/* {"rejects": [...], "count", "waiting", "causes": [...], "cause_count", "next": cursor or null}, newest
 * first, from the index as it stands. Ownership: the caller's, as for the next. NULL on failure. */
json_t *rejects_page(struct gateway *gateway, const struct reject_filter *filter, size_t max,
                     size_t max_causes, struct error *err);

/* The reason for the filter's id. The start of its body, or with `max_bytes` of 0 all of it, goes to *body.
 */
json_t *rejects_show(struct gateway *gateway, const struct reject_filter *filter, struct actor actor,
                     size_t max_bytes, struct buf *body, struct error *err);

/* Adds to *count as it goes, so that a failure still says how far it got. A later release's rejects
 * stay, and fail it once the others have gone. */
bool rejects_purge(struct gateway *gateway, const struct selection *selection, bool dry_run, size_t *count,
                   struct error *err);
