/* While new settings are refused the last good ones stay in use, and those may lack a transform that the
 * operator has just written. This says which tables must wait meanwhile. */
#pragma once

#include "lib/base/slice.h"

/* Compares two texts of the settings file. Ownership: refused_free() the result; NULL is fine there. */
struct refused *refused_compare(struct slice in_use, struct slice written);
void refused_free(struct refused *refused);

/* Whether the refused text may mean another transform for this table. */
bool refused_touches(const struct refused *refused, const char *table);
