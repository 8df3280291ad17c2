#include "lib/state/postgres.h"

#include <assert.h>
#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <libpq-fe.h>
#include <poll.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/trouble.h"

/* A database that says nothing for this long is away. */
enum { SILENCE_MS = 10000 };
enum { MAX_QUEUED = 512 };
enum { OID_BOOL = 16, OID_BYTEA = 17, OID_INT8 = 20, OID_TEXT = 25 };

static const struct {
    Oid one, array;
} oids[] = {[DB_TEXT] = {OID_TEXT, 1009}, [DB_INT] = {OID_INT8, 1016}, [DB_BLOB] = {OID_BYTEA, 1001}};

/* For one transaction. A replica that is paused within one loses it, and its locks, after five seconds. */
#define SET_SCOPE \
    "SELECT set_config('search_path', $1, true), set_config('idle_in_transaction_session_timeout', '5s', " \
    "true)," \
    " set_config('statement_timeout', '9s', true)"

/* It is always in pipeline mode, so that the scope and queued statements cost no round trips of their own. */
struct connection {
    struct db db;
    PGconn *handle;
    const struct fleet_settings *fleet;
    struct db_file file;
    size_t queued; /* statements whose results are unread */
    int64_t changes;
    bool in_transaction, is_broken;
    bool has_failed;    /* the transaction has, or outside one the last statement */
    struct error error; /* of that failure */
};

struct statement {
    char *sql;
    struct arena arena; /* of one run */
    struct db_value *args;
    PGresult *result;
    int row;
};

enum { READY, RUN, FAILED };

static struct connection *connection_of(struct db *db)
{
    return CONTAINER_OF(db, struct connection, db);
}

static struct trouble_source trouble_source(void)
{
    return STATE_TROUBLE("fleet");
}

static void note_failure(struct connection *c, const char *message)
{
    struct slice rest = slice_of(message), line = rest;
    slice_split(&rest, '\n', &line);
    if (!c->has_failed)
        error_set(&c->error, ERROR_UNAVAILABLE, "the fleet's database: %.*s", SLICE_ARG(line));
    c->has_failed = true;
}

static bool break_off(struct connection *c, const char *message)
{
    note_failure(c, message);
    c->is_broken = true;
    trouble_report(trouble_source(), &c->error);
    return false;
}

/* Until a result can be taken without waiting. */
static bool await_result(struct connection *c)
{
    for (int unsent; (unsent = PQflush(c->handle)) || PQisBusy(c->handle);) {
        struct pollfd socket = {PQsocket(c->handle), unsent ? POLLIN | POLLOUT : POLLIN};
        if (unsent >= 0 && TEMP_FAILURE_RETRY(poll(&socket, 1, SILENCE_MS)) <= 0)
            return break_off(c, "it does not answer");
        if (unsent < 0 || !PQconsumeInput(c->handle))
            return break_off(c, PQerrorMessage(c->handle));
    }
    return true;
}

/* Sends what is queued, and gives the last statement's result, or NULL after a failure. */
static PGresult *exchange(struct connection *c)
{
    PGresult *last = NULL;
    c->queued = 0;
    if (!c->is_broken && !PQpipelineSync(c->handle))
        break_off(c, PQerrorMessage(c->handle));
    for (ExecStatusType status = PGRES_EMPTY_QUERY;
         status != PGRES_PIPELINE_SYNC && !c->is_broken && await_result(c);) {
        PGresult *result = PQgetResult(c->handle);
        status = result ? PQresultStatus(result) : PGRES_EMPTY_QUERY;
        if (status == PGRES_FATAL_ERROR)
            note_failure(c, PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) ?: PQerrorMessage(c->handle));
        if (PQstatus(c->handle) != CONNECTION_OK)
            break_off(c, PQerrorMessage(c->handle));
        bool has_worked = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
        PQclear(has_worked ? last : result);
        last = has_worked ? result : last;
    }
    if (!c->has_failed) {
        c->changes = strtoll(PQcmdTuples(last), NULL, 10);
        return last;
    }
    PQclear(last);
    return NULL;
}

/* PostgreSQL refuses text that is not UTF-8, such as a driver's message or one cut short. */
static const char *as_utf8(const char *text, struct arena *arena)
{
    char *copy = NULL;
    for (struct slice rest = slice_of(text); rest.len;) {
        size_t length = (unsigned char)*rest.ptr < 0x80 ? 1 : utf8_char_length(rest);
        if (!length) {
            copy = copy ?: (char *)arena_text(arena, slice_of(text));
            copy[rest.ptr - text] = '?';
        }
        rest = slice_after(rest, length ?: 1);
    }
    return copy ?: text;
}

