/* A process trusts its copy of the list for TRUSTED_MS after it last asked the database, and whoever changes
 * the list waits that long. So nobody has to be told of a change, and an idle gateway does nothing.
 *
 * While a copy is in use, its process holds a read lock on one byte of the state folder, at the offset of the
 * copy's version. That is how an erasure sees deliveries that were let in before it and have yet to land. */
#include "lib/block/blocklist.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/state/list.h"

/* At half that age one caller is sent to ask, so that the others seldom have to wait. */
enum { TRUSTED_MS = 1000, ASK_AFTER_MS = TRUSTED_MS / 2, MAX_KEYS = 64, ROWS_AT_ONCE = 1000 };

#define ALL_TABLES ""

/* There is one key, but for those that gateways bring with them into a fleet. */
static const char *const migrations[] = {
    "CREATE TABLE hash_keys (secret BLOB PRIMARY KEY, made_ms INTEGER NOT NULL, changes INTEGER NOT NULL);"
    "CREATE TABLE blocks (hash BLOB, scope TEXT, until_ms INTEGER NOT NULL,"
    "  PRIMARY KEY (hash, scope)) WITHOUT ROWID",
    NULL,
};

const struct db_file blocklist_db = {
    "blocked", migrations, DB_IRREPLACEABLE,
    "restore it from a backup, or delete it and block those people again with `landfall erase --block`",
    .is_shared = true};

struct keys {
    struct sip_block items[MAX_KEYS];
    size_t count;
    int64_t version; /* of the list: it rises with every change */
};

struct block {
    struct sip_block hash; /* its second half has the scope mixed in */
    int64_t until_ms;      /* 0 in a free slot */
};

struct blocked {
    struct blocklist *list;
    size_t users; /* under the list's mutex */
    struct keys keys;
    size_t capacity;
    int64_t until_ms;
    struct block slots[]; /* open addressing */
};

struct blocklist {
    struct state *state;

    pthread_mutex_t asking; /* for the next two, and held while the database is asked */
    struct db *db;
    struct error failure;

    pthread_mutex_t mutex; /* for the rest */
    struct blocked *copy;  /* changed under both; NULL until the database has been asked */
    int folder;
    bool is_cut_off;
    int64_t asked_ms, next_ask_ms; /* on the steady clock */
};

struct blocklist *blocklist_new(struct state *state)
{
    struct blocklist *list = must_alloc(sizeof *list);
    *list = (struct blocklist){state, .folder = -1};
    return list;
}

void blocklist_free(struct blocklist *list)
{
    if (!list)
        return;
    free(list->copy);
    fd_release(&list->folder);
    db_release(&list->db);
    free(list);
}

static void show_use(const struct blocked *copy, short lock)
{
    fcntl(copy->list->folder, F_OFD_SETLK,
          &(struct flock){.l_type = lock, .l_start = copy->keys.version, .l_len = 1});
}

void blocked_release(struct blocked **blocked)
{
    struct blocked *copy = *blocked;
    *blocked = NULL;
    if (!copy)
        return;
    LOCKED(&copy->list->mutex);
    if (--copy->users)
        return;
    show_use(copy, F_UNLCK);
    if (copy != copy->list->copy)
        free(copy);
}

