/* Edits to one policy file. Whatever an edit does not touch stays byte for byte, and its secrets need not be
 * at hand. Nothing is written before the commit. Everything here blocks. */
#pragma once

#include "lib/base/buf.h"

/* Waits until no other edit is open in that folder, in any process. Without `create`, the client must exist.
 * Ownership: policy_edit_release() the result. */
struct policy_edit *policy_edit_open(const char *folder, const char *client, bool create, struct error *err);
void policy_edit_release(struct policy_edit **edit); /* for SCOPED(); NULL is fine */

/* Replaces the file atomically, with its mode and owner. Warns if a server would find the result broken. */
bool policy_edit_commit(struct policy_edit *edit, struct error *err);

struct new_key {
    struct slice secret;
    const char *id;                    /* if NULL, it is set to the next of k1, k2..., which the edit owns */
    int64_t not_before_ms, expires_ms; /* 0 for none */
};

/* Appends a random key. */
void key_generate(struct buf *secret);

/* Refuses a key that any policy already has, since it would then work for neither. */
bool policy_edit_add_key(struct policy_edit *edit, struct new_key *key, struct error *err);

/* For both, a NULL `id` means every key, and finding none is an error. No expiry is ever put later. */
bool policy_edit_expire_keys(struct policy_edit *edit, const char *id, int64_t expires_ms, struct error *err);
bool policy_edit_remove_keys(struct policy_edit *edit, const char *id, struct error *err);

/* Adds to the client's rights. `grant` is like "meal", "meal,walking:write,read" or "*:read"; the default
 * right is write. */
bool policy_edit_grant(struct policy_edit *edit, const char *grant, struct error *err);
void policy_edit_make_admin(struct policy_edit *edit);
