#include <stdio.h>

#include "cli/command.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/erase/erase.h"
#include "lib/publish/publish.h"
#include "lib/pull/pull.h"
#include "lib/record/reader.h"
#include "lib/record/spelling.h"

static bool is_plain_text(struct slice line)
{
    for (size_t length; line.len; line = slice_after(line, length))
        if (!(length = utf8_char_length(line)) || (unsigned char)line.ptr[0] < ' ')
            return false;
    return true;
}

/* As pandas and spreadsheets save a whole number. Taken as text it finds nobody, and taken as a number it may
 * find someone else. */
static bool is_float_spelling(struct slice text)
{
    return is_json_number(text) &&
           (memchr(text.ptr, '+', text.len) || slice_ends_with(slice_strip_end(text, "0"), SLICE(".")));
}

/* Also of the spaces and marks that come unseen with what is copied from a page or a sheet. */
static struct slice trimmed(struct slice text)
{
    static const char *const unseen[] = {"\u00a0", "\u200b", "\u200e", "\u202f", "\ufeff"};
    for (size_t before = 0; before != text.len;) {
        before = text.len;
        text = slice_trim(text);
        for (size_t i = 0; i < COUNT_OF(unseen); i++) {
            slice_take(&text, slice_of(unseen[i]));
            text.len -= slice_ends_with(text, slice_of(unseen[i])) ? strlen(unseen[i]) : 0;
        }
    }
    return text;
}

/* A value that matches nobody would look like a finished erasure, so what cannot be meant is refused. */
static bool add_value(struct call *call, struct slice value, struct buf *values, struct error *err)
{
    value = trimmed(value);
    bool is_quoted = slice_starts_with(value, SLICE("\""));
    const struct node *string = is_quoted ? node_parse(&call->arena, value, 1, err) : NULL;
    if (!is_plain_text(value) || (is_quoted && !string))
        return fail(err, ERROR_CONFIG, "it must be one value in UTF-8, bare or as a JSON string");
    if (!is_quoted && (memchr(value.ptr, ',', value.len) || memchr(value.ptr, ';', value.len)))
        return fail(err, ERROR_CONFIG,
                    "it looks like a list or a row of cells: give each value by itself, or one that has a "
                    "comma or semicolon as a JSON string");
    if (is_float_spelling(value))
        return fail(err, ERROR_CONFIG,
                    "write a number plainly, as 42 and not 42.0, or text as a JSON string");
    value = string ? node_text(string) : value;
    buf_add(values, (struct slice){(const char *)&value, sizeof value});
    return true;
}

static bool read_lines(struct call *call, const char *path, struct buf *values, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    if (!file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, &text, err)) {
        err->kind = ERROR_CONFIG;
        return false;
    }
    struct slice rest = {arena_text(&call->arena, buf_slice(&text)), text.len}, line;
    for (size_t number = 1; slice_split(&rest, '\n', &line); number++)
        if (trimmed(line).len && !add_value(call, line, values, err))
            return fail_within(err, "%s:%zu", path, number);
    return true;
}

static bool read_order(struct call *call, struct buf *values, struct erasure_order *order, struct error *err)
{
    *order = (struct erasure_order){.tables = call_values(call, "table"),
                                    .only_counts = !call_has(call, "yes"),
                                    .blocks = call_has(call, "block"),
                                    .actor = actor_of_process()};
    if (order->blocks && call_has(call, "unblock"))
        return fail(err, ERROR_CONFIG, "give --block or --unblock, not both");
    for (size_t i = 0; i < call->arguments.count; i++)
        if (!add_value(call, slice_of(call->arguments.items[i]), values, err))
            return fail_within(err, "value %zu", i + 1);
    struct strings files = call_values(call, "from-file");
    for (size_t i = 0; i < files.count; i++)
        if (!read_lines(call, files.items[i], values, err))
            return false;
    order->values = (const void *)values->ptr;
    order->value_count = values->len / sizeof *order->values;
    return buf_check(values, err) && call_duration(call, "timeout", &order->timeout_ms, err) &&
           (order->value_count ||
            fail(err, ERROR_CONFIG, "name whom to erase, as arguments or with --from-file"));
}

static void show_progress(const json_t *status)
{
    const json_t *progress = json_object_get(status, "progress");
    const char *step = json_string_value(json_object_get(progress, "step"));
    char label[256];
    snprintf(label, sizeof label, "%s: %lld MB, files:", step ?: "waiting for another erasure",
             json_integer_value(json_object_get(progress, "bytes")) / 1000000);
    progress_show(label, (uint64_t)json_integer_value(json_object_get(progress, "files")), 0);
}

/* "meal, in landing", or as much of that as the row has. */
static const char *subject_of_row(struct call *call, const json_t *row, const char *kind)
{
    const char *parts[] = {document_string(row, "table"), kind, document_string(row, "where")};
    SCOPED(buf_release) struct buf text = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i])
            buf_printf(&text, "%s%s", text.len ? ", " : "", parts[i]);
    return arena_text(&call->arena, buf_slice(&text));
}

