#include "lib/base/clock.h"

#include <ctype.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/thread.h"

/* Less than this is the ordinary work of a time service. */
#define MIN_STEP_MS (2 * SECOND_MS)
#define STEP_DOUBTED_MS DAY_MS

/* An origin is a time of day less the time since boot, so only a step changes it. */
static struct {
    _Atomic int64_t trusted_origin_ms, wall_origin_ms;
    pthread_mutex_t mutex; /* for changing those, and for the next */
    int64_t stepped_at_ms; /* since boot */
} steps;

void (*clock_on_step)(int64_t by_ms);

static int64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

int64_t clock_now_ms(void)
{
    return read_us(CLOCK_REALTIME) / 1000;
}

/* Unlike the steady clock it counts a suspension, which is no step. */
static int64_t since_boot_ms(void)
{
    return read_us(CLOCK_BOOTTIME) / 1000;
}

__attribute__((constructor)) static void trust_the_clock(void)
{
    steps.trusted_origin_ms = steps.wall_origin_ms = clock_now_ms() - since_boot_ms();
}

static bool is_step(int64_t from_ms, int64_t to_ms)
{
    return llabs(to_ms - from_ms) >= MIN_STEP_MS;
}

static struct clock_reading read_in_doubt(void)
{
    LOCKED(&steps.mutex);
    int64_t boot_ms = since_boot_ms(), wall_ms = clock_now_ms(), origin_ms = wall_ms - boot_ms;
    if (is_step(steps.wall_origin_ms, origin_ms)) {
        if (clock_on_step)
            clock_on_step(origin_ms - steps.wall_origin_ms);
        steps.wall_origin_ms = origin_ms;
        steps.stepped_at_ms = boot_ms;
    }
    if (!is_step(steps.trusted_origin_ms, origin_ms) || boot_ms - steps.stepped_at_ms >= STEP_DOUBTED_MS)
        steps.trusted_origin_ms = steps.wall_origin_ms = origin_ms;
    return (struct clock_reading){wall_ms, steps.trusted_origin_ms + boot_ms};
}

struct clock_reading clock_read(void)
{
    int64_t wall_ms = clock_now_ms(), trusted_origin_ms = steps.trusted_origin_ms;
    if (trusted_origin_ms != steps.wall_origin_ms || is_step(trusted_origin_ms, wall_ms - since_boot_ms()))
        return read_in_doubt();
    return (struct clock_reading){wall_ms, wall_ms};
}

int64_t clock_earliest_ms(void)
{
    struct clock_reading now = clock_read();
    return MIN(now.wall_ms, now.trusted_ms);
}

int64_t clock_latest_ms(void)
{
    struct clock_reading now = clock_read();
    return MAX(now.wall_ms, now.trusted_ms);
}

int64_t clock_steady_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

int64_t clock_steady_ms(void)
{
    return clock_steady_us() / 1000;
}

static int64_t millis_of(int64_t time_ms)
{
    return (time_ms % SECOND_MS + SECOND_MS) % SECOND_MS;
}

struct tm time_fields(int64_t time_ms)
{
    /* gmtime_r takes a process-wide lock, and a busy thread asks for the same second again and again. */
    static _Thread_local struct tm fields;
    static _Thread_local time_t fields_second = INT64_MIN;
    time_t second = (time_ms - millis_of(time_ms)) / SECOND_MS;
    if (second != fields_second && gmtime_r(&second, &fields))
        fields_second = second;
    return fields;
}

static char *put_digits(char *at, int value, int width, char after)
{
    for (int i = width; i--; value /= 10)
        at[i] = (char)('0' + abs(value % 10));
    at[width] = after;
    return at + width + 1;
}

struct time_text time_format_ms(int64_t time_ms)
{
    struct time_text out = {0};
    struct tm fields = time_fields(time_ms);
    char *at = put_digits(out.text, fields.tm_year + 1900, 4, '-');
    at = put_digits(at, fields.tm_mon + 1, 2, '-');
    at = put_digits(at, fields.tm_mday, 2, 'T');
    at = put_digits(at, fields.tm_hour, 2, ':');
    at = put_digits(at, fields.tm_min, 2, ':');
    at = put_digits(at, fields.tm_sec, 2, '.');
    put_digits(at, (int)millis_of(time_ms), 3, 'Z');
    return out;
}

