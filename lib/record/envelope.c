#include "lib/record/envelope.h"

#include "lib/base/encode.h"
#include "lib/record/node.h"

size_t pointer_length(struct slice pointer)
{
    size_t length = 0;
    for (struct slice step; pointer_next_step(&pointer, &step);)
        length++;
    return length;
}

struct slice pointer_after(struct slice pointer, size_t steps)
{
    for (struct slice step; steps && pointer_next_step(&pointer, &step);)
        steps--;
    return pointer;
}

struct slice pointer_step_at(struct slice pointer, size_t depth)
{
    struct slice rest = pointer_after(pointer, depth), step = SLICE("");
    pointer_next_step(&rest, &step);
    return step;
}

bool pointer_holds(struct slice outer, struct slice inner)
{
    return slice_take(&inner, outer) && (!inner.len || inner.ptr[0] == '/');
}

/* An index becomes a key too, which a pointer follows just as well. */
static void add_step_as_key(struct buf *out, struct slice step)
{
    SCOPED(buf_release) struct buf key = {0};
    for (size_t i = 0; i < step.len; i++)
        buf_add_char(&key, (char)(step.ptr[i] != '~' ? step.ptr[i] : step.ptr[++i] == '0' ? '~' : '/'));
    json_add_key(out, buf_slice(&key));
}

void envelope_write_start(const struct envelope *envelope, struct buf *out)
{
    for (struct slice rest = slice_of(envelope->records), step; pointer_next_step(&rest, &step);) {
        buf_add_char(out, '{');
        add_step_as_key(out, step);
    }
}

/* The part of a pointer that has so many steps. */
static struct slice pointer_start(const char *pointer, size_t steps)
{
    return (struct slice){pointer, strlen(pointer) - pointer_after(slice_of(pointer), steps).len};
}

/* Writes the values that lie in `object` as members of it, and takes them out of `unwritten`. */
static void write_members(const struct envelope *envelope, const struct buf *values, uint64_t *unwritten,
                          struct slice object, struct buf *out)
{
    const char *const *pointers = envelope->context.items;
    size_t depth = pointer_length(object);
    for (size_t i = 0; i < envelope->context.count; i++) {
        if (!(*unwritten >> i & 1) || !pointer_holds(object, slice_of(pointers[i])))
            continue;
        struct slice member = pointer_start(pointers[i], depth + 1);
        const struct buf *whole = NULL;
        for (size_t k = 0; k < envelope->context.count; k++)
            if (values[k].len && slice_equal(member, slice_of(pointers[k])))
                whole = &values[k];
        add_step_as_key(out, pointer_step_at(member, depth));
        if (!whole) {
            buf_add_char(out, '{');
            write_members(envelope, values, unwritten, member, out);
            buf_add_char(out, '}');
            continue;
        }
        buf_add(out, buf_slice(whole));
        for (size_t k = 0; k < envelope->context.count; k++)
            *unwritten &= ~((uint64_t)pointer_holds(member, slice_of(pointers[k])) << k);
    }
}

void envelope_write_end(const struct envelope *envelope, const struct buf *values, struct buf *out)
{
    struct slice records = slice_of(envelope->records);
    uint64_t unwritten = 0;
    for (size_t i = 0; i < envelope->context.count; i++) {
        struct slice pointer = slice_of(envelope->context.items[i]);
        if (values[i].len && !pointer_holds(pointer, records) && !pointer_holds(records, pointer))
            unwritten |= UINT64_C(1) << i;
    }
    for (size_t depth = pointer_length(records); depth--;) {
        write_members(envelope, values, &unwritten, pointer_start(envelope->records, depth), out);
        buf_add_char(out, '}');
    }
}