/* In the protocol's binary form, with a NULL pointer for SQL NULL. A number lies in *room. */
static struct slice binary_of(const struct db_value *value, uint64_t *room, struct arena *arena)
{
    if (value->is_null || (value->type != DB_INT && !value->bytes.ptr))
        return (struct slice){0};
    *room = htobe64((uint64_t)value->number);
    return value->type == DB_INT    ? (struct slice){(const char *)room, sizeof *room}
           : value->type == DB_TEXT ? slice_of(as_utf8(value->bytes.ptr, arena))
                                    : value->bytes;
}

static void add_int32(struct buf *out, int64_t value)
{
    uint32_t big = htobe32((uint32_t)value);
    buf_add(out, (struct slice){(const char *)&big, sizeof big});
}

static struct db_value postgres_make_array(const struct db_value *first, size_t count, size_t stride,
                                           struct arena *arena)
{
    struct buf out = {0};
    /* One dimension, perhaps with nulls, counted from 1. */
    const int64_t head[] = {1, true, oids[first->type].one, (int64_t)count, 1};
    for (size_t i = 0; i < COUNT_OF(head); i++)
        add_int32(&out, head[i]);
    for (size_t i = 0; i < count; i++) {
        uint64_t number;
        struct slice bytes = binary_of(&first[i * stride], &number, arena);
        add_int32(&out, bytes.ptr ? (int64_t)bytes.len : -1);
        buf_add(&out, bytes);
    }
    arena_defer(arena, free, must_have(out.failed ? NULL : out.ptr));
    return (struct db_value){DB_ARRAY, buf_slice(&out), oids[first->type].array};
}

static size_t count_args(const struct db_value *args)
{
    size_t count = 0;
    while (args && args[count].type != DB_END)
        count++;
    return count;
}

static void send_statement(struct connection *c, const char *sql, const struct db_value *args)
{
    SCOPED(arena_release) struct arena arena = {0};
    size_t room = count_args(args) + 1;
    Oid *types = arena_alloc(&arena, room * sizeof *types);
    const char **values = arena_alloc(&arena, room * sizeof *values);
    int *lengths = arena_alloc(&arena, room * sizeof *lengths);
    int *is_binary = arena_alloc(&arena, room * sizeof *is_binary), count = 0;
    uint64_t *numbers = arena_alloc(&arena, room * sizeof *numbers);
    for (; args && args[count].type != DB_END; count++) {
        const struct db_value *arg = &args[count];
        struct slice bytes = binary_of(arg, &numbers[count], &arena);
        types[count] = arg->type == DB_ARRAY ? (Oid)arg->number : oids[arg->type].one;
        values[count] = bytes.ptr;
        lengths[count] = (int)bytes.len;
        is_binary[count] = true;
    }
    c->queued++;
    if (!c->is_broken && !PQsendQueryParams(c->handle, sql, count, types, values, lengths, is_binary, 0))
        break_off(c, PQerrorMessage(c->handle));
}

static void send_scope(struct connection *c)
{
    c->has_failed = c->is_broken;
    send_statement(c, SET_SCOPE, DB_ARGS(DB_TEXT(c->fleet->schema)));
}

static char *number_parameters(const char *sql)
{
    SCOPED(buf_release) struct buf out = {0};
    bool in_text = false;
    for (int count = 0; *sql; sql++) {
        in_text ^= *sql == '\'';
        buf_add_char(&out, (char)(*sql == '?' && !in_text ? '$' : *sql));
        if (*sql == '?' && !in_text && isdigit((unsigned char)sql[1]))
            count = MAX(count, (int)strtol(sql + 1, NULL, 10));
        else if (*sql == '?' && !in_text)
            buf_add_int(&out, ++count);
    }
    return must_strdup(buf_text(&out));
}

static void postgres_prepare(struct db_rows *rows, const char *sql)
{
    struct statement *statement = rows->statement = must_alloc(sizeof *statement);
    statement->sql = number_parameters(sql);
}

static void clear_run(struct statement *statement)
{
    PQclear(statement->result);
    statement->result = NULL;
    arena_release(&statement->arena);
}

