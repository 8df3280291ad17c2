/* Dates, times and durations, by the grammar of RFC 3339. */
#include "lib/schema/format.h"

enum { DATE_BYTES = 10, CLOCK_BYTES = 8, NOT_DIGITS = 100, DAY_MINUTES = 24 * 60 };

static int two_digits(const char *at)
{
    return is_digit(at[0]) && is_digit(at[1]) ? (at[0] - '0') * 10 + (at[1] - '0') : NOT_DIGITS;
}

bool is_date(struct slice text)
{
    static const uint8_t days[] = {31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (text.len != DATE_BYTES || text.ptr[4] != '-' || text.ptr[7] != '-')
        return false;
    int century = two_digits(text.ptr), year = two_digits(text.ptr + 2);
    int month = two_digits(text.ptr + 5), day = two_digits(text.ptr + 8);
    if (century == NOT_DIGITS || year == NOT_DIGITS || month < 1 || month > 12 || day < 1 ||
        day > days[month - 1])
        return false;
    return month != 2 || day != 29 || (year ? year : century) % 4 == 0;
}

/* Reads "08:15" as minutes, or gives -1. */
static int minute_of_day(const char *at)
{
    int hour = two_digits(at), minute = two_digits(at + 3);
    return hour < 24 && at[2] == ':' && minute < 60 ? hour * 60 + minute : -1;
}

static bool read_offset(struct slice text, int *minutes)
{
    if (text.len == 1)
        return text.ptr[0] == 'Z' || text.ptr[0] == 'z';
    if (text.len != 6 || (text.ptr[0] != '+' && text.ptr[0] != '-'))
        return false;
    int size = minute_of_day(text.ptr + 1);
    *minutes = text.ptr[0] == '-' ? -size : size;
    return size >= 0;
}

static bool check_time(struct slice text, bool naive)
{
    if (text.len < CLOCK_BYTES || text.ptr[5] != ':')
        return false;
    int minute = minute_of_day(text.ptr), second = two_digits(text.ptr + 6);
    if (minute < 0 || second > 60)
        return false;
    size_t at = CLOCK_BYTES;
    if (at + 1 < text.len && text.ptr[at] == '.' && is_digit(text.ptr[at + 1])) {
        for (at++; at < text.len && is_digit(text.ptr[at]);)
            at++;
    }
    int offset = 0;
    if (naive ? at != text.len : !read_offset(slice_after(text, at), &offset))
        return false;
    /* A leap second ends a day in UTC. */
    return second < 60 || (minute - offset + DAY_MINUTES) % DAY_MINUTES == DAY_MINUTES - 1;
}

static bool check_date_time(struct slice text, bool naive)
{
    if (text.len <= DATE_BYTES)
        return false;
    char between = text.ptr[DATE_BYTES];
    return (between == 'T' || between == 't' || between == ' ') &&
           is_date((struct slice){text.ptr, DATE_BYTES}) &&
           check_time(slice_after(text, DATE_BYTES + 1), naive);
}

bool is_time(struct slice text)
{
    return check_time(text, false);
}

bool is_naive_time(struct slice text)
{
    return check_time(text, true);
}

bool is_date_time(struct slice text)
{
    return check_date_time(text, false);
}

bool is_naive_date_time(struct slice text)
{
    return check_date_time(text, true);
}

/* One or more counts, whose units follow each other in `units` with none left out between them. */
static bool is_run_of_units(struct slice text, const char *units)
{
    const char *expected = NULL;
    for (size_t at = 0; at < text.len; at++) {
        size_t start = at;
        while (at < text.len && is_digit(text.ptr[at]))
            at++;
        const char *unit = at > start && at < text.len && text.ptr[at] ? strchr(units, text.ptr[at]) : NULL;
        if (!unit || (expected && unit != expected))
            return false;
        expected = unit + 1;
    }
    return text.len > 0;
}

bool is_duration(struct slice text)
{
    if (!slice_starts_with(text, SLICE("P")))
        return false;
    text = slice_after(text, 1);
    const char *mark = memchr(text.ptr, 'T', text.len);
    if (!mark)
        return is_run_of_units(text, "YMD") || is_run_of_units(text, "W");
    struct slice date = {text.ptr, (size_t)(mark - text.ptr)};
    return (date.len == 0 || is_run_of_units(date, "YMD")) &&
           is_run_of_units(slice_after(text, date.len + 1), "HMS");
}

static bool has_any(struct slice text, const char *characters)
{
    while (*characters && !memchr(text.ptr, *characters, text.len))
        characters++;
    return *characters != '\0';
}

/* Whether the text ends as `form` does, where '9' is any digit and '+' either sign. */
static bool ends_like(struct slice text, const char *form)
{
    size_t length = strlen(form);
    if (text.len < length)
        return false;
    for (const char *at = text.ptr + text.len - length; *form; form++, at++)
        if (*form == '9' ? !is_digit(*at) : *at != '+' && *at != '-')
            return false;
    return true;
}

const char *time_mistake(struct slice text)
{
    if (text.len < 5 || minute_of_day(text.ptr) < 0)
        return NULL;
    if (text.len == 5 || text.ptr[5] != ':')
        return "the seconds are missing";
    if (ends_like(text, "+9999"))
        return "the offset needs a colon, as in +01:00";
    if (ends_like(text, "+99"))
        return "the offset needs a colon and minutes, as in +01:00";
    if (slice_ends_with(text, SLICE("]")) || slice_ends_with(text, SLICE("UTC")))
        return "a zone's name is not allowed, only Z or an offset";
    if (has_any(text, ","))
        return "the fraction needs a point, not a comma";
    return has_any(text, " ") ? "a space is not allowed after the time" : NULL;
}

const char *date_time_mistake(struct slice text)
{
    if (text.len < DATE_BYTES || !is_date((struct slice){text.ptr, DATE_BYTES}))
        return NULL;
    return text.len == DATE_BYTES ? "the time is missing" : time_mistake(slice_after(text, DATE_BYTES + 1));
}

const char *duration_mistake(struct slice text)
{
    if (!has_any((struct slice){text.ptr, text.len < 2 ? text.len : 2}, "P"))
        return NULL;
    if (has_any(text, "-+"))
        return "a sign is not allowed";
    if (has_any(text, ".,"))
        return "a fraction is not allowed";
    if (has_any(text, "W") && has_any(text, "YMDT"))
        return "weeks cannot go with other units";
    const char *mark = memchr(text.ptr, 'T', text.len);
    struct slice date = {text.ptr, mark ? (size_t)(mark - text.ptr) : text.len};
    struct slice time = slice_after(text, date.len);
    if ((has_any(date, "Y") && has_any(date, "D") && !has_any(date, "M")) ||
        (has_any(time, "H") && has_any(time, "S") && !has_any(time, "M")))
        return "a unit between two others cannot be left out, so write 0M";
    return NULL;
}
