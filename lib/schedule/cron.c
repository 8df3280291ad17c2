#include "lib/schedule/cron.h"

#include <ctype.h>

#include "lib/base/clock.h"

enum { FIRST_YEAR = 1970, LAST_YEAR = 2199, SUNDAY = 0, SATURDAY = 6, LAST_WEEK = -1 };

struct field {
    const char *name;
    int min, max;
    int cycle;         /* how many different values it has; 0 if a range may not wrap round */
    const char *words; /* three letters for each value, from `min` */
};

#define WEEKDAY_WORDS "SUNMONTUEWEDTHUFRISAT"

static const struct field second_field = {"second", 0, 59, 60};
static const struct field minute_field = {"minute", 0, 59, 60};
static const struct field hour_field = {"hour", 0, 23, 24};
static const struct field day_field = {"day of month", 1, 31, 31};
static const struct field month_field = {"month", 1, 12, 12, "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"};
static const struct field quartz_weekday_field = {"day of week", 1, 7, 7, WEEKDAY_WORDS};
static const struct field crontab_weekday_field = {"day of week", 0, 7, 7, WEEKDAY_WORDS};
static const struct field year_field = {"year", FIRST_YEAR, LAST_YEAR, 0};

static const struct {
    const char *name, *meaning;
} shorthands[] = {
    {"@hourly", "0 * * * *"},  {"@daily", "0 0 * * *"},  {"@midnight", "0 0 * * *"}, {"@weekly", "0 0 * * 0"},
    {"@monthly", "0 0 1 * *"}, {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"},
};

static void set_add(struct cron_set *set, int index)
{
    set->bits[index / 64] |= UINT64_C(1) << index % 64;
}

static bool set_has(const struct cron_set *set, int index)
{
    return set->bits[index / 64] >> index % 64 & 1;
}

/* Shortens *text to what precedes the mark, if it has one. */
static bool cut_at(struct slice *text, char mark, struct slice *after)
{
    const char *found = memchr(text->ptr, mark, text->len);
    if (!found)
        return false;
    *after = slice_after(*text, (size_t)(found - text->ptr) + 1);
    text->len = (size_t)(found - text->ptr);
    return true;
}

static bool cut_last(struct slice *text, char letter)
{
    bool found = text->len && toupper((unsigned char)text->ptr[text->len - 1]) == letter;
    text->len -= found;
    return found;
}

static bool parse_value(const struct field *field, struct slice text, int *out, struct error *err)
{
    int64_t value = -1;
    if (!slice_to_int(text, &value))
        for (int i = 0; field->words && i < field->cycle; i++)
            if (slice_equal_nocase(text, (struct slice){field->words + 3 * i, 3}))
                value = field->min + i;
    if (value < field->min || value > field->max)
        return fail(err, ERROR_CONFIG, "the %s must be from %d to %d, not \"%.*s\"", field->name, field->min,
                    field->max, SLICE_ARG(text));
    *out = (int)value;
    return true;
}

/* One of "*", "a" and "a-b", with or without "/step". */
static bool parse_range(const struct field *field, struct slice text, struct cron_set *set, struct error *err)
{
    int first = field->min, last = field->max, step = 1;
    struct slice step_text, last_text;
    bool stepped = cut_at(&text, '/', &step_text);
    if (stepped && !parse_value(&(struct field){"step", 1, field->max}, step_text, &step, err))
        return fail_within(err, "in the %s", field->name);
    if (cut_at(&text, '-', &last_text)) {
        if (!parse_value(field, text, &first, err) || !parse_value(field, last_text, &last, err))
            return false;
    } else if (!slice_equal(text, SLICE("*")) && (text.len || !stepped)) {
        if (!parse_value(field, text, &first, err))
            return false;
        last = stepped ? last : first;
    }
    if (last < first && !field->cycle)
        return fail(err, ERROR_CONFIG, "a range of years must run forwards");
    last += last < first ? field->cycle : 0;
    for (int value = first; value <= last; value += step)
        set_add(set, field->cycle ? (value - field->min) % field->cycle : value - field->min);
    return true;
}

static bool parse_list(const struct field *field, struct slice text, struct cron_set *set, struct error *err)
{
    for (struct slice rest; cut_at(&text, ',', &rest); text = rest)
        if (!parse_range(field, text, set, err))
            return false;
    return parse_range(field, text, set, err);
}

/* A list, or one of "L", "L-3", "15W", "LW" and "L-3W". */
static bool parse_quartz_days(struct slice text, struct cron *cron, struct error *err)
{
    cron->nearest_weekday = cut_last(&text, 'W');
    cron->from_month_end = text.len && toupper((unsigned char)text.ptr[0]) == 'L';
    if (!cron->from_month_end)
        return cron->nearest_weekday ? parse_value(&day_field, text, &cron->day, err)
                                     : parse_list(&day_field, text, &cron->days, err);
    if (text.len > 1 && text.ptr[1] != '-')
        return fail(err, ERROR_CONFIG, "in the day of month, L stands alone, or as in LW or L-3");
    return text.len == 1 ||
           parse_value(&(struct field){"offset from L", 0, 30}, slice_after(text, 2), &cron->day, err);
}

/* A list, or one of "L", "6L" and "6#3". */
static bool parse_quartz_weekdays(struct slice text, struct cron *cron, struct error *err)
{
    struct slice week;
    if (slice_equal_nocase(text, SLICE("L")))
        text = SLICE("SAT");
    else if (cut_last(&text, 'L'))
        cron->week = LAST_WEEK;
    else if (cut_at(&text, '#', &week) &&
             !parse_value(&(struct field){"week after #", 1, 5}, week, &cron->week, err))
        return false;
    int single;
    return (!cron->week || parse_value(&quartz_weekday_field, text, &single, err)) &&
           parse_list(&quartz_weekday_field, text, &cron->weekdays, err);
}

static bool parse_quartz(const struct slice *fields, struct cron *cron, struct error *err)
{
    bool any_day = slice_equal(fields[3], SLICE("?")), any_weekday = slice_equal(fields[5], SLICE("?"));
    if (any_day == any_weekday)
        return fail(err, ERROR_CONFIG, "exactly one of the day of month and the day of week must be ?");
    return parse_list(&second_field, fields[0], &cron->seconds, err) &&
           parse_list(&minute_field, fields[1], &cron->minutes, err) &&
           parse_list(&hour_field, fields[2], &cron->hours, err) &&
           parse_quartz_days(any_day ? SLICE("*") : fields[3], cron, err) &&
           parse_list(&month_field, fields[4], &cron->months, err) &&
           parse_quartz_weekdays(any_weekday ? SLICE("*") : fields[5], cron, err) &&
           parse_list(&year_field, fields[6].len ? fields[6] : SLICE("*"), &cron->years, err);
}

static bool parse_crontab(const struct slice *fields, struct cron *cron, struct error *err)
{
    cron->either_day = fields[2].ptr[0] != '*' && fields[4].ptr[0] != '*';
    set_add(&cron->seconds, 0);
    return parse_list(&minute_field, fields[0], &cron->minutes, err) &&
           parse_list(&hour_field, fields[1], &cron->hours, err) &&
           parse_list(&day_field, fields[2], &cron->days, err) &&
           parse_list(&month_field, fields[3], &cron->months, err) &&
           parse_list(&crontab_weekday_field, fields[4], &cron->weekdays, err) &&
           parse_list(&year_field, SLICE("*"), &cron->years, err);
}

bool cron_parse(struct slice text, struct cron *out, struct error *err)
{
    text = slice_trim(text);
    for (size_t i = 0; i < COUNT_OF(shorthands); i++)
        if (slice_equal_nocase(text, slice_of(shorthands[i].name)))
            text = slice_of(shorthands[i].meaning);
    struct slice fields[7] = {0};
    size_t count = 0;
    for (; text.len; count++) {
        struct slice field = {text.ptr, 1};
        while (field.len < text.len && !isspace((unsigned char)text.ptr[field.len]))
            field.len++;
        if (count < COUNT_OF(fields))
            fields[count] = field;
        text = slice_trim(slice_after(text, field.len));
    }
    if (count < 5 || count > 7)
        return fail(err, ERROR_CONFIG, "a schedule has 5 fields (cron), or 6 or 7 (Quartz), not %zu", count);
    struct cron cron = {0};
    if (!(count == 5 ? parse_crontab : parse_quartz)(fields, &cron, err))
        return false;
    int64_t first_ms;
    if (!cron_next(&cron, -1, &first_ms))
        return fail(err, ERROR_CONFIG, "this schedule never fires: none of its months has such a day");
    *out = cron;
    return true;
}

static int days_in_month(const struct tm *date)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int year = date->tm_year + 1900;
    return days[date->tm_mon] + (date->tm_mon == 1 && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
}

/* The day that L and W pick in the month of `date`; less than 1 if it has none. */
static int picked_day(const struct cron *cron, const struct tm *date)
{
    int last = days_in_month(date), day = cron->from_month_end ? last - cron->day : cron->day;
    if (day < 1 || day > last)
        return 0;
    int weekday = (date->tm_wday + day - date->tm_mday + 5 * 7) % 7;
    if (cron->nearest_weekday && weekday == SATURDAY)
        return day == 1 ? day + 2 : day - 1;
    if (cron->nearest_weekday && weekday == SUNDAY)
        return day == last ? day - 2 : day + 1;
    return day;
}

static bool fires_on(const struct cron *cron, const struct tm *date)
{
    if (!set_has(&cron->years, date->tm_year + 1900 - FIRST_YEAR) || !set_has(&cron->months, date->tm_mon))
        return false;
    bool day = cron->from_month_end || cron->nearest_weekday ? date->tm_mday == picked_day(cron, date)
                                                             : set_has(&cron->days, date->tm_mday - 1);
    bool week = cron->week == LAST_WEEK ? date->tm_mday + 7 > days_in_month(date)
                                        : !cron->week || cron->week == (date->tm_mday + 6) / 7;
    bool weekday = week && set_has(&cron->weekdays, date->tm_wday);
    return cron->either_day ? day || weekday : day && weekday;
}

bool cron_next(const struct cron *cron, int64_t after_ms, int64_t *next_ms)
{
    int64_t time_ms = after_ms < 0 ? 0 : after_ms - after_ms % SECOND_MS + SECOND_MS;
    for (struct tm at; (at = time_fields(time_ms)).tm_year + 1900 <= LAST_YEAR;) {
        int64_t skip_ms = !fires_on(cron, &at)                  ? DAY_MS
                          : !set_has(&cron->hours, at.tm_hour)  ? HOUR_MS
                          : !set_has(&cron->minutes, at.tm_min) ? MINUTE_MS
                          : !set_has(&cron->seconds, at.tm_sec) ? SECOND_MS
                                                                : 0;
        if (!skip_ms) {
            *next_ms = time_ms;
            return true;
        }
        time_ms += skip_ms - time_ms % skip_ms;
    }
    return false;
}
