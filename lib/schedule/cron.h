/* Cron expressions in UTC: five fields as in crontab(5), or six or seven as in Quartz. Threads: any. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/slice.h"

/* The values that a field allows, as bits counted from the field's least value. */
struct cron_set {
    uint64_t bits[4];
};

/* Holds no pointer, so it may be copied. Its members are the module's own. */
struct cron {
    struct cron_set seconds, minutes, hours, days, months, weekdays, years;
    bool either_day;      /* crontab's rule for when both day fields are given */
    bool from_month_end;  /* L: `day` counts back from the last */
    bool nearest_weekday; /* W */
    int day;              /* for L and W */
    int week;             /* n for "#n", -1 for a weekday's L, and otherwise 0 */
};

/* Errors are ERROR_CONFIG and name the field. An expression that can never fire is one. */
bool cron_parse(struct slice text, struct cron *out, struct error *err);

/* The first firing later than `after_ms`. False if there is none before the year 2200. */
bool cron_next(const struct cron *cron, int64_t after_ms, int64_t *next_ms);