struct time_text time_format(int64_t time_ms)
{
    struct time_text out = time_format_ms(time_ms);
    memcpy(strchr(out.text, '.'), "Z", sizeof "Z");
    return out;
}

static bool take_one_of(struct slice *rest, const char *choices)
{
    if (!rest->len || !rest->ptr[0] || !strchr(choices, rest->ptr[0]))
        return false;
    *rest = slice_after(*rest, 1);
    return true;
}

static bool take_number(struct slice *rest, size_t width, int max, int *out)
{
    int64_t value;
    if (rest->len < width || rest->ptr[0] == '-' || !slice_to_int((struct slice){rest->ptr, width}, &value) ||
        value > max)
        return false;
    *rest = slice_after(*rest, width);
    *out = (int)value;
    return true;
}

static bool take_date(struct slice *rest, int64_t *time_ms)
{
    int year, month, day;
    if (!take_number(rest, 4, 9999, &year) || !take_one_of(rest, "-") || !take_number(rest, 2, 12, &month) ||
        !take_one_of(rest, "-") || !take_number(rest, 2, 31, &day))
        return false;
    struct tm fields = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    *time_ms = timegm(&fields) * SECOND_MS;
    return fields.tm_mon == month - 1; /* timegm rolls 30 February over into March */
}

static bool take_time_of_day(struct slice *rest, int64_t *time_ms)
{
    int hour, minute, second = 0;
    if (!take_number(rest, 2, 23, &hour) || !take_one_of(rest, ":") || !take_number(rest, 2, 59, &minute) ||
        (take_one_of(rest, ":") && !take_number(rest, 2, 60, &second)))
        return false;
    *time_ms += hour * HOUR_MS + minute * MINUTE_MS + second * SECOND_MS;
    if (!take_one_of(rest, "."))
        return true;
    struct slice fraction = slice_take_while(rest, isdigit);
    for (size_t i = 0, scale = 100; i < fraction.len && scale; i++, scale /= 10)
        *time_ms += (fraction.ptr[i] - '0') * (int64_t)scale;
    return fraction.len > 0;
}

static bool take_offset(struct slice *rest, int64_t *time_ms)
{
    if (!rest->len || take_one_of(rest, "Zz"))
        return true;
    int64_t sign = rest->ptr[0] == '-' ? -1 : 1;
    int hours, minutes = 0;
    if (!take_one_of(rest, "+-") || !take_number(rest, 2, 23, &hours) ||
        ((take_one_of(rest, ":") || rest->len) && !take_number(rest, 2, 59, &minutes)))
        return false;
    *time_ms -= sign * (hours * HOUR_MS + minutes * MINUTE_MS);
    return true;
}

bool time_parse(struct slice text, int64_t *time_ms)
{
    int64_t time;
    if (!take_date(&text, &time) ||
        (take_one_of(&text, "Tt ") && !(take_time_of_day(&text, &time) && take_offset(&text, &time))) ||
        text.len)
        return false;
    *time_ms = time;
    return true;
}

static int64_t unit_ms(struct slice name)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"ms", 1},      {"s", SECOND_MS}, {"m", MINUTE_MS},
                 {"h", HOUR_MS}, {"d", DAY_MS},    {"w", 7 * DAY_MS}};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (slice_equal(name, slice_of(units[i].name)))
            return units[i].ms;
    return 0;
}

bool duration_parse(struct slice text, int64_t *duration_ms)
{
    const int64_t longest = DAY_MS * 366 * 1000; /* so that adding one to a time cannot overflow */
    int64_t total = 0;
    text = slice_trim(text);
    size_t whole = text.len;
    do {
        struct slice digits = slice_take_while(&text, isdigit);
        slice_take_while(&text, isblank);
        int64_t unit = digits.len == whole ? SECOND_MS : unit_ms(slice_take_while(&text, isalpha));
        slice_take_while(&text, isblank);
        int64_t count;
        if (!unit || !slice_to_int(digits, &count) || count > (longest - total) / unit)
            return false;
        total += count * unit;
    } while (text.len);
    *duration_ms = total;
    return true;
}
