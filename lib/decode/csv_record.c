#include "lib/decode/csv_record.h"

#include <math.h>
#include <sys/param.h>

#include "lib/base/encode.h"
#include "lib/decode/csv_value.h"
#include "lib/record/reader.h"
#include "lib/record/spelling.h"
#include "lib/schema/format.h"

enum mark { POINT, COMMA };
static const char marks[] = {[POINT] = '.', [COMMA] = ','};

enum { HOLDS_DATE = 1, HOLDS_TIME = 2 };

/* A property that a column fills, or an object of such. */
struct csv_field {
    struct slice key;  /* as JSON, with its colon */
    struct slice name; /* of its column, as the header has it; empty for an object */
    size_t column;
    struct shape *shape;
    unsigned types, holds;
    bool is_required, has_format;
    double sum;
    struct csv_field *first, *last, *next;
};

static bool refuse(const struct csv_field *field, size_t line, const char *cause, struct error *err)
{
    return fail(err, ERROR_INVALID, "line %zu, column %zu: \"%.*s\" %s", line, field->column + 1,
                SLICE_ARG(field->name), cause);
}

/* The header. */

static bool keep(struct arena *arena, struct slice text, struct slice *out)
{
    char *copy = arena_try(arena, text.len + 1);
    *out = (struct slice){copy ? memcpy(copy, text.ptr, text.len) : NULL, text.len};
    return copy;
}

static struct csv_field *new_field(struct csv_records *records, struct csv_field *parent,
                                   struct slice property, struct slice key)
{
    struct csv_field *field = arena_try(records->names.arena, sizeof *field);
    if (!field)
        return NULL;
    field->key = key;
    field->shape = shape_of_member(parent->shape, property);
    field->types = shape_types(field->shape);
    field->is_required = shape_requires(parent->shape, property);
    struct slice format = slice_of(shape_format(field->shape));
    field->has_format = format.len > 0;
    field->holds = (slice_in_words(format, "date date-time", slice_equal) ? HOLDS_DATE : 0) |
                   (slice_in_words(format, "time date-time", slice_equal) ? HOLDS_TIME : 0);
    return parent->last = *(parent->last ? &parent->last->next : &parent->first) = field;
}

/* Takes the first step off a column's name. An undeclared name is one property, dots and all. */
static struct slice next_property(struct csv_records *records, struct shape *shape, struct slice *name,
                                  bool *is_ambiguous)
{
    struct slice property = csv_first_property(&records->names, shape, name, is_ambiguous), rest = *name;
    if (property.ptr)
        return property;
    bool nests = records->infers && slice_split(&rest, '.', &property) && property.len && rest.len &&
                 is_letter(rest.ptr[0]) && !memchr(name->ptr, ' ', name->len);
    property = nests ? property : *name;
    *name = nests ? rest : SLICE("");
    return property;
}

/* `known` has the fields so far, by their parent's address and their key. */
static bool add_column(struct csv_records *records, struct map *known, size_t column, struct csv_cell cell,
                       struct error *err)
{
    struct arena *arena = records->names.arena;
    struct csv_field named = {.name = slice_trim(cell.text), .column = column}, *field = records->root;
    if (named.name.len > CSV_MAX_NAME_BYTES)
        return fail(err, ERROR_INVALID, "line %zu, column %zu: a column's name can have at most %d bytes",
                    cell.line, column + 1, CSV_MAX_NAME_BYTES);
    for (struct slice rest = named.name; rest.len;) {
        bool is_ambiguous = false;
        struct slice property = next_property(records, field->shape, &rest, &is_ambiguous), place;
        if (is_ambiguous)
            return refuse(&named, cell.line, "could be either of two properties; spell it as the schema does",
                          err);
        records->json.len = 0;
        buf_add(&records->json, ADDRESS_KEY(field));
        json_quote(&records->json, property);
        buf_add_char(&records->json, ':');
        if (!buf_check(&records->json, err))
            return false;
        struct csv_field *child = map_get(known, buf_slice(&records->json));
        if (child && (child->name.len || !rest.len))
            return refuse(&named, cell.line, "names the same property as an earlier column", err);
        if (!child) {
            if (!keep(arena, buf_slice(&records->json), &place) ||
                !(child = new_field(records, field, property, slice_after(place, sizeof(void *)))))
                return reservation_fail(arena->reservation, err);
            map_put(known, place, child);
        }
        field = child;
    }
    field->column = column;
    records->columns[column] = field;
    records->width = column + 1;
    return keep(arena, named.name, &field->name) || reservation_fail(arena->reservation, err);
}

