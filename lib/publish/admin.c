/* What the command, the routes and the console do with the control list. */
#include "lib/publish/private.h"

#include "lib/base/clock.h"
#include "lib/base/uuid.h"
#include "lib/config/document.h"

#define LOCK_POLL_MS 100
#define REMOVAL_WAIT_MS (10 * SECOND_MS)

json_t *publisher_datasets(struct publisher *publisher, struct error *err)
{
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    return db ? list_datasets(db, NULL, err) : NULL;
}

static bool check_version(const json_t *given, int64_t current, struct error *err)
{
    if (given && !json_is_integer(given))
        return fail(err, ERROR_INVALID, "version: must be a whole number");
    if (!given || json_integer_value(given) == current)
        return true;
    return fail(err, ERROR_CONFLICT,
                "version: the dataset has been %s since this edit began: look at it again",
                !current                    ? "removed"
                : json_integer_value(given) ? "changed"
                                            : "registered");
}

/* What is registered under exactly that name, or a blank. A removed dataset leaves its limits, so that what
 * was meant as an edit cannot publish it to everyone with every column. */
static bool load_for_edit(struct db *db, struct dataset *dataset, const json_t *fields, struct arena *arena,
                          struct error *err)
{
    struct dataset saved;
    dataset->mark = arena_text(arena, slice_of(uuid_new(clock_now_ms()).text));
    bool is_loaded = list_load(db, dataset->table_name, arena, &saved, err);
    if (!is_loaded && err->kind != ERROR_NOT_FOUND)
        return false;
    bool is_known = is_loaded && strcmp(saved.table_name, dataset->table_name) == 0;
    bool is_active = is_known && saved.state == DATASET_ACTIVE;
    if (is_active && strcmp(saved.origin, dataset->origin) != 0)
        return fail(err, ERROR_INVALID, "table_name: now names another table; remove the dataset first");
    if (is_active) {
        *dataset = saved;
    } else if (is_known) {
        dataset->fields[FIELD_ACCESSLEVEL] = saved.fields[FIELD_ACCESSLEVEL];
        dataset->columns = saved.columns;
        dataset->fields[FIELD_OWNER_ORG] = saved.fields[FIELD_OWNER_ORG];
    }
    const json_t *owner = json_object_get(fields, "owner_org");
    if (is_known && *saved.package_id && *saved.fields[FIELD_OWNER_ORG] && json_is_string(owner) &&
        !slice_trim(slice_of(json_string_value(owner))).len)
        return fail(err, ERROR_INVALID,
                    "owner_org: cannot be cleared, since the portal would keep the old one: name another");
    return check_version(json_object_get(fields, "version"), is_active ? saved.version : 0, err);
}

static bool save_edit(struct db *db, struct dataset dataset, json_t *fields, struct arena *arena,
                      struct error *err)
{
    return load_for_edit(db, &dataset, fields, arena, err) && dataset_apply(&dataset, fields, arena, err) &&
           list_register(db, &dataset, err);
}

/* A source that is away must not keep a registered dataset from going private. */
static bool find_for_edit(struct publisher *publisher, struct db *db, struct dataset *dataset,
                          struct arena *arena, struct error *err)
{
    struct dataset saved;
    if (origin_find(publisher, dataset, arena, err))
        return true;
    if (err->kind == ERROR_INVALID ||
        !list_load(db, dataset->table_name, arena, &saved, &(struct error){0}) ||
        saved.state != DATASET_ACTIVE)
        return false;
    dataset->table_name = saved.table_name;
    dataset->origin = saved.origin;
    return true;
}

/* Which fields an edit sets, and to whom it leaves the data open. */
static json_t *describe_edit(const struct dataset *dataset, json_t *fields)
{
    json_t *names = json_array(), *value;
    const char *name;
    json_object_foreach (fields, name, value)
        json_array_append_new(names, json_string(name));
    return json_pack("{so so so*}", "fields", names, "accesslevel",
                     document_text(dataset->fields[FIELD_ACCESSLEVEL]), "columns",
                     json_deep_copy(json_object_get(fields, "columns")));
}

json_t *publisher_register(struct publisher *publisher, struct actor actor, const char *table_name,
                           json_t *fields, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset blank = {.table_name = table_name};
    if (!db || !find_for_edit(publisher, db, &blank, &arena, err))
        return NULL;
    /* The source is asked before the transaction, which must be short. */
    struct dataset trial = blank;
    /* Only columns that are given are checked, so that nothing stands in the way of going private. */
    bool checks_columns = json_object_get(fields, "columns") != NULL;
    if (!load_for_edit(db, &trial, fields, &arena, err) || !dataset_apply(&trial, fields, &arena, err) ||
        (checks_columns && !origin_check_columns(publisher, &trial, err)))
        return NULL;
    struct audit *audit = publisher->gateway->audit;
    struct audit_event event = {actor, AUDIT_DATASET_CHANGE, blank.table_name};
    if (!audit_begin(audit, &event, describe_edit(&trial, fields), err) ||
        !audit_end(audit, &event,
                   db_begin(db, err) && db_end(db, save_edit(db, blank, fields, &arena, err), err), NULL))
        return NULL;
    json_auto_t *saved = list_datasets(db, blank.table_name, err);
    if (saved && json_array_size(saved) == 0)
        fail(err, ERROR_CONFLICT, "the dataset has just been removed");
    return json_incref(json_array_get(saved, 0));
}

