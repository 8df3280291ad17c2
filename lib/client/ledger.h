/* What `send` has landed from each file, kept on the sender's machine so that another run sends only the
 * rest. Records are known by their fingerprints, so they may move within the file or between batches.
 *
 * A run opens the ledger, shows it the file's records if it has a history, begins, finishes the flights that
 * earlier runs left, recalls, and then asks of each record whether it has landed. Calls block. */
#pragma once

#include <sys/stat.h>

#include "lib/client/client.h"

struct fingerprint {
    char bytes[16];
};

/* Whitespace between tokens does not count. Check `scratch` afterwards. */
struct fingerprint fingerprint_of(struct slice record, struct buf *scratch);

static inline struct slice fingerprints_slice(const struct fingerprint *prints, size_t count)
{
    return (struct slice){prints->bytes, count * sizeof *prints};
}

/* What to do about earlier runs. */
enum send_choice {
    SEND_IF_SURE, /* send what has not landed, or stop if that cannot be told */
    SEND_RESUME,  /* send all that is not known to have landed */
    SEND_AGAIN,   /* send everything */
};

/* All of it is borrowed for the ledger's life. `path` is absolute. */
struct ledger_subject {
    const char *url, *table, *sender, *path;
    const struct stat *status;
};

/* ERROR_CONFLICT if another run is sending the file. Ownership: ledger_release(), which takes NULL too. */
struct ledger *ledger_open(const struct ledger_subject *subject, enum send_choice choice, struct error *err);
void ledger_release(struct ledger **ledger);

/* Whether an earlier run may bear on this file. If so, note every record's fingerprint before beginning. */
bool ledger_has_history(const struct ledger *ledger);
bool ledger_note_present(struct ledger *ledger, struct slice prints, struct error *err);

/* Decides which earlier runs this one continues. If it cannot tell, it fails and says what to do. */
bool ledger_begin(struct ledger *ledger, struct error *err);

/* A request is written down before it goes, so that one whose reply never came can be repeated exactly. */
struct flight {
    int64_t id;
    struct send_request request; /* of its body, only `packed` is kept */
    const char *schema_version;
    const struct fingerprint *prints;
    size_t count;
};

/* Sets the id. */
bool ledger_add_flight(struct ledger *ledger, struct flight *flight, struct error *err);
/* The oldest that is not settled, in the arena's memory. Its id stays 0 if there is none. */
bool ledger_next_flight(struct ledger *ledger, struct arena *arena, struct flight *out, struct error *err);
/* `unnamed` more records landed than those whose fingerprints are given. */
bool ledger_settle(struct ledger *ledger, const struct flight *flight, struct slice landed, size_t unnamed,
                   struct error *err);

/* Counts the records that have landed. After it, ledger_take() is true of each as often as it has. */
bool ledger_recall(struct ledger *ledger, size_t *count, struct error *err);
bool ledger_take(struct ledger *ledger, const struct fingerprint *print, bool *has_landed, struct error *err);

/* All of the file has landed. */
bool ledger_finish(struct ledger *ledger, struct error *err);
