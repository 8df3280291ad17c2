#include "lib/decode/csv_value.h"

#include <ctype.h>
#include <stdio.h>
#include <time.h>

#include "lib/schema/format.h"

enum { DATE_BYTES = 10, MAX_DATE_TEXT = 64, TM_BASE_YEAR = 1900, FIRST_FULL_YEAR = 1000 };

bool csv_may_delimit(char c)
{
    return c > 0 && !isalnum((unsigned char)c) && !strchr("\"\r\n", c);
}

static bool take_space(struct slice *text)
{
    return slice_take(text, SLICE(" ")) || slice_take(text, SLICE("\u00a0")) ||
           slice_take(text, SLICE("\u202f"));
}

static bool take_thousands_mark(struct slice *text, char decimal_mark)
{
    return slice_take(text, decimal_mark == '.' ? SLICE(",") : SLICE(".")) || take_space(text) ||
           slice_take(text, SLICE("'")) || slice_take(text, SLICE("\u2019"));
}

/* Accountants write -5 as (5), and some of their programs as 5-. */
static bool take_minus(struct slice *text)
{
    if (slice_ends_with(*text, SLICE(")")) ? slice_take(text, SLICE("("))
                                           : slice_ends_with(*text, SLICE("-"))) {
        text->len--;
        return true;
    }
    return !slice_take(text, SLICE("+")) &&
           (slice_take(text, SLICE("-")) || slice_take(text, SLICE("\u2212")));
}

static bool add_number(struct slice text, char decimal_mark, struct buf *out)
{
    if (take_minus(&text))
        buf_add_char(out, '-');
    struct slice whole = slice_take_while(&text, isdigit);
    bool has_digits = whole.len > 0, is_grouped = false;
    bool may_group = whole.len && whole.len <= 3 && whole.ptr[0] != '0';
    while (slice_take(&whole, SLICE("0")))
        continue;
    buf_add(out, whole.len ? whole : SLICE("0"));
    for (; may_group && text.len && take_thousands_mark(&text, decimal_mark); is_grouped = true) {
        struct slice group = slice_take_while(&text, isdigit);
        if (group.len != 3)
            return false;
        buf_add(out, group);
    }
    if (slice_take(&text, (struct slice){&decimal_mark, 1})) {
        struct slice fraction = slice_take_while(&text, isdigit);
        has_digits |= fraction.len > 0;
        buf_add(out, fraction.len ? SLICE(".") : SLICE(""));
        buf_add(out, fraction);
    }
    buf_add(out, text);
    if (!is_grouped && (slice_take(&text, SLICE("E")) || slice_take(&text, SLICE("e")))) {
        if (!slice_take(&text, SLICE("+")))
            slice_take(&text, SLICE("-"));
        has_digits &= slice_take_while(&text, isdigit).len > 0;
    }
    return has_digits && !text.len;
}

bool csv_read_number(struct slice text, char decimal_mark, struct buf *out)
{
    size_t start = out->len;
    if (add_number(text, decimal_mark, out))
        return true;
    out->len = start;
    return false;
}

/* A spreadsheet saves a truth value in its user's language. */
const char *csv_boolean(struct slice text)
{
    if (slice_in_words(text, "true 1 t yes y wahr vrai verdadero verdadeiro vero waar sant sand prawda",
                       slice_equal_nocase))
        return "true";
    if (slice_in_words(text,
                       "false 0 f no n falsch faux falso onwaar falskt falsk usann fa\u0142sz FA\u0141SZ",
                       slice_equal_nocase))
        return "false";
    return NULL;
}

static const char *usual_formats[] = {
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y",
    "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y",
};

