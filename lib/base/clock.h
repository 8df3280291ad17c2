/* Times are milliseconds since 1970 in UTC, and durations are milliseconds. */
#pragma once

#include <time.h>

#include "lib/base/slice.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

/* The wall clock: for dates that others read, and for what others have dated, such as tokens. */
int64_t clock_now_ms(void);

/* The wall clock can be set, rightly or wrongly. A step is doubted until it has stood for a day, and
 * meanwhile the time is one of two: `wall_ms`, or `trusted_ms`, which goes on as if there had been no step.
 * A process starts by trusting the wall clock. Threads: any. */
struct clock_reading {
    int64_t wall_ms, trusted_ms;
};

struct clock_reading clock_read(void);

/* Hears of each step. The log sets it, before main(). */
extern void (*clock_on_step)(int64_t by_ms);

/* The earlier and the later of the two. Date what is kept by the latest, and delete it, or call a period
 * over, by the earliest: then no step in either direction does that too soon. Access ends by the latest. */
int64_t clock_earliest_ms(void);
int64_t clock_latest_ms(void);

/* For deadlines and elapsed time: these never step. */
int64_t clock_steady_ms(void);
int64_t clock_steady_us(void);

struct time_text {
    char text[32];
};

/* "2026-03-01T08:15:00.123Z", and the same to the second. */
struct time_text time_format_ms(int64_t time_ms);
struct time_text time_format(int64_t time_ms);

struct tm time_fields(int64_t time_ms);

/* Reads RFC 3339, with a space for the T if wished, or a bare date. No offset means UTC. */
bool time_parse(struct slice text, int64_t *time_ms);

/* Reads "500ms", "30s", "15m", "24h", "7d", "2w", sums such as "1h30m", or a bare number of seconds. */
bool duration_parse(struct slice text, int64_t *duration_ms);
