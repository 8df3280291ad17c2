/* The pull jobs of a gateway: their settings, their schedules and their status. */
#pragma once

#include "lib/catalog/gateway.h"

struct usage;

/* Reads "sources" and "pulls", which may be absent, and touches no file or network. The gateway must
 * outlive the result. */
struct pulls *pulls_open(struct gateway *gateway, struct error *err);

/* Where runs count what they deliver. Call it before any run; `usage` must outlive the pulls. */
void pulls_count_in(struct pulls *pulls, struct usage *usage);

/* For the server: runs the jobs on their schedules. */
bool pulls_start(struct pulls *pulls, struct error *err);

/* Ends running jobs promptly; they carry on from their checkpoints next time. NULL is fine. */
void pulls_close(struct pulls *pulls);
