/* The rule for the names of tables, clients, sinks and jobs, which go into paths, topics and labels. */
#pragma once

#include <ctype.h>

#include "lib/base/slice.h"

enum { NAME_MAX_LENGTH = 128 };

#define NAME_RULE "letters, digits, '_' and '-', starting with a letter or digit"

static inline bool name_is_valid(struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!isalnum((unsigned char)name.ptr[i]) && (i == 0 || (name.ptr[i] != '_' && name.ptr[i] != '-')))
            return false;
    return name.len > 0 && name.len <= NAME_MAX_LENGTH;
}
