/* libmicrohttpd's post processor finds no parts, and reports success, under `boundary=B; charset=utf-8`. It
 * also copies what is in memory already. */
#include "lib/decode/multipart.h"

#include <stdio.h>

#include "lib/base/typo.h"

enum { MAX_BOUNDARY_BYTES = 200, MAX_PARTS = 100 };

static struct slice take_value(struct slice *rest)
{
    struct slice value = SLICE(""), ignored;
    *rest = slice_trim(*rest);
    if (!slice_take(rest, SLICE("\""))) {
        slice_split(rest, ';', &value);
        return slice_trim(value);
    }
    for (value.ptr = rest->ptr; value.len < rest->len && value.ptr[value.len] != '"'; value.len++)
        value.len += value.ptr[value.len] == '\\' && value.len + 1 < rest->len;
    *rest = slice_after(*rest, value.len);
    slice_split(rest, ';', &ignored);
    return value;
}

struct slice header_parameter(struct slice header, const char *name)
{
    struct slice key;
    slice_split(&header, ';', &key);
    while (slice_split(&header, '=', &key)) {
        const char *skipped = memrchr(key.ptr, ';', key.len); /* a parameter with no value */
        key = slice_trim(skipped ? slice_after(key, (size_t)(skipped - key.ptr) + 1) : key);
        struct slice value = take_value(&header);
        if (slice_equal_nocase(key, slice_of(name)))
            return value;
    }
    return (struct slice){0};
}

/* Takes what precedes the next line that is a delimiter off *rest, with that line. `mark` is "\n--boundary".
 */
static bool take_part(struct slice *rest, struct slice mark, struct slice *part, bool *is_last)
{
    for (struct slice after = *rest;;) {
        const char *found = memmem(after.ptr, after.len, mark.ptr, mark.len);
        if (!found)
            return false;
        after = slice_after(after, (size_t)(found - after.ptr) + mark.len);
        *is_last = slice_take(&after, SLICE("--"));
        while (slice_take(&after, SLICE(" ")) || slice_take(&after, SLICE("\t")) ||
               slice_take(&after, SLICE("\r")))
            continue;
        if (after.len ? !slice_take(&after, SLICE("\n")) : !*is_last)
            continue;
        *part = (struct slice){rest->ptr, (size_t)(found - rest->ptr)};
        part->len -= slice_ends_with(*part, SLICE("\r"));
        *rest = after;
        return true;
    }
}

struct part {
    struct form_file file; /* name.ptr is NULL for a plain field */
    struct slice field, coding;
};

static struct part read_part(struct slice text)
{
    struct part part = {.file.type = SLICE(""), .coding = SLICE("")};
    for (struct slice line, name; slice_split(&text, '\n', &line) && slice_trim(line).len;) {
        slice_split(&line, ':', &name);
        line = slice_trim(line);
        if (slice_equal_nocase(name, SLICE("Content-Type"))) {
            part.file.type = line;
        } else if (slice_equal_nocase(name, SLICE("Content-Transfer-Encoding"))) {
            part.coding = line;
        } else if (slice_equal_nocase(name, SLICE("Content-Disposition"))) {
            struct slice plain = header_parameter(line, "filename");
            part.file.name = plain.ptr ? plain : header_parameter(line, "filename*");
            part.field = header_parameter(line, "name");
        }
    }
    part.file.content = text;
    return part;
}

static bool add_part(struct part part, struct form_file *out, struct error *err)
{
    /* To pass over these would land what was meant as a trial, or under the wrong schema. */
    if (!part.file.name.ptr)
        return !(typo_same_letters(part.field, SLICE("dry_run")) ||
                 typo_same_letters(part.field, SLICE("schema_version"))) ||
               fail(err, ERROR_UNSUPPORTED,
                    "%.*s goes in the URL's query, and not in the form; nothing was done",
                    SLICE_ARG(part.field));
    if (!part.file.name.len && !part.file.content.len) /* a browser's file input that was left empty */
        return true;
    if (out->name.ptr)
        return fail(err, ERROR_INVALID, "the form has more than one file; send each in a request of its own");
    if (part.coding.len && !slice_in_words(part.coding, "binary 8bit 7bit", slice_equal_nocase))
        return fail(err, ERROR_INVALID,
                    "the file has a Content-Transfer-Encoding; send its bytes as they are");
    *out = part.file;
    return true;
}

bool multipart_file(struct slice content_type, struct slice body, struct form_file *out, struct error *err)
{
    struct slice boundary = header_parameter(content_type, "boundary"), text;
    if (!boundary.len || boundary.len > MAX_BOUNDARY_BYTES)
        return fail(err, ERROR_INVALID,
                    "the form's Content-Type lacks its boundary; let your HTTP client set that header");
    char room[MAX_BOUNDARY_BYTES + sizeof "\n--"];
    snprintf(room, sizeof room, "\n--%.*s", SLICE_ARG(boundary));
    struct slice mark = slice_of(room);
    bool is_last = false;
    /* No line end stands before the first delimiter, unless a preamble does. */
    if (slice_take(&body, slice_after(mark, 1)) ? !slice_split(&body, '\n', &text)
                                                : !take_part(&body, mark, &text, &is_last))
        return fail(err, ERROR_INVALID, "the body has no part with the boundary that its Content-Type gives");
    *out = (struct form_file){0};
    for (size_t count = 0; !is_last; count++) {
        if (count == MAX_PARTS)
            return fail(err, ERROR_INVALID, "a form can have at most %d parts", MAX_PARTS);
        if (!take_part(&body, mark, &text, &is_last))
            return fail(err, ERROR_INVALID, "the form is cut off before its last boundary");
        if (!add_part(read_part(text), out, err))
            return false;
    }
    return out->name.ptr ||
           fail(err, ERROR_INVALID, "the form has no file; attach one, as curl -F file=@records.csv does");
}
