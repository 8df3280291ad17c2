/* What real writes have lately met. A probe shows only that its own file can be written, so the code that
 * meets a failure reports it here, and /api/check, the console and the metrics show it. Threads: any. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

#include "lib/base/error.h"

enum trouble_part { TROUBLE_SINK, TROUBLE_STATE };

/* What can fail and recover by itself. The texts are copied, and must be ones that no sender can choose. */
struct trouble_source {
    enum trouble_part part;
    const char *name; /* of the sink, or of the file in state/ */
    const char *item; /* what within it, such as a table; may be NULL */
};

#define SINK_TROUBLE(name, item) ((struct trouble_source){TROUBLE_SINK, (name), (item)})
#define STATE_TROUBLE(name) ((struct trouble_source){TROUBLE_STATE, (name)})

/* A write failed. That stands until it is cleared, since time alone mends nothing. */
void trouble_report(struct trouble_source source, const struct error *err);

/* The same, for damage that the end of an outage does not mend: trouble_clear_before() leaves it. */
void trouble_hold(struct trouble_source source, const struct error *err);

/* A write worked. While nothing is wrong this is one atomic load. */
void trouble_clear(struct trouble_source source);

/* Clears what trouble_report() was told of this part and name before that time on the steady clock. A
 * NULL name is any. */
void trouble_clear_before(enum trouble_part part, const char *name, int64_t steady_ms);

/* Visits what stands, oldest first, under a lock: the visitor must not call into this module. It returns
 * false for what no longer matters, which is then cleared. */
typedef bool trouble_visitor(void *context, struct trouble_source source, const char *message);
void trouble_each(trouble_visitor *visit, void *context);

/* A disk that hangs returns no error to report, so calls that could hang are watched:
 *     SCOPED(stall_end) struct stall stall;
 *     stall_begin(&stall, source, path);
 * One that lasts STALL_MS is trouble until it ends. Both arguments are borrowed until then. */
enum { STALL_MS = 10000 };

struct stall {
    struct trouble_source source;
    const char *path;
    int64_t began_ms;
    _Atomic int64_t due_ms;
    LIST_ENTRY(stall) link;
};

void stall_begin(struct stall *stall, struct trouble_source source, const char *path);
void stall_end(struct stall *stall);

/* Gives the call as much longer as a slow disk needs for that many bytes. */
void stall_allow(struct stall *stall, uint64_t bytes);

/* Whether any watched call is overdue. */
bool stall_any(void);