bool csv_records_start(struct csv_records *records, struct csv_row header, struct error *err)
{
    SCOPED(map_release) struct map known = {0};
    records->root = arena_alloc(records->names.arena, sizeof *records->root);
    records->root->shape = records->shape;
    records->header_cells = header.count;
    records->columns = arena_alloc(records->names.arena, header.count * sizeof(struct csv_field *));
    for (size_t i = 0; i < header.count; i++)
        if (slice_trim(header.cells[i].text).len && !add_column(records, &known, i, header.cells[i], err))
            return false;
    return true;
}

/* Cells. Text that fits no type stays a string, for the validator to refuse with the field's name. */

static bool has(struct slice text, char c)
{
    return memchr(text.ptr, c, text.len);
}

static void note_doubt(struct csv_records *records, enum mark mark, const struct csv_field *field,
                       size_t line)
{
    /* With commas or tabs between its cells, 1.234 is what any program writes for a fraction. */
    bool needs_proof = mark == COMMA || records->delimiter == ';' || !(field->types & TYPE_FRACTION);
    struct csv_doubt *doubt = &records->doubts[mark];
    if (!records->infers && (!doubt->field || (needs_proof && !doubt->needs_proof)))
        *doubt = (struct csv_doubt){line, field, needs_proof};
}

static bool write_number(struct csv_records *records, const struct csv_field *field, struct slice word,
                         size_t line)
{
    struct buf *out = &records->json;
    if (records->options.decimal)
        return csv_read_number(word, records->options.decimal[0], out);
    bool has_mark[] = {[POINT] = has(word, '.'), [COMMA] = has(word, ',')};
    if (!has_mark[POINT] && !has_mark[COMMA])
        return csv_read_number(word, '.', out);
    enum mark mark = has_mark[COMMA] ? COMMA : POINT;
    if (records->has_grouped[mark])
        mark = !mark;
    if (!csv_read_number(word, marks[mark], out)) {
        mark = !mark;
        if (!csv_read_number(word, marks[mark], out))
            return false;
    }
    size_t end = out->len;
    if (word.len > strlen(",234") && csv_read_number(word, marks[!mark], out)) {
        note_doubt(records, mark, field, line);
    } else {
        records->has_shown[mark] = true;
        records->has_grouped[!mark] |= has_mark[!mark];
    }
    out->len = end;
    return true;
}

/* Where a string would do too, codes such as 00731, +4930 and 10.200.100.100 remain strings. */
static bool looks_like_number(const struct csv_field *field, struct slice word)
{
    slice_take(&word, SLICE("-"));
    return is_json_number(word) || (field->types & TYPE_FRACTION && has(word, ',') && is_digit(word.ptr[0]) &&
                                    (word.ptr[0] != '0' || word.ptr[1] == ','));
}

/* A spreadsheet shows a number of twelve digits or more as 1.23457E+11, and saves what it shows. */
static bool has_lost_digits(struct slice number)
{
    const char *mark = memchr(number.ptr, 'E', number.len);
    size_t digits = mark ? (size_t)(mark - number.ptr) : 0;
    int64_t exponent;
    return mark && mark[1] == '+' && slice_to_int(slice_after(number, digits + 2), &exponent) &&
           exponent >= 11 && (int64_t)digits <= exponent + 1;
}

