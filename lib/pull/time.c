#include "lib/pull/time.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "lib/base/clock.h"

/* In a compiled pattern, a byte with one of these values is that field, and any other stands for itself. */
enum time_field { YEAR = 1, MONTH, DAY, HOUR, MINUTE, SECOND, MILLISECOND, FIELD_LIMIT };

static const struct {
    int width;
    const char *spellings[3]; /* Java's first */
} fields[FIELD_LIMIT] = {
    [YEAR] = {4, {"yyyy", "%Y", "YYYY"}}, [MONTH] = {2, {"MM", "%m"}},  [DAY] = {2, {"dd", "%d", "DD"}},
    [HOUR] = {2, {"HH", "%H"}},           [MINUTE] = {2, {"mm", "%M"}}, [SECOND] = {2, {"ss", "%S"}},
    [MILLISECOND] = {3, {"SSS"}},
};

static const struct {
    const char *name;
    struct time_style style;
} named_styles[] = {
    {"iso", {STYLE_ISO}},
    {"epoch", {STYLE_EPOCH, 1, "SECONDS"}},
    {"epoch_seconds", {STYLE_EPOCH, 1, "SECONDS"}},
    {"epoch_millis", {STYLE_EPOCH, 1000, "MILLISECONDS"}},
    {"epoch_micros", {STYLE_EPOCH, 1000000, "MICROSECONDS"}},
    {"epoch_nanos", {STYLE_EPOCH, 1000000000, "NANOSECONDS"}},
};

static bool is_field(char code)
{
    return code >= YEAR && code < FIELD_LIMIT;
}

/* 0 if the text starts with none. */
static char take_field(const char **text)
{
    for (int field = YEAR; field < FIELD_LIMIT; field++)
        for (size_t i = 0; i < COUNT_OF(fields[field].spellings); i++) {
            struct slice spelling = slice_of(fields[field].spellings[i]);
            if (spelling.len && slice_starts_with(slice_of(*text), spelling)) {
                *text += spelling.len;
                return (char)field;
            }
        }
    return 0;
}

static bool compile_pattern(const char *text, char *pattern)
{
    bool quoted = false;
    for (size_t length = 0; *text;) {
        if (*text == '\'') {
            quoted = !quoted;
            text++;
            continue;
        }
        char field = (char)(quoted ? 0 : take_field(&text));
        bool reserved = !quoted && (*text == '%' || (isalpha((unsigned char)*text) && !strchr("TZ", *text)));
        if (length == PATTERN_MAX_BYTES - 1 || (!field && (reserved || iscntrl((unsigned char)*text))))
            return false;
        pattern[length++] = (char)(field ? field : *text++);
    }
    return !quoted && strchr(pattern, YEAR) && strchr(pattern, MONTH) && strchr(pattern, DAY);
}

bool time_style_parse(const char *text, struct time_style *out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(named_styles); i++)
        if (slice_equal_nocase(slice_of(text), slice_of(named_styles[i].name))) {
            *out = named_styles[i].style;
            return true;
        }
    *out = (struct time_style){STYLE_PATTERN};
    return compile_pattern(text, out->pattern) ||
           fail(err, ERROR_CONFIG,
                "must be iso, epoch_seconds, epoch_millis, epoch_micros, epoch_nanos, or a pattern with a "
                "year, month and day, such as \"yyyy-MM-dd HH:mm:ss.SSS\" or \"%%Y%%m%%d\"");
}

static void write_pattern(const char *pattern, int64_t time_ms, char *out)
{
    struct tm at = time_fields(time_ms);
    const int values[FIELD_LIMIT] = {[YEAR] = at.tm_year + 1900,
                                     at.tm_mon + 1,
                                     at.tm_mday,
                                     at.tm_hour,
                                     at.tm_min,
                                     at.tm_sec,
                                     (int)((time_ms % SECOND_MS + SECOND_MS) % SECOND_MS)};
    for (; *pattern; pattern++) {
        int width = is_field(*pattern) ? fields[(int)*pattern].width : 1;
        if (is_field(*pattern))
            snprintf(out, (size_t)width + 1, "%0*d", width, values[(int)*pattern]);
        else
            *out = *pattern;
        out += width;
    }
}

struct bound_text time_style_write(const struct time_style *style, int64_t time_ms)
{
    struct bound_text out = {0};
    if (style->kind == STYLE_PATTERN)
        write_pattern(style->pattern, time_ms, out.text);
    else if (style->kind == STYLE_ISO)
        snprintf(out.text, sizeof out.text, "%s", time_format(time_ms).text);
    else
        snprintf(out.text, sizeof out.text, "%.0Lf",
                 floorl((long double)time_ms * (long double)style->ticks_per_second / SECOND_MS));
    return out;
}

/* What follows the pattern's end, such as a fraction of a second, is ignored. */
static bool read_pattern(const char *pattern, struct slice text, int64_t *time_ms)
{
    int64_t values[FIELD_LIMIT] = {0};
    for (; *pattern; pattern++) {
        struct slice piece = {text.ptr, is_field(*pattern) ? (size_t)fields[(int)*pattern].width : 1};
        if (piece.len > text.len ||
            (is_field(*pattern) ? !slice_to_int(piece, &values[(int)*pattern]) : *piece.ptr != *pattern))
            return false;
        text = slice_after(text, piece.len);
    }
    struct tm date = {
        .tm_year = (int)values[YEAR] - 1900, .tm_mon = (int)values[MONTH] - 1, .tm_mday = (int)values[DAY]};
    *time_ms = (timegm(&date) + values[SECOND]) * SECOND_MS + values[HOUR] * HOUR_MS +
               values[MINUTE] * MINUTE_MS + values[MILLISECOND];
    return true;
}

static bool read_epoch(int64_t ticks_per_second, struct slice text, int64_t *time_ms)
{
    int64_t ticks;
    if (slice_to_int(text, &ticks) && ticks >= 0) {
        return !__builtin_mul_overflow(ticks / ticks_per_second, SECOND_MS, time_ms) &&
               !__builtin_add_overflow(*time_ms, ticks % ticks_per_second * SECOND_MS / ticks_per_second,
                                       time_ms);
    }
    char digits[64], *end;
    snprintf(digits, sizeof digits, "%.*s", SLICE_ARG(text));
    long double exact = floorl(strtold(digits, &end) * SECOND_MS / (long double)ticks_per_second);
    if (end == digits || *end || !(fabsl(exact) < 1e15L))
        return false;
    *time_ms = (int64_t)exact;
    return true;
}

bool time_style_read(const struct time_style *style, struct value value, int64_t *time_ms)
{
    bool typed = value.type == VALUE_DATE || value.type == VALUE_TIMESTAMP || value.type == VALUE_INSTANT;
    if (!typed && style->kind == STYLE_EPOCH && read_epoch(style->ticks_per_second, value.text, time_ms))
        return true;
    if (!typed && style->kind == STYLE_PATTERN && read_pattern(style->pattern, value.text, time_ms))
        return true;
    return time_parse(value.text, time_ms);
}

void time_style_describe(const struct time_style *style, struct buf *out)
{
    for (const char *code = style->pattern; *code; code++) {
        if (is_field(*code)) {
            buf_add_text(out, fields[(int)*code].spellings[0]);
            continue;
        }
        bool is_letter = isalpha((unsigned char)*code);
        buf_add_text(out,
                     is_letter && (code == style->pattern || !isalpha((unsigned char)code[-1])) ? "'" : "");
        buf_add_char(out, *code);
        buf_add_text(out, is_letter && !isalpha((unsigned char)code[1]) ? "'" : "");
    }
}