static void postgres_bind(struct db_rows *rows, const struct db_value *args)
{
    struct statement *statement = rows->statement;
    struct arena arena = {0}; /* a new one, as an argument may be a value of the last run */
    size_t count = count_args(args);
    statement->args = arena_alloc(&arena, (count + 1) * sizeof *args);
    for (size_t i = 0; i < count; i++) {
        struct db_value *arg = &statement->args[i];
        *arg = args[i];
        if (arg->bytes.ptr)
            arg->bytes.ptr = arena_text(&arena, arg->type == DB_TEXT ? slice_of(arg->bytes.ptr) : arg->bytes);
    }
    clear_run(statement);
    statement->arena = arena;
    rows->status = READY;
}

static bool postgres_next(struct db_rows *rows)
{
    struct connection *c = connection_of(rows->db);
    struct statement *statement = rows->statement;
    if (rows->status == READY) {
        if (!c->in_transaction)
            send_scope(c);
        send_statement(c, statement->sql, statement->args);
        statement->result = exchange(c);
        statement->row = -1;
        rows->status = statement->result ? RUN : FAILED;
    }
    return rows->status == RUN && ++statement->row < PQntuples(statement->result);
}

static bool postgres_check(const struct db_rows *rows, struct error *err)
{
    if (rows->status == FAILED)
        *err = connection_of(rows->db)->error;
    return rows->status != FAILED;
}

static void postgres_finish(struct db_rows *rows)
{
    struct statement *statement = rows->statement;
    clear_run(statement);
    free(statement->sql);
    free(statement);
}

static const char *postgres_text(const struct db_rows *rows, int column)
{
    const struct statement *statement = rows->statement;
    return PQgetisnull(statement->result, statement->row, column)
               ? NULL
               : PQgetvalue(statement->result, statement->row, column);
}

static struct slice postgres_blob(const struct db_rows *rows, int column)
{
    struct statement *statement = rows->statement;
    const char *text = postgres_text(rows, column);
    if (!text || PQftype(statement->result, column) != OID_BYTEA)
        return slice_of(text);
    size_t length = 0;
    unsigned char *bytes = PQunescapeBytea((const unsigned char *)text, &length);
    struct slice copy = {arena_text(&statement->arena, (struct slice){(const char *)bytes, length}), length};
    PQfreemem(bytes);
    return copy;
}

static int64_t postgres_integer(const struct db_rows *rows, int column)
{
    const struct statement *statement = rows->statement;
    const char *text = postgres_text(rows, column) ?: "";
    return PQftype(statement->result, column) == OID_BOOL ? text[0] == 't' : strtoll(text, NULL, 10);
}

static int64_t postgres_changes(struct db *db)
{
    return connection_of(db)->changes;
}

static bool postgres_queue(struct db *db, const char *sql, const struct db_value *args, struct error *err)
{
    struct connection *c = connection_of(db);
    assert(c->in_transaction);
    SCOPED(heap_release) char *numbered = number_parameters(sql);
    send_statement(c, numbered, args);
    if (c->queued >= MAX_QUEUED)
        PQclear(exchange(c));
    if (c->has_failed)
        *err = c->error;
    return !c->has_failed;
}

#define BEGIN_WRITING "BEGIN ISOLATION LEVEL READ COMMITTED"

static void begin(struct connection *c, const char *statement, const char *lock)
{
    c->in_transaction = true;
    c->has_failed = c->is_broken;
    send_statement(c, statement, NULL);
    send_scope(c);
    if (lock)
        send_statement(c, "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))",
                       DB_ARGS(DB_TEXT(c->fleet->schema), DB_TEXT(lock)));
}

static bool postgres_begin(struct db *db, struct error *err)
{
    struct connection *c = connection_of(db);
    begin(c, BEGIN_WRITING, c->file.locks_rows ? NULL : c->file.name);
    if (c->is_broken)
        *err = c->error;
    return !c->is_broken;
}

void postgres_begin_snapshot(struct db *db)
{
    begin(connection_of(db), "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", NULL);
}

static bool postgres_end(struct db *db, bool succeeded, struct error *err)
{
    struct connection *c = connection_of(db);
    if (succeeded && !c->has_failed)
        send_statement(c, "COMMIT", NULL);
    if (c->queued)
        PQclear(exchange(c));
    c->in_transaction = false;
    if (succeeded && !c->has_failed)
        return true;
    if (succeeded)
        *err = c->error;
    send_statement(c, "ROLLBACK", NULL);
    PQclear(exchange(c));
    return false;
}

/* Nothing is due on an idle connection, so anything to read is the server's farewell. */
static bool postgres_is_spoilt(struct db *db)
{
    struct connection *c = connection_of(db);
    return c->is_broken ||
           (!c->in_transaction && poll(&(struct pollfd){PQsocket(c->handle), POLLIN}, 1, 0) != 0);
}