/* Near enough to recognise a total, and far cheaper than strtod(). */
static double rough_value(struct slice number)
{
    double digits = 0, scale = 1;
    bool is_negative = slice_take(&number, SLICE("-")), in_fraction = false;
    for (size_t i = 0; i < number.len && (is_digit(number.ptr[i]) || number.ptr[i] == '.'); i++) {
        scale *= in_fraction ? 10 : 1;
        in_fraction |= number.ptr[i] == '.';
        digits = number.ptr[i] == '.' ? digits : digits * 10 + (number.ptr[i] - '0');
    }
    return (is_negative ? -digits : digits) / scale;
}

static bool write_json(struct csv_records *records, struct slice word)
{
    SCOPED(arena_release) struct arena scratch = {.reservation = records->json.reservation};
    struct error why;
    const struct node *value = node_parse(&scratch, word, records->max_depth, &why);
    if (value)
        node_write(&records->json, value);
    else if (why.kind != ERROR_INVALID)
        records->json.failed = true;
    return value;
}

/* Appends a quoted date, time or both, or nothing. */
static enum csv_date write_moment(struct csv_records *records, unsigned holds, struct slice word)
{
    struct buf *out = &records->json;
    size_t start = out->len;
    buf_add_char(out, '"');
    enum csv_date found =
        holds & HOLDS_DATE ? csv_read_date(&word, records->options.date_format, out) : CSV_DATE;
    bool is_read = found == CSV_DATE || found == CSV_TWO_DATES;
    if (is_read && word.len) {
        size_t date_end = out->len;
        if (holds & HOLDS_DATE) {
            is_read = slice_take(&word, SLICE("T")) || slice_take(&word, SLICE(" ")) ||
                      slice_take(&word, SLICE(", "));
            buf_add_char(out, 'T');
        }
        is_read = is_read && csv_read_time(word, out);
        /* A database with no type for dates gives each one a midnight. */
        if (is_read && !(holds & HOLDS_TIME) &&
            slice_equal(slice_strip_end(slice_after(buf_slice(out), date_end), "0:."), SLICE("T")))
            out->len = date_end;
    }
    buf_add_char(out, '"');
    if (!is_read)
        out->len = start;
    return is_read || found == CSV_SHORT_YEAR ? found : CSV_NO_DATE;
}

static void write_string(struct buf *out, struct slice text, bool is_plain)
{
    if (!is_plain) {
        json_quote(out, text);
    } else if (buf_reserve(out, text.len + 2)) {
        out->ptr[out->len] = '"';
        *(char *)mempcpy(out->ptr + out->len + 1, text.ptr, text.len) = '"';
        out->len += text.len + 2;
    }
}

static struct slice word_of(struct slice text)
{
    bool is_trim =
        text.len && (unsigned char)text.ptr[0] > ' ' && (unsigned char)text.ptr[text.len - 1] > ' ';
    return is_trim ? text : slice_trim(text);
}

struct writer {
    struct csv_records *records;
    struct csv_row row;
    bool has_sum; /* a number in this row is the sum of those above it */
    struct error *err;
};

static bool check_number(struct writer *writer, struct csv_field *field, struct slice number, size_t line)
{
    double value = rough_value(number);
    /* The sum lacks the rows that were broken. */
    writer->has_sum |=
        writer->records->has_broken || (value != 0 && fabs(value - field->sum) <= fabs(value) / 1000);
    field->sum += value;
    return field->types & TYPE_FRACTION || !has_lost_digits(number) ||
           refuse(field, line,
                  "has a long number that a spreadsheet has rounded, as in 1.23457E+11; format the column as "
                  "text, and save it again",
                  writer->err);
}