enum csv_date csv_read_date(struct slice *text, struct strings formats, struct buf *out)
{
    struct slice iso = {text->ptr, DATE_BYTES};
    if (text->len >= DATE_BYTES && is_date(iso)) {
        buf_add(out, iso);
        *text = slice_after(*text, DATE_BYTES);
        return CSV_DATE;
    }
    if (text->len >= MAX_DATE_TEXT)
        return CSV_NO_DATE;
    if (!formats.count)
        formats = (struct strings){usual_formats, COUNT_OF(usual_formats)};
    char cell[MAX_DATE_TEXT] = "", first[MAX_DATE_TEXT] = "";
    memcpy(cell, text->ptr, text->len);
    bool has_short_year = false, has_two = false;
    for (size_t i = 0; i < formats.count; i++) {
        struct tm day = {0};
        const char *end = strptime(cell, formats.items[i], &day);
        if (!end || (*end && !strchr(" T,", *end)))
            continue;
        has_short_year |= day.tm_year + TM_BASE_YEAR < FIRST_FULL_YEAR;
        char date[MAX_DATE_TEXT];
        snprintf(date, sizeof date, "%d-%02d-%02d", day.tm_year + TM_BASE_YEAR, day.tm_mon + 1, day.tm_mday);
        if (!is_date(slice_of(date)))
            continue;
        has_two |= first[0] && strcmp(first, date) != 0;
        if (!first[0]) {
            memcpy(first, date, DATE_BYTES);
            *text = slice_after(*text, (size_t)(end - cell));
        }
    }
    buf_add_text(out, first);
    return has_two ? CSV_TWO_DATES : first[0] ? CSV_DATE : has_short_year ? CSV_SHORT_YEAR : CSV_NO_DATE;
}

static bool take_word(struct slice *text, struct slice word)
{
    bool found = text->len >= word.len && slice_equal_nocase((struct slice){text->ptr, word.len}, word);
    *text = slice_after(*text, found ? word.len : 0);
    return found;
}

/* Z, UTC, +01, +0100, +01:00, or nothing. */
static bool add_offset(struct slice text, struct buf *out)
{
    if (!text.len || slice_in_words(text, "Z UTC GMT", slice_equal_nocase)) {
        buf_add_text(out, text.len ? "Z" : "");
        return true;
    }
    char sign = text.ptr[0];
    text = slice_after(text, 1);
    struct slice hours = slice_take_while(&text, isdigit), minutes = SLICE("00");
    if (hours.len == 4) {
        minutes = slice_after(hours, 2);
        hours.len = 2;
    } else if (slice_take(&text, SLICE(":"))) {
        minutes = slice_take_while(&text, isdigit);
    }
    if ((sign != '+' && sign != '-') || hours.len != 2 || minutes.len != 2 || text.len)
        return false;
    buf_printf(out, "%c%.2s:%.2s", sign, hours.ptr, minutes.ptr);
    return true;
}

static bool add_time(struct slice text, struct buf *out)
{
    struct slice hours = slice_take_while(&text, isdigit), seconds = SLICE("00"), fraction = SLICE("");
    int64_t hour = 0;
    if (hours.len > 2 || !slice_to_int(hours, &hour) || !slice_take(&text, SLICE(":")))
        return false;
    struct slice minutes = slice_take_while(&text, isdigit);
    if (slice_take(&text, SLICE(":"))) {
        seconds = slice_take_while(&text, isdigit);
        if (slice_take(&text, SLICE(".")) || slice_take(&text, SLICE(",")))
            fraction = slice_take_while(&text, isdigit);
    }
    take_space(&text);
    bool is_afternoon = take_word(&text, SLICE("PM"));
    if (is_afternoon || take_word(&text, SLICE("AM"))) {
        if (hour < 1 || hour > 12)
            return false;
        hour = hour % 12 + (is_afternoon ? 12 : 0);
        take_space(&text);
    }
    if (minutes.len != 2 || seconds.len != 2)
        return false;
    buf_printf(out, "%02d:%.2s:%.2s%s", (int)hour, minutes.ptr, seconds.ptr, fraction.len ? "." : "");
    buf_add(out, fraction);
    return add_offset(text, out);
}

bool csv_read_time(struct slice text, struct buf *out)
{
    size_t start = out->len;
    if (is_time(text) || is_naive_time(text))
        buf_add(out, text);
    else if (!add_time(text, out))
        out->len = start;
    return out->len > start;
}

bool csv_is_date_format(const char *format)
{
    enum { DAY = 1, MONTH = 2, YEAR = 4 };
    unsigned parts = 0;
    for (const char *at = format; (at = strchr(at, '%')); at += 2) {
        unsigned part = !at[1]                 ? 0
                        : strchr("de", at[1])  ? DAY
                        : strchr("mbB", at[1]) ? MONTH
                        : strchr("yY", at[1])  ? YEAR
                                               : 0;
        if (!part || parts & part)
            return false;
        parts |= part;
    }
    return parts == (DAY | MONTH | YEAR);
}
