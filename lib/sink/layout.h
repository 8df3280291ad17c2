/* A layout, such as "{zone}/{table}/date={date}", says which folder a parcel's file goes to. */
#pragma once

#include "lib/sink/sink.h"

bool layout_check(const char *layout, const struct option_scope *scope, struct error *err);

/* Both append, and take a layout that has been checked. The second stops after {table}. */
void layout_add_folder(struct buf *out, const char *layout, const struct parcel *parcel);
void layout_add_table_folder(struct buf *out, const char *layout, enum zone zone, const char *table);

/* The other way: sets the parcel's client, version and time as far as a folder that the layout gave tells
 * them, and returns whether it told a date. A folder of another shape tells nothing. */
bool layout_read_folder(const char *layout, struct slice folder, struct parcel *parcel, struct arena *arena);
