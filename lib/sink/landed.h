/* The one reader of landed files, whatever their format. It blocks. Threads: one at a time for a reader. */
#pragma once

#include "lib/record/reader.h"
#include "lib/sink/sink.h"

struct landed_reader {
    /* False stops the reading, with its error, which gets the file's name in front. */
    bool (*take)(struct landed_reader *landed, const struct record *record, struct error *err);
    unsigned max_depth;
    bool skips_missing;   /* a file that was listed, and that a downstream job has since taken away */
    bool adds_partitions; /* gives a Delta table's records its partition columns too */

    size_t files;         /* read to their end so far */
    const char *key;      /* within take(), the file at hand */
    struct reader *lines; /* within take(), for reader_line_of() */
};

/* Every record in the table's incoming folder, in the order of the files' names. The sink has a store.
 * Of a Delta table, those are the files of its latest version. */
bool landed_read_table(struct landed_reader *landed, struct sink *sink, const char *table, struct error *err);

/* Every record in one file. One whose name is of no format has none. */
bool landed_read_file(struct landed_reader *landed, struct store *store, const char *key, struct error *err);

/* A Delta sink's folder may have plain files, from before the sink was one. But once it has a log, any
 * Parquet file in it may be the table's, as another engine can make a table of them where they lie. */
bool landed_find_log(struct store *store, const char *folder, bool *is_there, struct error *err);

/* ERROR_CONFIG if a sink of plain files has a Delta table where it would put the table's: no reader would see
 * them, and a vacuum would delete them. A cloud is asked only if it `may_connect`. One that fails passes. */
bool landed_check_folder(struct sink *sink, const char *table, bool may_connect, struct error *err);

/* The same, if this machine has written the table as Delta. Then a cloud is asked, and must answer. */
bool landed_check_former_delta(struct sink *sink, const char *table, const char *state, struct error *err);

/* A file in a store, for a format to read. It borrows the key. */
struct stored_file {
    struct file_source source;
    struct store *store;
    const char *key;
};

struct stored_file stored_file_at(struct store *store, const char *key);
