/* What a command shows on a terminal. */
#include "cli/command.h"
#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"

/* Returns how many characters wide the result is. */
static size_t add_harmless(struct buf *out, struct slice text)
{
    size_t width = 0;
    while (text.len) {
        const unsigned char *c = (const unsigned char *)text.ptr;
        size_t length = utf8_char_length(text);
        bool is_control = !length || c[0] < ' ' || c[0] == 0x7f || (c[0] == 0xc2 && c[1] < 0xa0);
        if (is_control)
            buf_printf(out, "\\x%02x", c[0]);
        else
            buf_add(out, (struct slice){text.ptr, length});
        width += is_control ? strlen("\\x00") : 1;
        text = slice_after(text, is_control ? 1 : length);
    }
    return width;
}

static void put_line(FILE *to, struct buf *line)
{
    buf_add_char(line, '\n');
    fputs(buf_text(line), to);
}

void print_line(FILE *to, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *text = must_vprintf(format, args);
    va_end(args);
    SCOPED(buf_release) struct buf line = {0};
    add_harmless(&line, slice_of(text));
    put_line(to, &line);
}

void print_json(json_t *json)
{
    SCOPED(buf_release) struct buf line = {0};
    document_write(&line, json);
    json_decref(json);
    put_line(stdout, &line);
}

/* A NULL row is the heading. */
static size_t add_cell(struct buf *out, const json_t *row, const char *column)
{
    const json_t *value = json_object_get(row, column);
    SCOPED(buf_release) struct buf text = {0};
    if (!row)
        for (const char *c = column; *c; c++)
            buf_add_char(&text, (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c));
    else if (json_is_string(value))
        buf_add(&text, (struct slice){json_string_value(value), json_string_length(value)});
    else if (value && !json_is_null(value))
        document_write(&text, value);
    return add_harmless(out, text.len ? buf_slice(&text) : SLICE("-"));
}

void print_table(const json_t *rows, const char *const *columns)
{
    size_t count = 0, lines = json_array_size(rows) + 1;
    while (columns[count])
        count++;
    SCOPED(heap_release) size_t *widths = must_alloc(count * sizeof *widths);
    SCOPED(buf_release) struct buf line = {0};
    for (int printing = 0; printing <= 1; printing++) {
        for (size_t r = 0; r < lines; r++, line.len = 0) {
            for (size_t c = 0; c < count; c++) {
                size_t width = add_cell(&line, r ? json_array_get(rows, r - 1) : NULL, columns[c]);
                widths[c] = width > widths[c] ? width : widths[c];
                if (c + 1 < count)
                    buf_printf(&line, "%*s", (int)(widths[c] - width + 2), "");
            }
            if (printing)
                put_line(stdout, &line);
        }
    }
}

static pthread_mutex_t progress_mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t progress_shown_ms; /* 0 while no line is showing */

void progress_show(const char *label, uint64_t done, uint64_t total)
{
    enum { BAR_WIDTH = 30, REDRAW_MS = 100 };
    int64_t now = clock_steady_ms();
    LOCKED(&progress_mutex);
    if (now - progress_shown_ms < REDRAW_MS || !isatty(STDERR_FILENO))
        return;
    progress_shown_ms = now;
    SCOPED(buf_release) struct buf line = {0};
    buf_add_text(&line, "\r\033[K");
    add_harmless(&line, slice_of(label));
    if (total) {
        double share = done < total ? (double)done / (double)total : 1;
        buf_printf(&line, " [%-*.*s] %3.0f%%", BAR_WIDTH, (int)(share * BAR_WIDTH),
                   "##############################", share * 100);
    } else {
        buf_printf(&line, " %llu", (unsigned long long)done);
    }
    fputs(buf_text(&line), stderr);
}

void progress_end(void)
{
    LOCKED(&progress_mutex);
    if (progress_shown_ms)
        fputs("\r\033[K", stderr);
    progress_shown_ms = 0;
}
