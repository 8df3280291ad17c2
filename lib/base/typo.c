#include "lib/base/typo.h"

#include <ctype.h>
#include <stdio.h>

enum { LONGEST_NAME = 128, SHORTEST_WITH_SLIPS = 4 };

/* Empty if there are none, or too many for a name that someone typed. */
static struct slice letters(struct slice name, char out[static LONGEST_NAME])
{
    size_t count = 0;
    for (size_t i = 0; i < name.len && name.len <= LONGEST_NAME; i++)
        if (name.ptr[i] != '-' && name.ptr[i] != '_' && name.ptr[i] != ' ')
            out[count++] = (char)tolower((unsigned char)name.ptr[i]);
    return (struct slice){out, count};
}

bool typo_same_letters(struct slice a, struct slice b)
{
    char left[LONGEST_NAME], right[LONGEST_NAME];
    a = letters(a, left);
    return a.len && slice_equal(a, letters(b, right));
}

static bool is_one_slip_apart(struct slice a, struct slice b)
{
    for (; a.len && b.len && a.ptr[0] == b.ptr[0]; b = slice_after(b, 1))
        a = slice_after(a, 1);
    for (; a.len && b.len && a.ptr[a.len - 1] == b.ptr[b.len - 1]; b.len--)
        a.len--;
    return (a.len <= 1 && b.len <= 1) ||
           (a.len == 2 && b.len == 2 && a.ptr[0] == b.ptr[1] && a.ptr[1] == b.ptr[0]);
}

/* As "property" is of "properties", which is more than a slip. */
static bool is_singular_of(struct slice a, struct slice b)
{
    a.len -= slice_ends_with(a, SLICE("ys"));
    return slice_ends_with(a, SLICE("y")) && slice_ends_with(b, SLICE("ies")) && b.len == a.len + 2 &&
           memcmp(a.ptr, b.ptr, a.len - 1) == 0;
}

bool typo_of(struct slice typed, struct slice known)
{
    char left[LONGEST_NAME], right[LONGEST_NAME];
    struct slice a = letters(typed, left), b = letters(known, right);
    if (slice_equal(typed, known) || !a.len)
        return false;
    return b.len < SHORTEST_WITH_SLIPS ? slice_equal(a, b) : is_one_slip_apart(a, b) || is_singular_of(a, b);
}

void typo_consider(struct hint *hint, const char *known)
{
    if (!hint->text[0] && typo_of(hint->typed, slice_of(known)))
        snprintf(hint->text, sizeof hint->text, "; did you mean \"%s\"?", known);
}