static int open_folder(const struct blocklist *list)
{
    return open(list->state->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool blocklist_has_older_users(const struct blocked *copy)
{
    SCOPED(fd_release) int folder = open_folder(copy->list);
    struct flock older = {.l_type = F_WRLCK, .l_len = copy->keys.version};
    return older.l_len && fcntl(folder, F_OFD_GETLK, &older) == 0 && older.l_type != F_UNLCK;
}

/* Tables' names match in any letter case. */
uint64_t blocked_scope(const char *table)
{
    uint64_t scope = 0;
    for (; *table; table++)
        scope = (scope ^ (unsigned)tolower((unsigned char)*table)) * 0x100000001b3 + 1;
    return scope;
}

static size_t first_slot(const struct blocked *blocked, struct sip_block hash)
{
    return (size_t)((__uint128_t)hash.halves[0] * blocked->capacity >> 64);
}

static size_t next_slot(const struct blocked *blocked, size_t slot)
{
    return slot + 1 < blocked->capacity ? slot + 1 : 0;
}

int64_t blocked_until_ms(const struct blocked *blocked)
{
    return blocked->until_ms;
}

bool blocked_has(const struct blocked *blocked, uint64_t scope, struct slice subject, int64_t arrived_ms)
{
    for (size_t key = 0; subject.len && key < blocked->keys.count; key++) {
        struct sip_block hash = siphash(&blocked->keys.items[key], subject);
        for (size_t i = first_slot(blocked, hash); blocked->slots[i].until_ms; i = next_slot(blocked, i)) {
            const struct block *block = &blocked->slots[i];
            uint64_t its_scope = block->hash.halves[1] ^ hash.halves[1];
            if (block->hash.halves[0] == hash.halves[0] && (!its_scope || its_scope == scope) &&
                arrived_ms < block->until_ms)
                return true;
        }
    }
    return false;
}

static struct slice bytes_of(const struct sip_block *block)
{
    return (struct slice){(const char *)block, sizeof *block};
}

static bool read_block(const struct db_rows *rows, struct sip_block *out, struct error *err)
{
    struct slice bytes = db_blob(rows, 0);
    if (bytes.len != sizeof *out)
        return fail(err, ERROR_UNAVAILABLE, "the list of blocked subjects is damaged");
    memcpy(out, bytes.ptr, sizeof *out);
    return true;
}

static bool read_keys(struct db *db, struct keys *keys, struct error *err)
{
    *keys = (struct keys){0};
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT secret, changes FROM hash_keys ORDER BY made_ms, secret", NULL);
    while (db_next(&rows)) {
        if (keys->count == MAX_KEYS)
            return fail(err, ERROR_UNAVAILABLE, "the list of blocked subjects has more than %d keys",
                        MAX_KEYS);
        if (!read_block(&rows, &keys->items[keys->count++], err))
            return false;
        keys->version += db_int(&rows, 1);
    }
    return db_rows_check(&rows, err);
}

static bool read_or_make_keys(struct db *db, struct keys *keys, struct error *err)
{
    struct sip_block fresh;
    arc4random_buf(&fresh, sizeof fresh);
    return read_keys(db, keys, err) &&
           (keys->count || (db_run(db, "INSERT INTO hash_keys VALUES (?, ?, 0)",
                                   DB_ARGS(DB_BLOB(bytes_of(&fresh)), DB_INT(clock_now_ms())), err) &&
                            read_keys(db, keys, err)));
}

bool blocklist_key(struct blocklist *list, struct sip_block *out, struct error *err)
{
    SCOPED(db_release) struct db *db = state_connect(list->state, &blocklist_db, err);
    struct keys keys;
    if (!db || !db_begin(db, err) || !db_end(db, read_or_make_keys(db, &keys, err), err))
        return false;
    *out = keys.items[0];
    return true;
}

/* Changing the list. */

struct edit {
    struct block_change *change;
    int64_t until_ms;
    bool (*apply)(struct edit *edit, const char *scope, struct error *err);
    struct db *db;
    struct keys keys;
};

static int compare_hashes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct sip_block));
}

