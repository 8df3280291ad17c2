#include "lib/policy/splice.h"

#include <assert.h>

#define BLANKS " \t\r\n"

/* A member or an element, as offsets. Only blanks lie between `lead` and `start`. */
struct child {
    size_t lead, start, value, end;
};

/* Where a path leads. */
struct place {
    size_t open; /* the offset of its container's bracket */
    int depth;
    struct slice step;
    bool found;
    struct child child;    /* if found */
    struct child previous; /* the one before it, or else the last; zeros if there is none */
};

static size_t skip_blanks(const char *text, size_t at)
{
    return at + strspn(text + at, BLANKS);
}

/* Reads the value at *at, and moves past it. */
static json_t *take_value(const char *text, size_t *at)
{
    json_error_t progress;
    json_t *value = json_loads(text + *at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &progress);
    *at += (size_t)progress.position;
    return must_have(value);
}

static void find_child(const char *text, struct place *place)
{
    int64_t wanted = -1;
    slice_to_int(place->step, &wanted);
    place->found = false;
    place->previous = (struct child){0};
    size_t at = place->open + 1;
    for (int64_t index = 0; !strchr("]}", text[skip_blanks(text, at)]); index++) {
        struct child child = {.lead = at, .start = skip_blanks(text, at)};
        at = child.start;
        json_auto_t *name = text[place->open] == '{' ? take_value(text, &at) : NULL;
        child.end = child.value = name ? skip_blanks(text, skip_blanks(text, at) + strlen(":")) : at;
        json_decref(take_value(text, &child.end));
        place->child = child;
        place->found = name ? slice_equal(slice_of(json_string_value(name)), place->step) : index == wanted;
        if (place->found)
            return;
        place->previous = child;
        at = skip_blanks(text, child.end);
        at += text[at] == ',';
    }
}

static struct place find_place(const char *text, const char *path)
{
    struct place place = {.found = true, .child.value = strcspn(text, "{[")};
    for (struct slice rest = slice_of(path); slice_split(&rest, '/', &place.step); place.depth++) {
        assert(place.found);
        place.open = place.child.value;
        find_child(text, &place);
    }
    return place;
}

static void replace(struct buf *text, size_t start, size_t end, struct slice with)
{
    struct buf result = {0};
    buf_add(&result, (struct slice){text->ptr, start});
    buf_add(&result, with);
    buf_add(&result, slice_after(buf_slice(text), end));
    result.failed |= text->failed;
    buf_release(text);
    *text = result;
}

/* A new child is set off as its last sibling is. The first one goes on a line of its own. */
static void add_child(struct buf *text, const struct place *place, const char *value)
{
    const struct child *last = &place->previous;
    const char *line_end = strchr(text->ptr, '\r') ? "\r\n" : "\n";
    SCOPED(buf_release) struct buf addition = {0};
    if (!last->end)
        buf_printf(&addition, "%s%*s", line_end, 2 * place->depth, "");
    else if (last->lead == last->start)
        buf_add_text(&addition, ", ");
    else
        buf_printf(&addition, ",%.*s", (int)(last->start - last->lead), text->ptr + last->lead);
    if (text->ptr[place->open] == '{')
        buf_printf(&addition, "\"%.*s\": ", SLICE_ARG(place->step));
    buf_add_text(&addition, value);
    if (!last->end)
        buf_printf(&addition, "%s%*s", line_end, 2 * (place->depth - 1), "");
    size_t start = last->end ? last->end : place->open + 1;
    replace(text, start, last->end ? start : skip_blanks(text->ptr, start), buf_slice(&addition));
}

void splice_set(struct buf *text, const char *path, json_t *value)
{
    struct place place = find_place(buf_text(text), path);
    SCOPED(heap_release) char *spelling = must_have(json_dumps(value, JSON_ENCODE_ANY));
    json_decref(value);
    if (place.found)
        replace(text, place.child.value, place.child.end, slice_of(spelling));
    else
        add_child(text, &place, spelling);
}

void splice_remove(struct buf *text, const char *path)
{
    struct place place = find_place(buf_text(text), path);
    assert(place.found);
    size_t after = skip_blanks(text->ptr, place.child.end);
    if (place.previous.end)
        replace(text, place.previous.end, place.child.end, SLICE(""));
    else if (text->ptr[after] == ',')
        replace(text, place.child.start, skip_blanks(text->ptr, after + 1), SLICE(""));
    else
        replace(text, place.open + 1, after, SLICE(""));
}
