#include "lib/state/db.h"

struct db_rows db_query(struct db *db, const char *sql, const struct db_value *args)
{
    struct db_rows rows = {.db = db};
    db->driver->prepare(&rows, sql);
    db_rebind(&rows, args);
    return rows;
}

bool db_run(struct db *db, const char *sql, const struct db_value *args, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, args);
    while (db_next(&rows))
        continue;
    return db_rows_check(&rows, err);
}

void db_rows_release(struct db_rows *rows)
{
    if (rows->statement)
        rows->db->driver->finish(rows);
    rows->statement = NULL;
}

void db_release(struct db **db)
{
    if (*db)
        (*db)->driver->close(*db);
    *db = NULL;
}
