#include "lib/state/list.h"

#include "lib/base/arena.h"

void db_list_add(struct db_list *list, const struct db_value *row)
{
    for (list->columns = 0; row[list->columns].type != DB_END;)
        list->columns++;
    /* The end mark follows each row, until the next row takes its place. */
    list->values.len = list->count++ * list->columns * sizeof *row;
    buf_add(&list->values, (struct slice){(const char *)row, (list->columns + 1) * sizeof *row});
    must_have(list->values.failed ? NULL : list);
}

void db_list_release(struct db_list *list)
{
    buf_release(&list->values);
}

static void add_marks(struct buf *sql, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buf_add_text(sql, i ? ",?" : "(?");
    buf_add_char(sql, ')');
}

/* Parsing and planning a mark for each value costs PostgreSQL more than storing it, so it gets arrays. */
static const char *write_statement(struct db *db, const char *before, const struct db_list *list,
                                   const char *after, const struct db_value **args, struct arena *arena)
{
    SCOPED(buf_release) struct buf sql = {0};
    const struct db_value *values = *args = (const void *)list->values.ptr;
    buf_add_text(&sql, before);
    if (db->driver->make_array) {
        struct db_value *arrays = arena_alloc(arena, (list->columns + 1) * sizeof *arrays);
        for (size_t i = 0; i < list->columns; i++)
            arrays[i] = db->driver->make_array(values + i, list->count, list->columns, arena);
        *args = arrays;
        buf_add_text(&sql, list->columns == 1 ? "= ANY " : "SELECT * FROM unnest");
        add_marks(&sql, list->columns);
    } else if (list->columns == 1) {
        buf_add_text(&sql, "IN ");
        add_marks(&sql, list->count);
    } else {
        for (size_t i = 0; i < list->count; i++) {
            buf_add_text(&sql, i ? "," : "VALUES ");
            add_marks(&sql, list->columns);
        }
    }
    buf_add_text(&sql, after);
    must_have(sql.failed ? NULL : sql.ptr);
    return arena_text(arena, buf_slice(&sql));
}

struct db_rows db_list_query(struct db *db, const char *before, const struct db_list *list, const char *after)
{
    SCOPED(arena_release) struct arena arena = {0};
    const struct db_value *args;
    const char *sql = write_statement(db, before, list, after, &args, &arena);
    return db_query(db, sql, args);
}

bool db_list_run(struct db *db, const char *before, const struct db_list *list, const char *after,
                 struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_list_query(db, before, list, after);
    db_next(&rows);
    return db_rows_check(&rows, err);
}

bool db_list_queue(struct db *db, const char *before, const struct db_list *list, const char *after,
                   struct error *err)
{
    if (!list->count)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    const struct db_value *args;
    const char *sql = write_statement(db, before, list, after, &args, &arena);
    return db_queue(db, sql, args, err);
}