static void postgres_close(struct db *db)
{
    PQfinish(connection_of(db)->handle);
    free(db);
}

static const struct db_driver postgres_driver = {
    .prepare = postgres_prepare,
    .bind = postgres_bind,
    .next = postgres_next,
    .check = postgres_check,
    .finish = postgres_finish,
    .text = postgres_text,
    .blob = postgres_blob,
    .integer = postgres_integer,
    .changes = postgres_changes,
    .queue = postgres_queue,
    .begin = postgres_begin,
    .end = postgres_end,
    .make_array = postgres_make_array,
    .is_spoilt = postgres_is_spoilt,
    .close = postgres_close,
};

/* Text is compared by its bytes, as SQLite does. */
static void add_in_dialect(struct buf *out, struct slice sql)
{
    const struct slice words[][2] = {
        {SLICE(" INTEGER PRIMARY KEY"), SLICE(" bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY")},
        {SLICE(" INTEGER"), SLICE(" bigint")},
        {SLICE(" TEXT"), SLICE(" text COLLATE \"C\"")},
        {SLICE(" BLOB"), SLICE(" bytea")},
        {SLICE(" WITHOUT ROWID"), SLICE("")},
    };
    while (sql.len) {
        size_t i = 0;
        while (i < COUNT_OF(words) && !slice_starts_with(sql, words[i][0]))
            i++;
        buf_add(out, i < COUNT_OF(words) ? words[i][1] : (struct slice){sql.ptr, 1});
        sql = slice_after(sql, i < COUNT_OF(words) ? words[i][0].len : 1);
    }
}

static void send_script(struct connection *c, const char *script)
{
    for (struct slice rest = slice_of(script), sql; slice_split(&rest, ';', &sql);) {
        SCOPED(buf_release) struct buf text = {0};
        add_in_dialect(&text, sql);
        send_statement(c, buf_text(&text), NULL);
    }
}

/* The version is -1 while there is no table of versions. */
static bool read_version(struct connection *c, int64_t newest, int64_t *version, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(&c->db, "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'versions'",
                 DB_ARGS(DB_TEXT(c->fleet->schema)));
    *version = -1;
    if (db_next(&rows)) {
        db_rows_release(&rows);
        rows = db_query(&c->db, "SELECT version FROM versions WHERE concern = ?",
                        DB_ARGS(DB_TEXT(c->file.name)));
        *version = db_next(&rows) ? db_int(&rows, 0) : 0;
    }
    if (*version > newest)
        return fail(err, ERROR_CONFIG,
                    "the fleet's \"%s\" tables have format version %lld, and this release reads up to %lld",
                    c->file.name, (long long)*version, (long long)newest);
    return db_rows_check(&rows, err);
}

/* CREATE SCHEMA IF NOT EXISTS would need the right to create one even where it exists. */
static bool make_schema(struct connection *c, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(&c->db, "SELECT 1 FROM pg_namespace WHERE nspname = ?", DB_ARGS(DB_TEXT(c->fleet->schema)));
    SCOPED(heap_release) char *create = must_printf("CREATE SCHEMA \"%s\"", c->fleet->schema);
    if (!db_next(&rows))
        send_statement(c, create, NULL);
    send_script(c, "CREATE TABLE versions (concern TEXT PRIMARY KEY, version INTEGER NOT NULL);"
                   "CREATE TABLE imports (concern TEXT, replica TEXT, PRIMARY KEY (concern, replica))");
    return db_rows_check(&rows, err);
}

static bool migrate(struct connection *c, struct error *err)
{
    int64_t version, newest = db_newest_version(&c->file);
    if (!read_version(c, newest, &version, err))
        return false;
    if (version == newest)
        return true;
    /* Read again under the lock: replicas start together. */
    begin(c, BEGIN_WRITING, "migrations");
    bool ok = read_version(c, newest, &version, err) && (version >= 0 || make_schema(c, err));
    for (version = MAX(version, 0); ok && version < newest; version++)
        send_script(c, c->file.migrations[version]);
    return db_end(
        &c->db,
        ok &&
            db_queue(&c->db,
                     "INSERT INTO versions VALUES (?1, ?2) ON CONFLICT (concern) DO UPDATE SET version = ?2",
                     DB_ARGS(DB_TEXT(c->file.name), DB_INT(newest)), err),
        err);
}

static void ignore_notice(void *context, const char *message)
{
    (void)context, (void)message;
}

