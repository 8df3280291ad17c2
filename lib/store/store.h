/* A store keeps files under keys such as "incoming/meal/<id>.json": on a disk or in a cloud.
 * Threads: any. Every call may block, for a bounded time.
 * Errors: ERROR_NOT_FOUND for a missing file, ERROR_INVALID or ERROR_TOO_LARGE for a key or content that
 * will never be taken, and otherwise ERROR_UNAVAILABLE, which includes a bad credential or missing bucket. */
#pragma once

#include "lib/config/options.h"
#include "lib/net/http.h"

enum put_result { PUT_FAILED, PUT_CREATED, PUT_EXISTED };

struct put {
    const char *key;
    struct content content;
    bool replace; /* otherwise a file that is there stays, and the result is PUT_EXISTED */

    /* In place of `content`, for a store that `can_fill`: writes about `fill_bytes` to the new file, or sets
     * errno. */
    bool (*fill)(struct put *put, int fd);
    uint64_t fill_bytes;

    enum put_result result; /* anything but PUT_FAILED means whole and durable */
    struct error error;
};

struct byte_range {
    uint64_t offset, length; /* a length of 0 means all the rest */
};

struct store_entry {
    const char *key;
    uint64_t size;
    int64_t modified_ms;
};

/* Every file under a folder, at any depth, in the byte order of their keys. No such folder is no files. */
struct listing {
    const char *folder; /* with no final slash */
    const char *cursor; /* NULL at first; replaced with the next page's, or NULL after the last */
    size_t max;         /* 0 is 1000. A page may be short, even empty, and not be the last. */
    bool keys_only;     /* a store may then leave sizes and times out */

    struct store_entry *entries; /* these and the cursor live in the arena */
    size_t count;
};

struct disk_space {
    int64_t total_bytes, free_bytes;
};

/* A driver's own struct starts with this. */
struct store {
    const struct store_driver *driver;
    const char *sink_name; /* under which a write that hangs is reported; may be NULL */
    const char *location;  /* the path or URL by which a query engine knows its root */
};

struct store_driver {
    const char *name;
    const struct option_spec *options;
    size_t config_size;
    size_t writers; /* how many puts are worth having in flight */
    bool can_fill;  /* see struct put */

    /* Checks the settings, and touches no disk or network. `config` outlives the store. */
    struct store *(*open)(const void *config, const struct option_scope *scope, struct error *err);
    void (*close)(struct store *store);

    void (*put)(struct store *store, struct put *put);
    /* Optional, where puts are cheaper together. */
    void (*put_group)(struct store *store, struct put *const *puts, size_t count);
    bool (*get)(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
                struct error *err);
    bool (*stat)(struct store *store, const char *key, struct store_entry *out, struct error *err);
    bool (*list)(struct store *store, struct listing *listing, struct arena *arena, struct error *err);
    bool (*remove)(struct store *store, const char *key, struct error *err); /* a missing file is success */
    /* Optional. Appends a download link, and brings *expires_ms forward if it cannot last that long.
     * ERROR_UNSUPPORTED if this credential cannot sign. */
    bool (*sign)(struct store *store, const char *key, int64_t *expires_ms, struct buf *url,
                 struct error *err);
    /* Optional, for a store that can fill up. False if it cannot tell just now. */
    bool (*measure)(struct store *store, struct disk_space *out);
};

/* Ends at NULL. */
extern const struct store_driver *const store_drivers[];

/* Callers go through these, which refuse a key with an empty, "." or ".." segment or a control character. */
bool store_key_is_valid(const char *key);
bool store_put(struct store *store, struct put *put); /* false for PUT_FAILED */
bool store_get(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
               struct error *err);
bool store_read(struct store *store, const char *key, struct byte_range range, struct buf *out,
                struct error *err);
bool store_stat(struct store *store, const char *key, struct store_entry *out, struct error *err);
bool store_list(struct store *store, struct listing *listing, struct arena *arena, struct error *err);
bool store_remove(struct store *store, const char *key, struct error *err);
bool store_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url,
                struct error *err);

/* Calls visit() on every file under a folder, page after page, until it fails. It lists `keys_only`. */
typedef bool store_visitor(void *context, const struct store_entry *entry, struct error *err);
bool store_walk_keys(struct store *store, const char *folder, store_visitor *visit, void *context,
                     struct error *err);

/* The same, with sizes and times. */
bool store_walk(struct store *store, const char *folder, store_visitor *visit, void *context,
                struct error *err);

/* Writes, lists and deletes a file under "_probe", and says which step failed. */
bool store_probe(struct store *store, struct error *err);
