/* One set of tests for both databases: PostgreSQL if LANDFALL_TEST_POSTGRES names one, and otherwise SQLite.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>
#undef fail

#include "lib/state/lease.h"

static const char *const migrations[] = {
    "CREATE TABLE things (name TEXT PRIMARY KEY, size INTEGER, bytes BLOB) WITHOUT ROWID",
    "ALTER TABLE things ADD COLUMN note TEXT; CREATE INDEX things_by_size ON things (size)",
    NULL,
};

static const struct db_file things_db = {"things", migrations, .advice = "", .is_shared = true};

#define INSERT "INSERT INTO things VALUES (?, ?, ?, ?)"

/* Two replicas, or without a fleet two users of one folder. */
struct scene {
    char folders[2][32], schema[16];
    struct fleet_settings fleet;
    struct state states[2];
};

static int set_up(void **out)
{
    struct scene *scene = *out = must_alloc(sizeof *scene);
    snprintf(scene->schema, sizeof scene->schema, "s%08x", arc4random());
    scene->fleet =
        (struct fleet_settings){getenv("LANDFALL_TEST_POSTGRES"), scene->schema, .lease_ms = 60000};
    for (int i = 0; i < 2; i++) {
        snprintf(scene->folders[i], sizeof scene->folders[i], "%s-%d", scene->schema,
                 scene->fleet.postgres ? i : 0);
        scene->states[i] = (struct state){scene->folders[i], scene->fleet.postgres ? &scene->fleet : NULL};
    }
    return 0;
}

static int tear_down(void **context)
{
    struct scene *scene = *context;
    session_end(&scene->states[0]);
    session_end(&scene->states[1]);
    free(scene);
    return 0;
}

static struct db *connect_to(struct state *state)
{
    struct error err;
    struct db *db = state_connect(state, &things_db, &err);
    if (!db)
        assert_string_equal(err.message, "");
    return db;
}

static bool add(struct db *db, const char *name, struct error *err)
{
    return db_queue(db, INSERT,
                    DB_ARGS(DB_TEXT(name), DB_INT(INT64_MIN), DB_BLOB(SLICE("\0\xff\\")), DB_TEXT(NULL)),
                    err);
}

static int64_t count_things(struct db *db)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT count(*) FROM things", NULL);
    assert_true(db_next(&rows));
    return db_int(&rows, 0);
}

static void assert_has(struct db *db, const char *name)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT size, bytes, note, '?', name = ?1 FROM things WHERE name = ?1 AND size < ?",
                 DB_ARGS(DB_TEXT(name), DB_INT(0)));
    assert_true(db_next(&rows));
    assert_true(db_int(&rows, 0) == INT64_MIN && slice_equal(db_blob(&rows, 1), SLICE("\0\xff\\")));
    assert_null(db_text(&rows, 2));
    assert_string_equal(db_text(&rows, 3), "?");
    assert_int_equal(db_int(&rows, 4), 1);
    assert_false(db_next(&rows));
}

static void values_come_back_as_they_were_and_a_failed_transaction_leaves_nothing(void **context)
{
    struct scene *scene = *context;
    struct error err;
    SCOPED(db_release) struct db *db = connect_to(&scene->states[0]);
    SCOPED(db_release) struct db *other = connect_to(&scene->states[1]);
    assert_true(db_begin(db, &err) && db_end(db, add(db, "caf\u00e9'", &err), &err));
    assert_has(other, "caf\u00e9'");
    assert_false(db_begin(db, &err) && db_end(db, add(db, "b", &err) && add(db, "b", &err), &err));
    assert_false(db_begin(db, &err) && db_end(db, add(db, "c", &err) && false, &err));
    assert_false(db_run(db, "SELECT nothing FROM things", NULL, &err));
    assert_int_equal(count_things(db), 1);
    assert_true(db_run(db, "DELETE FROM things", NULL, &err));
    assert_int_equal(db_changes(db), 1);
}

static void a_later_format_is_refused_by_name(void **context)
{
    struct scene *scene = *context;
    struct error err;
    SCOPED(db_release) struct db *db = connect_to(&scene->states[0]);
    assert_int_equal(count_things(db), 0);
    struct db_file earlier = things_db;
    earlier.migrations = (const char *const[]){migrations[0], NULL};
    assert_null(state_connect(&scene->states[1], &earlier, &err));
    assert_non_null(strstr(err.message, "format version 2"));
}

static void the_rows_of_a_file_are_there_once(void **context)
{
    struct scene *scene = *context;
    struct error err;
    struct db *db = db_connect(scene->folders[0], &things_db, &err);
    assert_true(db_begin(db, &err));
    for (int i = 0; i < 2000; i++) {
        SCOPED(heap_release) char *name = must_printf("%d", i);
        assert_true(add(db, name, &err));
    }
    assert_true(db_end(db, true, &err));
    for (int64_t expected = 2000; expected > 1998; expected--) {
        db_release(&db);
        db = connect_to(&scene->states[0]);
        assert_int_equal(count_things(db), expected);
        assert_has(db, "7");
        assert_true(db_run(db, "DELETE FROM things WHERE name = (SELECT max(name) FROM things)", NULL, &err));
    }
    db_release(&db);
}

static void a_lease_has_one_holder(void **context)
{
    struct scene *scene = *context;
    struct error err;
    struct lease *lease = lease_take(&scene->states[0], "job", &err);
    assert_non_null(lease);
    assert_false(lease_is_lost(lease));
    for (int i = 0; i < 2; i++) {
        assert_null(lease_take(&scene->states[i], "job", &err));
        assert_int_equal(err.kind, ERROR_CONFLICT);
    }
    lease_release(&lease);
    assert_non_null(lease = lease_take(&scene->states[1], "job", &err));
    lease_release(&lease);
}

static void a_holder_whose_session_has_expired_commits_nothing(void **context)
{
    struct scene *scene = *context;
    if (!scene->fleet.postgres)
        skip();
    struct error err;
    SCOPED(db_release) struct db *db = connect_to(&scene->states[0]);
    SCOPED(lease_release) struct lease *old = lease_take(&scene->states[0], "job", &err);
    assert_true(db_begin(db, &err) && db_end(db, lease_fence(old, db, &err) && add(db, "a", &err), &err));
    assert_true(db_run(db, "UPDATE sessions SET expires_ms = 0", NULL, &err));
    SCOPED(lease_release) struct lease *new = lease_take(&scene->states[1], "job", &err);
    assert_non_null(new);
    assert_false(db_begin(db, &err) && db_end(db, lease_fence(old, db, &err) && add(db, "b", &err), &err));
    assert_int_equal(err.kind, ERROR_CONFLICT);
    lease_release(&old);
    assert_true(db_begin(db, &err) && db_end(db, lease_fence(new, db, &err), &err));
    assert_int_equal(count_things(db), 1);
}

#define SCENE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE_TEST(values_come_back_as_they_were_and_a_failed_transaction_leaves_nothing),
        SCENE_TEST(a_later_format_is_refused_by_name),
        SCENE_TEST(the_rows_of_a_file_are_there_once),
        SCENE_TEST(a_lease_has_one_holder),
        SCENE_TEST(a_holder_whose_session_has_expired_commits_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
