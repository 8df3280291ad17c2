/* Drafts from a query's columns and, where SQLite leaves one untyped, from its current row if it has one.
 * Ownership: the caller's. */
#pragma once

#include "lib/pull/job.h"

json_t *infer_json_schema(const struct pull_job *job, const struct rows *rows);

/* {"schema": ..., "table": ...}, as a Pinot controller takes them. The job need not have a time column. */
json_t *infer_pinot(const struct pull_job *job, const struct rows *rows, struct error *err);
