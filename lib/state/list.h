/* Many rows of values in one statement. SQLite allows 32766 values in all. */
#pragma once

#include "lib/base/buf.h"
#include "lib/state/db.h"

/* Start from {0}; end with db_list_release(). */
struct db_list {
    struct buf values;
    size_t count, columns;
};

/* `row` is DB_ARGS(...). What its values point to is borrowed until the statement is made. */
void db_list_add(struct db_list *list, const struct db_value *row);
void db_list_release(struct db_list *list);

/* As db_query(), db_run() and db_queue(), with the list between the two texts. A list of one column becomes a
 * test, as in "WHERE key " and the list. A wider one becomes rows, as in "INSERT INTO keys " and the list.
 * An empty list queues nothing. */
struct db_rows db_list_query(struct db *db, const char *before, const struct db_list *list,
                             const char *after);
bool db_list_run(struct db *db, const char *before, const struct db_list *list, const char *after,
                 struct error *err);
bool db_list_queue(struct db *db, const char *before, const struct db_list *list, const char *after,
                   struct error *err);
