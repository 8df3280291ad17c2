#include "lib/decode/csv_layout.h"

#include "lib/decode/csv_value.h"
#include "lib/record/spelling.h"
#include "lib/schema/format.h"

struct row {
    size_t offset, line;
    size_t cells, filled, padded;
    size_t names;    /* cells that name a property; or, if the schema has none, that could */
    bool has_number; /* in its first cell, where a title has a word */
};

/* The first rows, as one delimiter would have them. */
struct survey {
    struct csv_names *names;
    struct shape *shape; /* NULL unless it has properties */
    struct row rows[CSV_HEAD_ROWS];
    size_t count;
    bool is_in_row;
};

static int is_never_space(unsigned char c)
{
    (void)c;
    return false;
}

void csv_parser_open(struct csv_parser *parser, const struct csv_layout *layout, unsigned char options)
{
    csv_init(parser, options | CSV_REPALL_NL);
    csv_set_delim(parser, (unsigned char)layout->delimiter);
    csv_set_space_func(parser, layout->is_padded ? NULL : is_never_space);
}

static bool has_letter(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (is_letter(text.ptr[i]) || !is_ascii(text.ptr[i]))
            return true;
    return false;
}

static void on_cell(void *bytes, size_t length, void *context)
{
    struct survey *survey = context;
    struct row *row = &survey->rows[survey->count];
    struct slice cell = {length ? bytes : "", length}, name = slice_strip(cell, " \t\r\n\"");
    bool is_first = row->cells++ == 0, ignored = false;
    if (!name.len)
        return;
    row->padded += is_first || cell.ptr[0] == ' ';
    row->filled++;
    row->has_number |= is_first && is_json_number(name);
    row->names += survey->shape
                      ? csv_first_property(survey->names, survey->shape, &name, &ignored).ptr != NULL
                      : has_letter(name);
}

static void on_row(int terminator, void *context)
{
    (void)terminator;
    struct survey *survey = context;
    survey->is_in_row = false;
}

static struct slice take_line(struct slice *text)
{
    size_t length = 0;
    while (length < text->len && text->ptr[length] != '\n' && text->ptr[length] != '\r')
        length++;
    struct slice line = {text->ptr, length};
    *text = slice_after(*text, length);
    slice_take(text, SLICE("\r"));
    slice_take(text, SLICE("\n"));
    return line;
}

static bool is_plainly_header(const struct survey *survey, const struct row *row)
{
    return survey->shape && row->names > 1 && row->names == row->filled;
}

/* Not strictly, since a title is free text. Empty rows are left out. */
static void take_survey(struct survey *survey, struct slice head, struct csv_layout start)
{
    struct csv_parser parser;
    csv_parser_open(&parser, &start, 0);
    survey->count = 0;
    survey->is_in_row = false;
    struct slice rest = slice_after(head, start.header_offset);
    for (size_t line = start.header_line; rest.len && survey->count < CSV_HEAD_ROWS; line++) {
        struct row *row = &survey->rows[survey->count];
        if (!survey->is_in_row)
            *row = (struct row){(size_t)(rest.ptr - head.ptr), line};
        survey->is_in_row = true;
        struct slice text = take_line(&rest);
        csv_parse(&parser, text.ptr, text.len, on_cell, on_row, survey);
        if (rest.len)
            csv_parse(&parser, "\n", 1, on_cell, on_row, survey);
        else
            csv_fini(&parser, on_cell, on_row, survey);
        if (survey->is_in_row)
            continue;
        survey->count += row->filled > 0;
        if (is_plainly_header(survey, row))
            break;
    }
    csv_free(&parser);
}

/* The first of the rows that name the most properties. */
static const struct row *header_by_names(const struct survey *survey)
{
    const struct row *best = NULL;
    for (const struct row *row = survey->rows; row < survey->rows + survey->count; row++)
        if (row->names > (best ? best->names : 0))
            best = row;
    return best;
}

static size_t count_alike_below(const struct survey *survey, const struct row *row)
{
    size_t alike = 0;
    for (const struct row *other = row + 1; other < survey->rows + survey->count; other++)
        alike += other->cells == row->cells;
    return alike;
}

/* The first row that is mostly words, and as wide as most of the rows below it. */
static const struct row *header_by_width(const struct survey *survey)
{
    const struct row *end = survey->rows + survey->count;
    for (const struct row *row = survey->rows; row < end; row++) {
        size_t below = (size_t)(end - row - 1), alike = count_alike_below(survey, row);
        bool is_named = row->names && row->filled > 1 && 2 * row->filled > row->cells;
        if (is_named && (2 * alike > below || survey->count == 1))
            return row;
    }
    return NULL;
}

static struct csv_layout layout_at(const struct survey *survey, const struct row *header, char delimiter)
{
    struct csv_layout layout = {delimiter, header->filled > 1 && header->padded == header->filled,
                                header->offset, header->line};
    for (const struct row *row = survey->rows; row < header && !layout.record_line; row++)
        if (row->filled > 1 && row->cells == header->cells &&
            (row->has_number || row->filled >= header->filled))
            layout.record_line = row->line;
    return layout;
}

/* Excel's "sep=;", which it puts in quotes, or pads to a row's width, when it saves the file again. */
static char stated_delimiter(struct slice line)
{
    slice_take(&line, SLICE("\""));
    if (!slice_take(&line, SLICE("sep=")) && !slice_take(&line, SLICE("SEP=")))
        return 0;
    if (!line.len || !csv_may_delimit(line.ptr[0]))
        return 0;
    return line.ptr[0];
}

bool csv_find_layout(struct slice head, const char *delimiters, struct csv_names *names, struct shape *shape,
                     struct csv_layout *out)
{
    struct csv_layout start = {delimiters[0], .header_line = 1};
    struct slice rest = head;
    char stated[] = {stated_delimiter(take_line(&rest)), '\0'};
    if (stated[0]) {
        delimiters = stated;
        start = (struct csv_layout){stated[0], false, (size_t)(rest.ptr - head.ptr), 2};
    }
    *out = start;
    struct survey survey = {names, shape_declared_key(shape, 0).ptr ? shape : NULL};
    size_t best_names = 0, best_rows = 0;
    for (; *delimiters; delimiters++) {
        start.delimiter = *delimiters;
        take_survey(&survey, head, start);
        const struct row *header = survey.shape ? header_by_names(&survey) : header_by_width(&survey);
        if (!header)
            continue;
        /* With no names to go by, a record whose text has commas would pass for a wider header. */
        size_t rows = survey.shape ? 0 : count_alike_below(&survey, header);
        if (rows < best_rows || (rows == best_rows && header->names <= best_names))
            continue;
        best_names = header->names;
        best_rows = rows;
        *out = layout_at(&survey, header, *delimiters);
        if (is_plainly_header(&survey, header))
            break;
    }
    return best_names || !survey.shape;
}