static bool write_cell(struct writer *writer, struct csv_field *field, const struct csv_cell *cell)
{
    struct csv_records *records = writer->records;
    struct buf *out = &records->json;
    struct slice word = word_of(cell->text);
    unsigned types = field->types == TYPE_ANY && !records->infers ? TYPE_STRING : field->types;
    bool may_be_string = types & TYPE_STRING;
    size_t start = out->len;
    if (types & TYPE_NUMBER && (!may_be_string || looks_like_number(field, word)) &&
        write_number(records, field, word, cell->line))
        return out->failed || check_number(writer, field, slice_after(buf_slice(out), start), cell->line);
    const char *truth = types & TYPE_BOOLEAN ? csv_boolean(word) : NULL;
    if (truth && (!may_be_string || word.len >= strlen("true"))) {
        buf_add_text(out, truth);
        return true;
    }
    if (!may_be_string &&
        types & (word.ptr[0] == '['   ? TYPE_ARRAY
                 : word.ptr[0] == '{' ? TYPE_OBJECT
                                      : 0) &&
        write_json(records, word))
        return true;
    unsigned holds = records->infers ? HOLDS_DATE | HOLDS_TIME : field->holds;
    enum csv_date date = holds && word.len ? write_moment(records, holds, word) : CSV_NO_DATE;
    if (date == CSV_TWO_DATES && !records->infers)
        return refuse(field, cell->line,
                      "has a date that is ambiguous, as the day or the month could be first; write dates as "
                      "2026-04-03, or give the table a \"csv\": {\"date_format\": \"%d/%m/%Y\"} that fits",
                      writer->err);
    if (date == CSV_SHORT_YEAR && !records->infers)
        return refuse(field, cell->line,
                      "has a date that is ambiguous, as its year lacks the century; write dates as "
                      "2026-04-03, or give the table a \"csv\": {\"date_format\": \"%d/%m/%y\"} that fits",
                      writer->err);
    /* Spaces are data, except around what the schema spells out. */
    bool trims =
        word.len < cell->text.len &&
        (field->has_format || (shape_lists(field->shape, word) && !shape_lists(field->shape, cell->text)));
    if (out->len == start)
        write_string(out, trims ? word : cell->text, cell->is_plain);
    return true;
}

static bool is_empty(const struct csv_field *field, struct csv_row row)
{
    for (const struct csv_field *member = field->first; member; member = member->next)
        if (!is_empty(member, row))
            return false;
    if (field->first)
        return true;
    struct slice text = row.cells[field->column].text;
    return !text.len || (!word_of(text).len && (!(field->types & TYPE_STRING) || field->has_format));
}

static bool write_object(struct writer *writer, const struct csv_field *object)
{
    struct buf *out = &writer->records->json;
    char before = '{';
    for (struct csv_field *field = object->first; field; field = field->next) {
        bool is_blank = is_empty(field, writer->row);
        bool is_null = is_blank && field->is_required && field->types & TYPE_NULL;
        if (is_blank && !is_null && !(field->first && field->is_required))
            continue;
        buf_add_char(out, before);
        before = ',';
        buf_add(out, field->key);
        if (is_null)
            buf_add(out, SLICE("null"));
        else if (field->first ? !write_object(writer, field)
                              : !write_cell(writer, field, &writer->row.cells[field->column]))
            return false;
    }
    buf_add(out, before == '{' ? SLICE("{}") : SLICE("}"));
    return true;
}

/* Rows. */

/* As where files have been joined end to end. */
static bool repeats_header(const struct csv_records *records, struct csv_row row)
{
    for (size_t i = 0; i < records->width; i++) {
        struct slice text = word_of(row.cells[i].text);
        slice_take(&text, BYTE_ORDER_MARK);
        if (!slice_equal(text, records->columns[i] ? records->columns[i]->name : SLICE("")))
            return false;
    }
    return records->width > 1;
}

static bool is_labelled_total(struct csv_row row)
{
    for (size_t i = 0; i < row.count; i++) {
        struct slice label = slice_strip(row.cells[i].text, " :");
        if (slice_equal_nocase(label, SLICE("grand total")) ||
            (label.len &&
             slice_in_words(label, "total totals subtotal sum summe gesamt totale totaal somme suma",
                            slice_equal_nocase)))
            return true;
    }
    return false;
}

