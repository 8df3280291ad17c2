/* How the SQL API writes types and times. */
#include "lib/source/snowflake.h"

#include <ctype.h>
#include <stdio.h>

#include "lib/base/clock.h"

#define SECOND_NS INT64_C(1000000000)
#define MAX_SECONDS INT64_C(10000000000000) /* far past the year 9999, and safe as milliseconds */

enum { DAY_MINUTES = 24 * 60, DAY_SECONDS = DAY_MINUTES * 60 };

enum value_type snowflake_type(const json_t *column)
{
    static const struct {
        const char *name;
        enum value_type type;
    } types[] = {
        {"fixed", VALUE_DECIMAL},
        {"decfloat", VALUE_DECIMAL},
        {"real", VALUE_FLOAT},
        {"boolean", VALUE_BOOLEAN},
        {"binary", VALUE_BINARY},
        {"date", VALUE_DATE},
        {"time", VALUE_TIME},
        {"timestamp_ntz", VALUE_TIMESTAMP},
        {"timestamp_ltz", VALUE_INSTANT},
        {"timestamp_tz", VALUE_INSTANT},
        {"variant", VALUE_JSON},
        {"object", VALUE_JSON},
        {"array", VALUE_JSON},
    };
    struct slice name = slice_of(json_string_value(json_object_get(column, "type")));
    bool whole =
        slice_equal_nocase(name, SLICE("fixed")) && json_integer_value(json_object_get(column, "scale")) == 0;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_equal_nocase(name, slice_of(types[i].name)))
            return whole ? VALUE_INTEGER : types[i].type;
    return VALUE_TEXT;
}

/* Reads "-1.25" as second -2 and 750,000,000 nanoseconds. A double would lose the last digits. */
static bool read_seconds(struct slice text, int64_t *seconds, int64_t *nanos)
{
    struct slice whole;
    if (!slice_split(&text, '.', &whole) || !slice_to_int(whole, seconds) || text.len > 9 ||
        *seconds < -MAX_SECONDS || *seconds > MAX_SECONDS)
        return false;
    *nanos = 0;
    for (size_t i = 0; i < 9; i++) {
        if (i < text.len && !isdigit((unsigned char)text.ptr[i]))
            return false;
        *nanos = *nanos * 10 + (i < text.len ? text.ptr[i] - '0' : 0);
    }
    if (whole.ptr[0] == '-' && *nanos) {
        *seconds -= 1;
        *nanos = SECOND_NS - *nanos;
    }
    return true;
}

static int spell_clock(char *at, const struct tm *fields, int64_t nanos)
{
    int length =
        sprintf(at, "%02d:%02d:%02d.%09d", fields->tm_hour, fields->tm_min, fields->tm_sec, (int)nanos);
    while (at[length - 1] == '0')
        length--;
    return length - (at[length - 1] == '.');
}

bool snowflake_spell_time(struct value *value, char room[SNOWFLAKE_TIME_BYTES])
{
    enum value_type type = value->type;
    if (type != VALUE_DATE && type != VALUE_TIME && type != VALUE_TIMESTAMP && type != VALUE_INSTANT)
        return true;
    /* A zone follows as its minutes east of UTC, plus a day's. */
    struct slice zone = value->text, count;
    int64_t seconds, nanos, zone_code = DAY_MINUTES;
    if (!slice_split(&zone, ' ', &count) || !read_seconds(count, &seconds, &nanos) ||
        (zone.len && (!slice_to_int(zone, &zone_code) || zone_code < 0 || zone_code > 2 * DAY_MINUTES)) ||
        (type == VALUE_DATE && llabs(seconds) > MAX_SECONDS / DAY_SECONDS))
        return false;
    int east = (int)zone_code - DAY_MINUTES, length = 0;
    struct tm fields = time_fields(type == VALUE_DATE ? seconds * DAY_MS : (seconds + east * 60) * SECOND_MS);
    if (type != VALUE_TIME)
        length += sprintf(room, "%04d-%02d-%02d%s", fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday,
                          type == VALUE_DATE ? "" : " ");
    if (type != VALUE_DATE)
        length += spell_clock(room + length, &fields, nanos);
    if (type == VALUE_INSTANT)
        length += sprintf(room + length, "%c%02d:%02d", east < 0 ? '-' : '+', abs(east) / 60, abs(east) % 60);
    value->text = (struct slice){room, (size_t)length};
    return true;
}
