/* Numbers, dates, times and truth values as spreadsheets and databases write them in a cell.
 * Each reader takes a trimmed cell, and appends nothing unless it could read it. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/file.h"

/* Whether the character could stand between cells. */
bool csv_may_delimit(char c);

/* Appends a JSON number with the same digits. The other of '.' and ',' may separate thousands. */
bool csv_read_number(struct slice text, char decimal_mark, struct buf *out);

/* "true", "false" or NULL. */
const char *csv_boolean(struct slice text);

enum csv_date { CSV_NO_DATE, CSV_DATE, CSV_TWO_DATES, CSV_SHORT_YEAR };

/* Takes a date off the front of *text and appends it as in RFC 3339. With no `formats` it tries the usual
 * ones. CSV_TWO_DATES means that they disagree, and then one of the readings is appended. */
enum csv_date csv_read_date(struct slice *text, struct strings formats, struct buf *out);

/* Appends a time of day as in RFC 3339, with an offset only if the text has one. */
bool csv_read_time(struct slice text, struct buf *out);

/* Whether strptime() would get a whole date from this format, and nothing else. */
bool csv_is_date_format(const char *format);
