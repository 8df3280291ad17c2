/* Takes the subjects' records out of JSON Lines and out of landed files. The others stay as they are, byte
 * for byte or, in Parquet, value for value. Calls block. Threads: one at a time for a sieve. */
#pragma once

#include "lib/erase/subjects.h"
#include "lib/store/store.h"

struct sieve {
    const struct subjects *subjects;
    struct slice pointer; /* the table's subject */

    uint64_t caught;   /* records */
    bool met_bad_line; /* that is not JSON and mentions a subject. It is passed on with the others. */
};

static inline bool sieve_catches(const struct sieve *sieve, const struct node *record)
{
    return subjects_have_value(sieve->subjects, node_at(record, sieve->pointer));
}

/* Whole lines, followed by BUF_PADDING readable bytes. `rest` gets those that are not caught, and may be
 * NULL.
 */
bool sieve_lines(struct sieve *sieve, struct slice lines, struct consumer *rest, struct error *err);

/* Replaces the file under its own name if anything is caught, and leaves it there though it be empty: its
 * name is what tells a retry that it has landed. A large one for a cloud is put together under
 * `scratch_folder`, and with NULL for that it only counts. ERROR_CONFLICT if someone else has replaced the
 * file meanwhile. */
bool sieve_file(struct sieve *sieve, struct store *store, const struct store_entry *file,
                const char *scratch_folder, struct error *err);
