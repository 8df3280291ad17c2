#include "lib/policy/accounts.h"

#include <sys/param.h>

#include "lib/base/arena.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

static const char *const migrations[] = {
    "CREATE TABLE quota (client TEXT PRIMARY KEY, day INTEGER NOT NULL, records INTEGER NOT NULL);"
    "CREATE TABLE last_use (credential BLOB PRIMARY KEY, time INTEGER NOT NULL)",
    "ALTER TABLE quota ADD COLUMN created_ms INTEGER NOT NULL DEFAULT 0",
    NULL,
};

/* What replicas have each counted of one day adds up. */
static bool bring_in(struct db *file, struct db *shared, struct error *err)
{
    return db_copy_table(file, shared, "quota",
                         "ON CONFLICT (client) DO UPDATE SET day = greatest(quota.day, excluded.day),"
                         " records = quota.records * (quota.day >= excluded.day)::int"
                         " + excluded.records * (excluded.day >= quota.day)::int,"
                         " created_ms = greatest(quota.created_ms, excluded.created_ms)",
                         err) &&
           db_copy_table(
               file, shared, "last_use",
               "ON CONFLICT (credential) DO UPDATE SET time = greatest(last_use.time, excluded.time)", err);
}

const struct db_file accounts_db = {
    "access",          migrations,
    DB_SALVAGED,       "quotas and last uses that could not be read from it start afresh",
    .is_shared = true, .bring_in = bring_in};

struct accounts {
    pthread_mutex_t mutex; /* over the maps and the arena; never held while the disk is used */
    struct map by_client, uses;
    struct arena arena;
    struct state *state;
    struct db *db; /* opened when first needed */
};

struct accounts *accounts_new(struct state *state)
{
    struct accounts *accounts = must_alloc(sizeof *accounts);
    accounts->state = state;
    return accounts;
}

void accounts_free(struct accounts *accounts)
{
    db_release(&accounts->db);
    map_release(&accounts->by_client);
    map_release(&accounts->uses);
    arena_release(&accounts->arena);
    free(accounts);
}

struct account *accounts_find(struct accounts *accounts, const char *client)
{
    struct slice name = slice_of(client);
    LOCKED(&accounts->mutex);
    struct account *account = map_get(&accounts->by_client, name);
    if (!account) {
        account = arena_alloc(&accounts->arena, sizeof *account + name.len + 1);
        memcpy(account->client, name.ptr, name.len);
        map_put(&accounts->by_client, slice_of(account->client), account);
    }
    return account;
}

struct last_use *accounts_last_use(struct accounts *accounts, struct digest credential)
{
    LOCKED(&accounts->mutex);
    struct last_use *use = map_get(&accounts->uses, digest_slice(&credential));
    if (!use) {
        use = arena_alloc(&accounts->arena, sizeof *use);
        use->credential = credential;
        map_put(&accounts->uses, digest_slice(&use->credential), use);
    }
    return use;
}

struct account_list accounts_list(struct accounts *accounts)
{
    LOCKED(&accounts->mutex);
    struct account_list list = {must_alloc((accounts->by_client.count + 1) * sizeof(struct account *))};
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&accounts->by_client, &position));)
        list.items[list.count++] = entry->value;
    return list;
}

void account_set_limits(struct account *account, struct rate rate, int64_t records_per_day)
{
    LOCKED(&account->mutex);
    account->records_per_day = records_per_day;
    if (rate.interval_ns != account->rate.interval_ns || rate.burst != account->rate.burst)
        account->pace.full_at_ns = 0;
    account->rate = rate;
}

bool account_take(struct account *account, int64_t day, int64_t records, int64_t max)
{
    LOCKED(&account->mutex);
    if (day > account->tally.day)
        account->tally.records = 0;
    /* A count from days ahead was made under a wrong clock, and becomes today's. One from tomorrow may be
     * only another thread's, at midnight. */
    if (day != account->tally.day - 1)
        account->tally.day = day;
    if (records > max - account->tally.records)
        return false;
    account->tally.records += records;
    return true;
}

void account_give_back(struct account *account, int64_t day, int64_t records)
{
    LOCKED(&account->mutex);
    if (account->tally.day == day)
        account->tally.records -= records < account->tally.records ? records : account->tally.records;
}

static struct tally account_tally(struct account *account)
{
    LOCKED(&account->mutex);
    return account->tally;
}

int64_t account_records(struct account *account, int64_t day)
{
    struct tally tally = account_tally(account);
    return tally.day >= day ? tally.records : 0;
}

void account_begin_anew(struct account *account, int64_t time_ms)
{
    LOCKED(&account->mutex);
    account->tally.created_ms = time_ms;
}

int64_t account_created_ms(struct account *account)
{
    return account_tally(account).created_ms;
}

static bool open_db(struct accounts *accounts, struct error *err)
{
    return state_reconnect(accounts->state, &accounts_db, &accounts->db, err);
}

