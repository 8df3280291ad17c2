/* Single JSON values as the values of columns that are neither nested nor JSON text, and back. */
#pragma once

#include "lib/table/columns.h"

/* Whether *value is exactly what the node says. If not, it is the nearest that the column has, or null.
 * A string borrows from the node. */
bool scalar_from_node(const struct column *column, const struct node *node, struct parquet_value *value);

/* Appends a value that is not null, as JSON. Times are in UTC, and bytes in base64. */
void scalar_write(struct buf *out, const struct column *column, const struct parquet_value *value);