/* An empty cell at its end does not excuse it: a delimiter in a cell may have pushed all the rest along. */
static bool refuse_long_row(size_t line, size_t cells, struct error *err)
{
    return fail(err, ERROR_INVALID,
                "line %zu, column %zu: this row has more cells than the others; a cell that holds the "
                "delimiter needs quotes",
                line, cells + 1);
}

static bool check_width(const struct csv_records *records, struct csv_row row, struct error *err)
{
    if (row.count < records->width)
        return fail(err, ERROR_INVALID, "line %zu, column %zu: this row has %zu of the header's %zu cells",
                    row.cells[0].line, row.count + 1, row.count, records->width);
    for (size_t i = 0; i < row.count; i++)
        if ((i >= records->width || !records->columns[i]) && word_of(row.cells[i].text).len)
            return fail(err, ERROR_INVALID, "line %zu, column %zu: the header has no name for this cell; %s",
                        row.cells[i].line, i + 1,
                        i < records->width ? "name the column or remove it"
                                           : "a cell that holds the delimiter needs quotes");
    return !records->count || row.count <= records->row_cells ||
           refuse_long_row(row.cells[0].line, records->row_cells, err);
}

/* A lone cell may be what a line break without quotes has cut off the row beside it, which must not land. */
static bool write_broken(struct csv_records *records, struct csv_row row, size_t *cause_at, struct error *err)
{
    if (!records->takes_broken || row.count == 1)
        return false;
    struct buf *out = &records->json;
    for (size_t i = 0; i < row.count; i++) {
        buf_add_char(out, i ? ',' : '[');
        json_quote(out, row.cells[i].text);
    }
    buf_add_text(out, "] // ");
    *cause_at = out->len;
    buf_add_text(out, err->message);
    records->has_broken = true;
    return buf_check(out, err);
}

static bool refuse_doubt(const struct csv_doubt *doubt, struct error *err)
{
    return refuse(
        doubt->field, doubt->line,
        "has a number that is ambiguous, as a comma or point before three digits could mark decimals or "
        "thousands; write numbers as 1234.5, or give the table a \"csv\": {\"decimal\": \",\"} that fits",
        err);
}

bool csv_records_add(struct csv_records *records, struct csv_row row, size_t *cause_at, struct error *err)
{
    struct writer writer = {records, row, .err = err};
    records->json.len = *cause_at = 0;
    if (!check_width(records, row, err))
        return write_broken(records, row, cause_at, err);
    if (repeats_header(records, row))
        return true;
    if (!records->count) {
        records->first_line = row.cells[0].line;
        records->row_cells = MAX(row.count, records->header_cells);
    } else if (records->row_cells > MAX(row.count, records->header_cells)) {
        return refuse_long_row(records->first_line, row.count, err);
    }
    if (!write_object(&writer, records->root) || !buf_check(&records->json, err))
        return false;
    if (++records->count > 1 && writer.has_sum && is_labelled_total(row))
        return fail(err, ERROR_INVALID,
                    "line %zu, column 1: this row is the total of those above it, and no record; remove it",
                    row.cells[0].line);
    for (enum mark mark = POINT; mark <= COMMA; mark++)
        if (records->doubts[mark].field && records->has_shown[!mark])
            return refuse_doubt(&records->doubts[mark], err);
    return true;
}

bool csv_records_are_sure(const struct csv_records *records, struct error *err)
{
    for (enum mark mark = POINT; mark <= COMMA; mark++)
        if (records->doubts[mark].needs_proof && !records->has_shown[mark])
            return err && refuse_doubt(&records->doubts[mark], err);
    return true;
}

void csv_records_release(struct csv_records *records)
{
    csv_names_release(&records->names);
    buf_release(&records->json);
}
