/* The columns by which a log's entries are to be written. An entry names them by their id, and each set is a
 * file beside the log, so that it outlasts an edit of the schema and a restart. All of these block. */
#pragma once

#include "lib/table/columns.h"

/* For an entry that has none: it was accepted before its sink was typed, or their file is lost. */
struct column_finder {
    /* Those that this version of the table has now, or NULL. Ownership: columns_unref(). Threads: any. */
    struct columns *(*find)(struct column_finder *finder, const char *table, const char *version);
};

/* Makes the set's file durable, unless it is there. */
bool column_files_save(const char *log_folder, const struct columns *columns, struct error *err);

/* ERROR_NOT_FOUND if the file is gone or damaged. Ownership: columns_unref(). */
struct columns *column_files_load(const char *log_folder, const char *id, struct error *err);

/* For a log that is empty, and that nothing is appending to. */
void column_files_clear(const char *log_folder);
