/* What a kind of source provides. Each driver's own structs start with the ones here. */
#pragma once

#include "lib/source/source.h"

struct relation_list;

struct source {
    const struct source_driver *driver;
    const char *name;
    const void *config;
    struct arena arena;
};

struct connection {
    const struct source *source; /* these two are filled in before connect() */
    struct latch *cancel;
    char product[96];
    char quote; /* around identifiers */
    bool is_loosely_typed;
};

struct cursor {
    struct rows rows;
    struct connection *connection;
    struct arena arena; /* ends with the cursor */
    struct source_column *columns;
    struct value *values;
    struct slice *keys;    /* what precedes each value in a JSON object */
    struct buf *rewritten; /* for each value that did not come in its standard form */
};

/* Callers allocate and free the structs, and call disconnect() and finish() after a failure too. */
struct source_driver {
    const char *name;
    const struct option_spec *options;
    size_t config_size, connection_size, cursor_size;

    bool (*check)(void *config, const struct option_scope *scope, struct error *err); /* optional */
    bool (*connect)(struct connection *connection, struct error *err);
    void (*disconnect)(struct connection *connection);

    /* Calls relations_add() for each table and view, in any order. */
    bool (*list)(struct connection *connection, struct relation_list *list, struct error *err);

    /* Calls cursor_set_width(), then describes each of cursor->columns. */
    bool (*execute)(struct cursor *cursor, const struct query *query, struct error *err);
    /* Fills cursor->values with text in any form that value_standardise() takes. */
    enum fetch_result (*fetch)(struct cursor *cursor, struct error *err);
    void (*finish)(struct cursor *cursor);
};

extern const struct source_driver odbc_driver, snowflake_driver;

void relations_add(struct relation_list *list, struct slice schema, struct slice name, bool is_view);
void cursor_set_width(struct cursor *cursor, size_t column_count);

/* Reports a database's own error, whose SQLSTATE decides the kind. Returns false. */
bool database_fail(struct error *err, const char *sqlstate, const char *message);

/* Brings a value as SQL spells it into the form that source.h gives its type, or else makes it VALUE_TEXT.
 * The result may point into `room`. False for text that is not UTF-8. */
bool value_standardise(struct value *value, struct buf *room);