/* In the index's order, which is quickest, and each once, as PostgreSQL demands. */
static bool add_blocks(struct edit *edit, const char *scope, struct error *err)
{
    size_t count = edit->change->count;
    SCOPED(arena_release) struct arena arena = {0};
    struct sip_block *hashes = arena_alloc(&arena, (count + 1) * sizeof *hashes);
    for (size_t i = 0; i < count; i++)
        hashes[i] = siphash(edit->keys.items, edit->change->subjects[i]);
    qsort(hashes, count, sizeof *hashes, compare_hashes);
    for (size_t i = 0; i < count;) {
        SCOPED(db_list_release) struct db_list values = {0};
        for (; i < count && values.count < ROWS_AT_ONCE; i++)
            if (i + 1 == count || compare_hashes(&hashes[i], &hashes[i + 1]) != 0)
                db_list_add(&values,
                            DB_ARGS(DB_BLOB(bytes_of(&hashes[i])), DB_TEXT(scope), DB_INT(edit->until_ms)));
        SCOPED(db_rows_release)
        struct db_rows added =
            db_list_query(edit->db, "INSERT INTO blocks ", &values,
                          " ON CONFLICT (hash, scope) DO UPDATE SET until_ms = excluded.until_ms"
                          " WHERE blocks.until_ms < excluded.until_ms RETURNING 1");
        while (db_next(&added))
            edit->change->changed++;
        if (!db_rows_check(&added, err))
            return false;
    }
    return true;
}

static bool end_blocks(struct edit *edit, const char *scope, struct error *err)
{
    struct block_change *change = edit->change;
    for (size_t i = 0; i < change->count * edit->keys.count; i++) {
        struct sip_block hash =
            siphash(&edit->keys.items[i / change->count], change->subjects[i % change->count]);
        if (!db_run(edit->db,
                    "UPDATE blocks SET until_ms = ? WHERE hash = ? AND until_ms = ?"
                    " AND (scope = ? OR ? = '" ALL_TABLES "')",
                    DB_ARGS(DB_INT(edit->until_ms), DB_BLOB(bytes_of(&hash)), DB_INT(BLOCKED_FOR_EVER),
                            DB_TEXT(scope), DB_TEXT(scope)),
                    err))
            return false;
        change->changed += (size_t)db_changes(edit->db);
    }
    return true;
}

static bool edit_list(struct blocklist *list, struct edit *edit, struct error *err)
{
    struct block_change *change = edit->change;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = edit->db = state_connect(list->state, &blocklist_db, err);
    if (!db || !db_begin(db, err))
        return false;
    change->changed = 0;
    bool ok = read_or_make_keys(db, &edit->keys, err);
    for (size_t i = 0; ok && i < MAX(change->tables.count, 1); i++) {
        char *scope =
            arena_text(&arena, slice_of(change->tables.count ? change->tables.items[i] : ALL_TABLES));
        for (char *c = scope; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        ok = edit->apply(edit, scope, err);
    }
    ok = ok && (!change->changed || db_run(db, "UPDATE hash_keys SET changes = changes + 1", NULL, err));
    if (!db_end(db, ok, err))
        return false;
    /* Also with no change, as the run that made it may have been killed here. */
    latch_wait_for(&(struct latch){0}, TRUSTED_MS + 1);
    return true;
}

bool blocklist_add(struct blocklist *list, struct block_change *change, int64_t until_ms, struct error *err)
{
    return edit_list(list, &(struct edit){change, until_ms, add_blocks}, err);
}

bool blocklist_end(struct blocklist *list, struct block_change *change, struct error *err)
{
    return edit_list(list, &(struct edit){change, clock_earliest_ms(), end_blocks}, err);
}

/* Reading it. */

static bool read_blocks(struct db *db, struct blocked **out, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT hash, scope, until_ms, (SELECT count(*) FROM blocks) FROM blocks", NULL);
    struct blocked *blocked = NULL;
    for (struct block block; db_next(&rows);) {
        if (!blocked) {
            size_t capacity = (size_t)db_int(&rows, 3) * 3 / 2 + 1;
            blocked = *out = must_alloc(sizeof *blocked + capacity * sizeof block);
            blocked->capacity = capacity;
        }
        if (!read_block(&rows, &block.hash, err))
            return false;
        block.hash.halves[1] ^= blocked_scope(db_text(&rows, 1) ?: ALL_TABLES);
        block.until_ms = db_int(&rows, 2);
        blocked->until_ms = MAX(blocked->until_ms, block.until_ms);
        size_t slot = first_slot(blocked, block.hash);
        while (blocked->slots[slot].until_ms)
            slot = next_slot(blocked, slot);
        blocked->slots[slot] = block;
    }
    return db_rows_check(&rows, err);
}

/* A gateway that has never blocked anyone gets no file. */
static bool has_database(const struct blocklist *list)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", list->state->folder, blocklist_db.name);
    return list->state->fleet || access(path, F_OK) == 0;
}

