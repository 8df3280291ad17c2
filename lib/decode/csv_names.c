#include "lib/decode/csv_names.h"

#include <ctype.h>
#include <unicode/unorm2.h>
#include <unicode/ustring.h>

enum { FOLDED_BYTES = 4 * CSV_MAX_NAME_BYTES };

enum likeness { ALIKE_BUT_FOR_CASE, ALIKE_IN_LETTERS, LIKENESSES };

struct spelling {
    struct slice property;
    bool is_shared;
};

/* By Unicode's rule for matching identifiers, which also evens out accents, widths and no-break spaces. */
static struct slice fold_unicode(struct slice name, char room[static FOLDED_BYTES])
{
    UChar given[CSV_MAX_NAME_BYTES], folded[FOLDED_BYTES];
    UErrorCode status = U_ZERO_ERROR;
    int32_t length = 0;
    u_strFromUTF8(given, CSV_MAX_NAME_BYTES, &length, name.ptr, (int32_t)name.len, &status);
    length = unorm2_normalize(unorm2_getNFKCCasefoldInstance(&status), given, length, folded, FOLDED_BYTES,
                              &status);
    u_strToUTF8(room, FOLDED_BYTES, &length, folded, length, &status);
    return U_SUCCESS(status) ? (struct slice){room, (size_t)length} : name;
}

/* The key under which names of this likeness meet. It lasts until the next call. */
static struct slice key_of(struct csv_names *names, const struct shape *shape, enum likeness likeness,
                           struct slice name)
{
    struct buf *key = &names->folded;
    key->len = 0;
    buf_add(key, ADDRESS_KEY(shape));
    buf_add_char(key, (char)likeness);
    char room[FOLDED_BYTES];
    for (size_t i = 0; i < name.len && name.len <= CSV_MAX_NAME_BYTES; i++)
        if (name.ptr[i] & 0x80) {
            name = fold_unicode(name, room);
            break;
        }
    name = slice_trim(name);
    for (size_t i = 0; i < name.len; i++)
        if (likeness == ALIKE_BUT_FOR_CASE || !name.ptr[i] || !strchr(" \r\n-_", name.ptr[i]))
            buf_add_char(key, (char)tolower((unsigned char)name.ptr[i]));
    return buf_slice(key);
}

/* Adds the spelling, or finds that another property has it. */
static void add_spelling(struct csv_names *names, struct slice key, struct slice property)
{
    struct spelling *spelling = map_get(&names->spellings, key);
    if (spelling) {
        spelling->is_shared = true;
        return;
    }
    spelling = arena_alloc(names->arena, sizeof *spelling);
    spelling->property = property;
    map_put(&names->spellings, (struct slice){arena_text(names->arena, key), key.len}, spelling);
}

static void learn_shape(struct csv_names *names, const struct shape *shape)
{
    if (map_get(&names->spellings, ADDRESS_KEY(shape)))
        return;
    add_spelling(names, ADDRESS_KEY(shape), SLICE(""));
    struct slice property;
    for (size_t i = 0; (property = shape_declared_key(shape, i)).ptr; i++)
        for (enum likeness likeness = 0; likeness < LIKENESSES; likeness++)
            add_spelling(names, key_of(names, shape, likeness, property), property);
}

static struct slice property_named(struct csv_names *names, const struct shape *shape, struct slice name,
                                   bool *is_ambiguous)
{
    if (shape_declares(shape, name))
        return name;
    learn_shape(names, shape);
    for (enum likeness likeness = 0; likeness < LIKENESSES && name.len <= CSV_MAX_NAME_BYTES; likeness++) {
        const struct spelling *spelling = map_get(&names->spellings, key_of(names, shape, likeness, name));
        if (spelling) {
            *is_ambiguous |= spelling->is_shared;
            return spelling->property;
        }
    }
    return (struct slice){0};
}

struct slice csv_first_property(struct csv_names *names, struct shape *shape, struct slice *name,
                                bool *is_ambiguous)
{
    struct slice property = property_named(names, shape, *name, is_ambiguous), rest = *name, step;
    if (property.ptr) {
        *name = SLICE("");
        return property;
    }
    if (!slice_split(&rest, '.', &step) || !slice_trim(rest).len)
        return property;
    property = property_named(names, shape, step, is_ambiguous);
    if (!property.ptr || !(shape_types(shape_of_member(shape, property)) & TYPE_OBJECT))
        return (struct slice){0};
    *name = slice_trim(rest);
    return property;
}

void csv_names_release(struct csv_names *names)
{
    map_release(&names->spellings);
    buf_release(&names->folded);
}