static bool load_accounts(struct accounts *accounts, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        accounts->db, "SELECT client, day, records, created_ms FROM quota WHERE client NOTNULL", NULL);
    while (db_next(&rows)) {
        struct account *account = accounts_find(accounts, db_text(&rows, 0));
        LOCKED(&account->mutex);
        account->saved = (struct tally){db_int(&rows, 1), db_int(&rows, 2), db_int(&rows, 3)};
        account->tally = (struct tally){account->saved.day, account->saved.records,
                                        MAX(account->saved.created_ms, account->tally.created_ms)};
    }
    return db_rows_check(&rows, err);
}

static bool load_uses(struct accounts *accounts, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(accounts->db, "SELECT credential, time FROM last_use WHERE length(credential) = 32", NULL);
    while (db_next(&rows)) {
        struct digest credential;
        memcpy(credential.bytes, db_blob(&rows, 0).ptr, sizeof credential.bytes);
        struct last_use *use = accounts_last_use(accounts, credential);
        int64_t unchanged_s = use->saved_s;
        use->saved_s = db_int(&rows, 1);
        atomic_compare_exchange_strong(&use->time_s, &unchanged_s, use->saved_s);
    }
    return db_rows_check(&rows, err);
}

static bool load(struct accounts *accounts, struct error *err)
{
    return open_db(accounts, err) && load_accounts(accounts, err) && load_uses(accounts, err);
}

bool accounts_load(struct accounts *accounts, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", accounts->state->folder, accounts_db.name);
    /* A first try that meets damage has it set aside. */
    return (!accounts->state->fleet && access(path, F_OK) != 0) || load(accounts, err) ||
           (accounts->db && db_is_spoilt(accounts->db) && load(accounts, err));
}

/* An account or a last use, as it was when a save began. */
struct unsaved {
    struct account *account;
    struct tally tally;
    struct last_use *use;
    int64_t time_s;
};

/* Ownership: free() *out. */
static size_t collect_unsaved(struct accounts *accounts, struct unsaved **out)
{
    LOCKED(&accounts->mutex);
    struct unsaved *list = must_alloc((accounts->by_client.count + accounts->uses.count + 1) * sizeof *list);
    size_t count = 0, position = 0;
    for (const struct map_entry *entry; (entry = map_next(&accounts->by_client, &position));) {
        struct account *account = entry->value;
        struct tally tally = account_tally(account);
        if (tally.day != account->saved.day || tally.records != account->saved.records ||
            tally.created_ms != account->saved.created_ms)
            list[count++] = (struct unsaved){.account = account, .tally = tally};
    }
    position = 0;
    for (const struct map_entry *entry; (entry = map_next(&accounts->uses, &position));) {
        struct last_use *use = entry->value;
        if (use->time_s != use->saved_s)
            list[count++] = (struct unsaved){.use = use, .time_s = use->time_s};
    }
    *out = list;
    return count;
}

static bool write_unsaved(struct db *db, const struct unsaved *item, struct error *err)
{
    /* Another replica may have seen a later use. One in the future was seen under a wrong clock. */
    if (item->use)
        return db_queue(
            db,
            "INSERT INTO last_use VALUES (?1, ?2) ON CONFLICT (credential) DO UPDATE SET time = ?2"
            " WHERE last_use.time NOT BETWEEN ?2 AND ?3",
            DB_ARGS(DB_BLOB(digest_slice(&item->use->credential)), DB_INT(item->time_s),
                    DB_INT((clock_now_ms() + MINUTE_MS) / SECOND_MS)),
            err);
    /* In a fleet the count here never moves, and must not undo what another replica has brought in. */
    struct tally tally = item->tally, saved = item->account->saved;
    return db_queue(db,
                    tally.day == saved.day && tally.records == saved.records
                        ? "INSERT INTO quota VALUES (?1, ?2, ?3, ?4) ON CONFLICT (client) DO UPDATE"
                          " SET created_ms = ?4"
                        : "INSERT INTO quota VALUES (?1, ?2, ?3, ?4) ON CONFLICT (client) DO UPDATE"
                          " SET day = ?2, records = ?3, created_ms = ?4",
                    DB_ARGS(DB_TEXT(item->account->client), DB_INT(tally.day), DB_INT(tally.records),
                            DB_INT(tally.created_ms)),
                    err);
}

bool accounts_save(struct accounts *accounts, struct error *err)
{
    SCOPED(heap_release) struct unsaved *list = NULL;
    size_t count = collect_unsaved(accounts, &list);
    if (count == 0)
        return true;
    if (!open_db(accounts, err))
        return false;
    bool ok = db_begin(accounts->db, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = write_unsaved(accounts->db, &list[i], err);
    if (!db_end(accounts->db, ok, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (list[i].account)
            list[i].account->saved = list[i].tally;
        else
            list[i].use->saved_s = list[i].time_s;
    }
    return true;
}
