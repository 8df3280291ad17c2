#include "lib/decode/xml_path.h"

static bool step_names(struct slice step, const char *name, const char *prefix)
{
    struct slice local = step;
    bool has_prefix = prefix && slice_take(&local, slice_of(prefix)) && slice_take(&local, SLICE(":"));
    return slice_equal(has_prefix ? local : step, slice_of(name));
}

static uint64_t enter_root(struct xml_path *path, const char *name, const char *prefix)
{
    const struct envelope *envelope = path->envelope;
    uint64_t all = XML_PATH_RECORDS | ((UINT64_C(1) << envelope->context.count) - 1);
    for (uint64_t rest = all; rest; rest &= rest - 1) {
        int i = __builtin_ctzll(rest);
        struct slice pointer =
            slice_of(i == ENVELOPE_MAX_VALUES ? envelope->records : envelope->context.items[i]);
        path->below_root[i] = pointer_after(pointer, step_names(pointer_step_at(pointer, 0), name, prefix));
    }
    return all;
}

/* Of the pointers that go into the innermost open element, those whose next step is this. */
static uint64_t step_to(const struct xml_path *path, const char *name, const char *prefix, bool is_attribute)
{
    uint64_t leading = 0;
    size_t parent = path->depth - 1;
    for (uint64_t rest = parent < COUNT_OF(path->passing) ? path->passing[parent] : 0; rest;
         rest &= rest - 1) {
        struct slice step = pointer_step_at(path->below_root[__builtin_ctzll(rest)], parent);
        if (is_attribute)
            slice_take(&step, SLICE("@"));
        leading |= step_names(step, name, prefix) ? rest & -rest : 0;
    }
    return leading;
}

static uint64_t those_that_end(const struct xml_path *path, uint64_t leading)
{
    uint64_t ending = 0;
    for (; leading; leading &= leading - 1)
        if (!pointer_after(path->below_root[__builtin_ctzll(leading)], path->depth).len)
            ending |= leading & -leading;
    return ending;
}

uint64_t xml_path_enter(struct xml_path *path, const char *name, const char *prefix)
{
    uint64_t leading = path->depth ? step_to(path, name, prefix, false) : enter_root(path, name, prefix);
    uint64_t ending = those_that_end(path, leading);
    if (path->depth < COUNT_OF(path->passing))
        path->passing[path->depth] = leading & ~ending;
    path->depth++;
    return ending;
}

uint64_t xml_path_attribute(const struct xml_path *path, const char *name, const char *prefix)
{
    return those_that_end(path, step_to(path, name, prefix, true)) & ~XML_PATH_RECORDS;
}