static struct db *log_in(const struct fleet_settings *fleet, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    if (fleet->password_file && !file_read(fleet->password_file, &text, err)) {
        err->kind = ERROR_UNAVAILABLE;
        return NULL;
    }
    SCOPED(heap_release) char *password = must_printf("%.*s", SLICE_ARG(slice_trim(buf_slice(&text))));
    /* Those before "dbname" are defaults, which the connection string may override. */
    const char *keys[] = {"connect_timeout", "fallback_application_name", "dbname",
                          "password",        "client_encoding",           NULL};
    const char *values[] = {"5", "landfall", fleet->postgres, password, "UTF8", NULL};
    struct connection *c = must_alloc(sizeof *c);
    *c = (struct connection){{&postgres_driver}, PQconnectdbParams(keys, values, true), fleet};
    PQsetNoticeProcessor(c->handle, ignore_notice, NULL);
    if (PQstatus(c->handle) != CONNECTION_OK || PQsetnonblocking(c->handle, true) != 0 ||
        !PQenterPipelineMode(c->handle)) {
        break_off(c, PQerrorMessage(c->handle));
        *err = c->error;
        postgres_close(&c->db);
        return NULL;
    }
    return &c->db;
}

struct db *postgres_connect(const struct fleet_settings *fleet, const struct db_file *file, struct error *err)
{
    struct db *db = log_in(fleet, err);
    if (!db)
        return NULL;
    connection_of(db)->file = *file;
    if (!migrate(connection_of(db), err))
        db_release(&db);
    return db;
}

struct db *postgres_look(const struct fleet_settings *fleet, const struct db_file *file)
{
    struct error ignored;
    int64_t version, newest = db_newest_version(file);
    struct db *db = log_in(fleet, &ignored);
    if (!db)
        return NULL;
    connection_of(db)->file = *file;
    if (!read_version(connection_of(db), newest, &version, &ignored) || version != newest)
        db_release(&db);
    return db;
}

bool postgres_probe(const struct fleet_settings *fleet, const struct db_file *const *files, size_t count,
                    struct error *err)
{
    SCOPED(db_release) struct db *db = log_in(fleet, err);
    if (!db)
        return false;
    bool is_current = true;
    for (size_t i = 0; i < count; i++) {
        int64_t version, newest = db_newest_version(files[i]);
        connection_of(db)->file = *files[i];
        if (!read_version(connection_of(db), newest, &version, err))
            return false;
        is_current &= version == newest || !files[i]->is_shared;
    }
    const char *sql =
        "SELECT current_setting('transaction_read_only') = 'on', coalesce((SELECT has_schema_privilege(oid,"
        " 'CREATE') FROM pg_namespace WHERE nspname = ?), has_database_privilege(current_database(), "
        "'CREATE'))";
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, DB_ARGS(DB_TEXT(fleet->schema)));
    if (!db_next(&rows))
        return db_rows_check(&rows, err);
    if (db_int(&rows, 0))
        return fail(err, ERROR_UNAVAILABLE, "the fleet's database is read-only: name the primary");
    return is_current || db_int(&rows, 1) ||
           fail(err, ERROR_UNAVAILABLE,
                "the fleet's database: this user may not make tables in the schema %s", fleet->schema);
}

/* libpq ends a URL's password at the first '@' or '/', takes the rest for a host, port or database, and
 * quotes those in its messages. */
static bool has_split_password(const char *text)
{
    const char *rest = slice_starts_with(slice_of(text), SLICE("postgres")) ? strstr(text, "://") : NULL;
    rest = rest ? strpbrk(rest + strlen("://"), "@/") : NULL;
    rest = rest ? strpbrk(rest + 1, "@?") : NULL;
    return rest && *rest == '@';
}

bool postgres_check_settings(const struct fleet_settings *fleet, const struct option_scope *scope,
                             struct error *err)
{
    /* libpq's own message may quote the password. */
    PQconninfoOption *options = PQconninfoParse(fleet->postgres, NULL);
    PQconninfoFree(options);
    if (!options || !fleet->postgres[0])
        return option_fail(scope, "postgres", err,
                           "must be a connection string, such as postgresql://landfall@db/landfall");
    if (has_split_password(fleet->postgres))
        return option_fail(
            scope, "postgres", err,
            "has an '@' or '/' in its user or password: write %%40 and %%2F, or use password_file");
    size_t length = strlen(fleet->schema);
    return (length && length < 64 && islower((unsigned char)fleet->schema[0]) &&
            strspn(fleet->schema, "abcdefghijklmnopqrstuvwxyz0123456789_") == length) ||
           option_fail(scope, "schema", err,
                       "must be up to 63 lower-case letters, digits and '_', starting with a letter");
}
