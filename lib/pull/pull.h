/* The pull jobs of a gateway: their settings, their schedules and their status. */
#pragma once

#include "lib/gateway/gateway.h"
#include "lib/state/db.h"

struct pull_job;

extern const struct db_file pull_db;

/* Reads "sources" and "pulls", which may be absent, and refuses spools from a later release. It writes
 * nothing and touches no network. The gateway must outlive the result. */
struct pulls *pulls_open(struct gateway *gateway, struct error *err);

/* Reports each job that its checkpoints would stop; a fleet's only if it `connects`. It writes nothing.
 * Blocks. */
void pulls_check(const struct pulls *pulls, bool connects, struct reporter *reporter);

/* Removes the checkpoints of a job, which may have left the settings. Blocks. */
bool pulls_forget(const struct pulls *pulls, const char *name, struct error *err);

/* For the server: runs the jobs on their schedules. */
bool pulls_start(struct pulls *pulls, struct error *err);

/* Ends running jobs promptly; they carry on from their checkpoints next time. NULL is fine. */
void pulls_close(struct pulls *pulls);

/* Threads: any, for the rest. These two fail with ERROR_CONFIG for a name that the settings lack. */
const struct pull_job *pulls_job(const struct pulls *pulls, const char *name, struct error *err);
const struct source *pulls_source(const struct pulls *pulls, const char *name, struct error *err);

/* The job whose checkpoints and spools go by that name, or NULL. */
const struct pull_job *pulls_job_first_named(const struct pulls *pulls, const char *first_name);

/* {"pulls": [...]}, for one job or for NULL all of them. Each lists its newest `max_listed` failures, and as
 * many gaps. It brings their metrics up to date too. Blocks. Ownership: the caller's. */
json_t *pulls_status(const struct pulls *pulls, const struct pull_job *only, size_t max_listed,
                     struct error *err);