static void print_report(struct call *call, const json_t *status)
{
    static const char *const columns[] = {"table", "place", "where", "records", "files", NULL};
    bool only_counts = json_is_true(json_object_get(status, "dry_run"));
    json_auto_t *found = json_array();
    json_int_t unparsed = 0;
    size_t index;
    json_t *row;
    json_array_foreach (json_object_get(status, "places"), index, row) {
        json_int_t files = json_integer_value(json_object_get(row, "files"));
        if (files || json_integer_value(json_object_get(row, "records")))
            json_array_append(found, row);
        unparsed += strcmp(document_string(row, "place"), "unparsed rejects") == 0 ? files : 0;
    }
    if (json_array_size(found))
        print_table(found, columns);
    if (unparsed)
        print_line(stdout, "Rejects that cannot be parsed and mention a subject %s deleted whole: %lld.",
                   only_counts ? "will be" : "were", unparsed);
    json_array_foreach (json_object_get(status, "unreachable"), index, row)
        print_line(stdout, "Out of reach: %s: %s.", subject_of_row(call, row, ""),
                   document_string(row, "reason"));
    json_int_t records = json_integer_value(json_object_get(status, "records"));
    if (only_counts)
        print_line(stdout, "Found %lld record%s. Nothing has changed: add --yes to erase.", records,
                   records == 1 ? "" : "s");
    else
        print_line(stdout, "Erased %lld record%s%s, as erasure %s.", records, records == 1 ? "" : "s",
                   json_is_true(json_object_get(status, "block")) ? " and blocked later ones" : "",
                   document_string(status, "id"));
}

static enum exit_code report(struct call *call, json_t *status)
{
    if (call_has(call, "json"))
        print_json(json_incref(status));
    else
        print_report(call, status);
    fflush(stdout);
    size_t index;
    json_t *row;
    json_array_foreach (json_object_get(status, "places"), index, row)
        if (*document_string(row, "error"))
            print_line(stderr, "landfall: failed: %s: %s",
                       subject_of_row(call, row, document_string(row, "place")),
                       document_string(row, "error"));
    if (strcmp(document_string(status, "state"), "done") == 0)
        return EXIT_OK;
    print_line(stderr, call_has(call, "yes")
                           ? "landfall: the erasure is not finished: mend that, and run it again"
                           : "landfall: the count is not complete");
    return EXIT_FAILED;
}

static enum exit_code refuse(struct error *err)
{
    if (err->kind == ERROR_INVALID)
        err->kind = ERROR_CONFIG; /* a wrong call */
    return call_failed(err);
}

static enum exit_code carry_out(struct call *call, struct eraser *eraser, const struct erasure_order *order)
{
    struct error err;
    size_t ended;
    if (!call_has(call, "unblock")) {
        json_auto_t *status = erasure_run(eraser, order, show_progress, &err);
        progress_end();
        return status ? report(call, status) : refuse(&err);
    }
    if (!erasure_unblock(eraser, order, &ended, &err))
        return refuse(&err);
    if (call_has(call, "json"))
        print_json(json_pack("{s:b}", "unblocked", ended > 0));
    else
        print_line(
            stdout,
            ended ? "Their new records land again."
            : order->tables.count
                ? "None of them had a block in just those tables. One in all tables ends without --table."
                : "None of them was blocked.");
    return EXIT_OK;
}

static enum exit_code run_erase(struct call *call)
{
    struct error err;
    struct erasure_order order;
    SCOPED(buf_release) struct buf values = {0};
    if (!read_order(call, &values, &order, &err))
        return call_failed(&err);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    struct pulls *pulls = gateway ? pulls_open(gateway, &err) : NULL;
    struct publisher *publisher = pulls ? publisher_open(gateway, NULL, &err) : NULL;
    struct eraser *eraser = publisher ? eraser_open(gateway, pulls, publisher) : NULL;
    enum exit_code code = eraser ? carry_out(call, eraser, &order) : call_failed(&err);
    eraser_close(eraser);
    publisher_close(publisher);
    pulls_close(pulls);
    return code;
}

const struct command erase_command = {
    .name = "erase",
    .arguments = "[VALUE...]",
    .max_arguments = ANY_NUMBER,
    .summary = "Remove people from every copy that Landfall has made.",
    .description =
        "A VALUE is what a table's \"subject\" field holds for that person. Without --yes it only counts.\n"
        "If it is cut short or a place fails, run it again: it goes on where it stopped.",
    .example = "landfall erase u-17\nlandfall erase --from-file leavers.txt --block --yes",
    .flags =
        (const struct flag[]){
            {"table", "TABLE", "Only in this table. May be repeated."},
            {"from-file", "FILE", "Read values from this file, one a line; - is standard input."},
            {"yes", NULL, "Erase. It cannot be undone."},
            {"block", NULL, "Also drop their later records as they arrive."},
            {"unblock", NULL, "End such a block, and erase nothing."},
            {"timeout", "DURATION", "How long to wait for a buffer that does not move. The default is 2m."},
            FLAG_JSON,
            {0}},
    .run = run_erase,
};