static bool load_registered(struct db *db, const char *table_name, struct arena *arena, struct dataset *out,
                            struct error *err)
{
    return db && list_load(db, table_name, arena, out, err) &&
           (out->state != DATASET_REMOVED || fail(err, ERROR_NOT_FOUND, NO_SUCH_DATASET));
}

bool publisher_request(struct publisher *publisher, struct actor actor, const char *table_name,
                       struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset dataset;
    if (!load_registered(db, table_name, &arena, &dataset, err))
        return false;
    struct audit *audit = publisher->gateway->audit;
    struct audit_event event = {actor, AUDIT_DATASET_RUN, dataset.table_name};
    return audit_begin(audit, &event, NULL, err) &&
           audit_end(audit, &event, list_want(db, dataset.table_name, err), NULL);
}

static bool run_in_turn(struct publisher *publisher, const char *table_name, int64_t deadline_ms,
                        struct arena *arena, struct attempt_note *note, struct error *err)
{
    while (!dataset_run(publisher, table_name, RUN_ASKED, arena, note, err))
        if (err->kind != ERROR_CONFLICT || clock_steady_ms() > deadline_ms ||
            latch_wait_for(&publisher->stop, LOCK_POLL_MS))
            return false;
    return true;
}

json_t *publisher_run(struct publisher *publisher, struct actor actor, const char *table_name,
                      struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct attempt_note note;
    struct audit_event event = {actor, AUDIT_DATASET_RUN, table_name};
    if (!audit_begin(publisher->gateway->audit, &event, NULL, err))
        return NULL;
    bool has_run = run_in_turn(publisher, table_name, INT64_MAX, &arena, &note, err);
    audit_end(publisher->gateway->audit, &event, has_run && !*note.message, NULL);
    return has_run ? attempt_to_json(&note) : NULL;
}

bool publisher_has_extract(struct publisher *publisher, const char *table_name, bool *out, struct error *err)
{
    *out = false;
    if (!publisher->settings.portal)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset dataset;
    if (!load_registered(db, table_name, &arena, &dataset, err))
        return err->kind == ERROR_NOT_FOUND;
    *out = strcmp(dataset.origin, ORIGIN_LANDED) == 0;
    return true;
}

bool publisher_remake(struct publisher *publisher, const char *table_name, bool *has_changed,
                      struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct attempt_note note;
    if (!run_in_turn(publisher, table_name, INT64_MAX, &arena, &note, err))
        return err->kind == ERROR_NOT_FOUND;
    /* The server may have been quicker, in which case the caller knows better. */
    *has_changed |= strcmp(note.outcome, "unchanged") != 0;
    if (!*note.message)
        return true;
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset dataset;
    return load_registered(db, table_name, &arena, &dataset, err) &&
           extracts_delete(publisher, &dataset, NULL, err) &&
           fail(err, ERROR_UNAVAILABLE, "the extract could not be made again: see `landfall publish log`");
}

static bool withdraw(struct publisher *publisher, struct db *db, const struct dataset *dataset,
                     struct arena *arena, struct error *err)
{
    /* The links end now, without waiting for a run that may be in progress. */
    if (!list_move(db, dataset->table_name, DATASET_ACTIVE, DATASET_REMOVING, err) ||
        !extracts_delete(publisher, dataset, NULL, err))
        return false;
    struct attempt_note note;
    if (!run_in_turn(publisher, dataset->table_name, clock_steady_ms() + REMOVAL_WAIT_MS, arena, &note, err))
        return err->kind == ERROR_NOT_FOUND || /* the server was quicker */
               fail_within(err, "the extracts are deleted, but the portal still lists the resource");
    return !*note.message ||
           fail(err, ERROR_UNAVAILABLE,
                "the extracts are deleted, but the portal still lists the resource: %s", note.message);
}

bool publisher_remove(struct publisher *publisher, struct actor actor, const char *table_name,
                      struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset dataset;
    if (!load_registered(db, table_name, &arena, &dataset, err))
        return false;
    struct audit *audit = publisher->gateway->audit;
    struct audit_event event = {actor, AUDIT_DATASET_REMOVE, dataset.table_name};
    return audit_begin(audit, &event, NULL, err) &&
           audit_end(audit, &event, withdraw(publisher, db, &dataset, &arena, err), NULL);
}

json_t *publisher_log(struct publisher *publisher, const char *table_name, int64_t max, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    struct dataset dataset = {0};
    if (!db || (table_name && !list_load(db, table_name, &arena, &dataset, err)))
        return NULL;
    return list_attempts(db, dataset.table_name, max, err);
}
