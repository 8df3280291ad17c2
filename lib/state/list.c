#include "lib/state/list.h"

static void add_value(struct db_list *list, const struct db_value *value)
{
    buf_add(&list->values, (struct slice){(const char *)value, sizeof *value});
}

void db_list_add(struct db_list *list, const struct db_value *row)
{
    buf_add_text(&list->marks, list->count++ ? ",(" : "(");
    for (; row->type != DB_END; row++) {
        buf_add_text(&list->marks, row[1].type == DB_END ? "?)" : "?,");
        add_value(list, row);
    }
}

void db_list_release(struct db_list *list)
{
    buf_release(&list->marks);
    buf_release(&list->values);
}

static char *finish(const char *before, struct db_list *list, const char *after)
{
    add_value(list, &(struct db_value){DB_END});
    must_have(list->marks.failed || list->values.failed ? NULL : list);
    return must_printf("%s%s%s", before, buf_text(&list->marks), after);
}

struct db_rows db_list_query(struct db *db, const char *before, struct db_list *list, const char *after)
{
    SCOPED(heap_release) char *sql = finish(before, list, after);
    return db_query(db, sql, (const void *)list->values.ptr);
}

bool db_list_queue(struct db *db, const char *before, struct db_list *list, const char *after,
                   struct error *err)
{
    if (!list->count)
        return true;
    SCOPED(heap_release) char *sql = finish(before, list, after);
    return db_queue(db, sql, (const void *)list->values.ptr, err);
}
