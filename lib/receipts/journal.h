/* Notes on their way to the database: files in state/receipts, each locked while its writer may add to it.
 * A file is a series of frames: the size and CRC-32 of a run of notes, and then the run. Threads: any. */
#pragma once

#include "lib/receipts/note.h"

enum { JOURNAL_FORMAT = 1 };

/* Touches no file. `folder` outlives it. Past `max_bytes` on disk, the oldest files go. */
struct journal *journal_open(const char *folder, int64_t max_bytes);
void journal_close(struct journal *journal);

/* As receipts_note(). Returns how many bytes wait to be written. */
size_t journal_add(struct journal *journal, const struct receipt_note *notes, size_t count,
                   struct receipt_waiter *waiter);

/* The rest block. This writes what waits, and is false if some of it could not be. */
bool journal_flush(struct journal *journal);
void journal_sync(struct journal *journal);

/* Whether this process has added a note. */
bool journal_was_used(struct journal *journal);

/* Hands over each file's notes, oldest first, and removes the file once they are taken. Another process's
 * open file is passed over or, if `peeks`, read and left. */
typedef bool journal_taker(void *context, struct slice notes, struct error *err);
bool journal_empty(struct journal *journal, bool peeks, journal_taker *take, void *context,
                   struct error *err);