static bool update_copy(struct blocklist *list, struct error *err)
{
    struct keys keys = {0};
    SCOPED(heap_release) struct blocked *copy = NULL;
    if (has_database(list) &&
        !(state_reconnect(list->state, &blocklist_db, &list->db, err) && read_keys(list->db, &keys, err)))
        return false;
    if (list->copy && keys.version == list->copy->keys.version)
        return true;
    if (keys.version && !read_blocks(list->db, &copy, err))
        return false;
    copy = copy ?: must_alloc(sizeof *copy);
    copy->list = list;
    copy->keys = keys;
    int folder = list->folder < 0 ? open_folder(list) : list->folder;
    LOCKED(&list->mutex);
    struct blocked *old = list->copy;
    list->folder = folder;
    list->copy = copy;
    copy = old && !old->users ? old : NULL;
    return true;
}

static bool is_due(struct blocklist *list, int64_t since_ms)
{
    LOCKED(&list->mutex);
    return !list->asked_ms || since_ms - list->asked_ms >= ASK_AFTER_MS;
}

/* One that cannot reach the database goes by the copy that it has, and fails if it has never had one. */
static void ask(struct blocklist *list, int64_t wanted_ms)
{
    int64_t start_ms = clock_steady_ms();
    if (!is_due(list, wanted_ms))
        return;
    bool ok = update_copy(list, &list->failure);
    if (!ok)
        db_release(&list->db);
    LOCKED(&list->mutex);
    if (!ok && !list->is_cut_off)
        log_event(LOG_ERROR, "blocklist_unreadable", LOG_TEXT("message", list->failure.message));
    list->is_cut_off = !ok;
    list->asked_ms = ok ? start_ms : clock_steady_ms();
    list->next_ask_ms = list->asked_ms + ASK_AFTER_MS;
}

enum strictness { TAKE_ANY, TAKE_TRUSTED, TAKE_UNLESS_DUE };

static bool take_copy(struct blocklist *list, enum strictness strictness, struct blocked **out)
{
    int64_t now = clock_steady_ms();
    LOCKED(&list->mutex);
    if (strictness == TAKE_UNLESS_DUE && now >= list->next_ask_ms) {
        list->next_ask_ms = now + ASK_AFTER_MS;
        return false;
    }
    if (!list->copy || (strictness != TAKE_ANY && !list->is_cut_off && now - list->asked_ms >= TRUSTED_MS))
        return false;
    if ((*out = list->copy)->users++ == 0)
        show_use(*out, F_RDLCK);
    return true;
}

bool blocklist_get(struct blocklist *list, bool may_wait, struct blocked **out, struct error *err)
{
    if (!may_wait)
        return take_copy(list, TAKE_UNLESS_DUE, out) ||
               fail(err, ERROR_BUSY, "the list of blocked subjects has to be read");
    int64_t wanted_ms = clock_steady_ms();
    if (pthread_mutex_trylock(&list->asking) != 0) {
        if (take_copy(list, TAKE_TRUSTED, out))
            return true;
        pthread_mutex_lock(&list->asking);
    }
    ask(list, wanted_ms);
    bool ok = take_copy(list, TAKE_ANY, out) ||
              fail(err, ERROR_UNAVAILABLE, "cannot tell who is blocked: %s", list->failure.message);
    pthread_mutex_unlock(&list->asking);
    return ok;
}
