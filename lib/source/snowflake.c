/* The Snowflake source, over its SQL API: submit a statement, poll for it, then read its partitions. */
#include <ctype.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/base/uuid.h"
#include "lib/config/document.h"
#include "lib/net/http.h"
#include "lib/record/reader.h"
#include "lib/source/driver.h"

struct snowflake_config {
    const char *account, *user;
    const char *private_key_file, *passphrase;
    const char *warehouse, *database, *schema, *role;
    const char *url, *ca_file;
    int64_t timeout_ms;
};

enum { SNOWFLAKE_TIME_BYTES = 64, MAX_TRIES = 5, MAX_REPLY_BYTES = 512 << 20 };
enum { HTTP_OK = 200, HTTP_STILL_RUNNING = 202, HTTP_SQL_ERROR = 422, HTTP_TOO_MANY = 429 };

#define CALL_TIMEOUT_MS (5 * MINUTE_MS)
#define CANCEL_TIMEOUT_MS (2 * SECOND_MS)

struct snowflake_connection {
    struct connection base;
    EVP_PKEY *key;
};

struct snowflake_cursor {
    struct cursor base;
    const char *path; /* of the statement, under the API's URL */
    bool running;
    struct http_response reply;
    json_t *envelope;      /* the reply without its rows */
    struct slice data;     /* the rows, within the reply */
    struct reader *reader; /* over `data` */
    size_t next_partition, partition_count;
    int64_t rows_read, row_count;
    char (*times)[SNOWFLAKE_TIME_BYTES];
};

static const struct option_spec snowflake_options[] = {
    {OPTION(struct snowflake_config, account, OPTION_STRING), .required = true,
     .help = "The account identifier."},
    {OPTION(struct snowflake_config, user, OPTION_STRING), .required = true,
     .help = "The user to sign in as."},
    {OPTION(struct snowflake_config, private_key_file, OPTION_PATH), .required = true,
     .help = "An RSA key in PEM, whose public half is the user's `RSA_PUBLIC_KEY`."},
    {OPTION(struct snowflake_config, passphrase, OPTION_STRING), .help = "For an encrypted key."},
    {OPTION(struct snowflake_config, warehouse, OPTION_STRING),
     .help = "Spelt as Snowflake has it, usually in upper case."},
    {OPTION(struct snowflake_config, database, OPTION_STRING),
     .help = "Spelt as Snowflake has it, usually in upper case."},
    {OPTION(struct snowflake_config, schema, OPTION_STRING),
     .help = "Spelt as Snowflake has it, usually in upper case."},
    {OPTION(struct snowflake_config, role, OPTION_STRING),
     .help = "Spelt as Snowflake has it, usually in upper case."},
    {OPTION(struct snowflake_config, url, OPTION_STRING),
     .help = "In place of `https://<account>.snowflakecomputing.com`."},
    {OPTION(struct snowflake_config, ca_file, OPTION_PATH),
     .help = "A PEM file with a private certificate authority."},
    {OPTION_AS("timeout", struct snowflake_config, timeout_ms, OPTION_DURATION), .fallback = "1h",
     .min = SECOND_MS, .max = 7 * DAY_MS, .help = "For one query."},
    {0},
};
DESCRIBE_OPTIONS(snowflake_options, "settings.sources.*.=snowflake");

/* Snowflake's key-pair login. */

enum { TOKEN_SECONDS = 59 * 60, MAX_SIGNATURE_BYTES = 2048 };

/* Ownership: EVP_PKEY_free() the result. */
static EVP_PKEY *snowflake_load_key(const struct snowflake_config *config, struct error *err)
{
    SCOPED(buf_release) struct buf pem = {0};
    if (!file_read(config->private_key_file, &pem, err)) {
        err->kind = ERROR_CONFIG;
        return NULL;
    }
    BIO *input = must_have(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    /* With no passphrase at all, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)(config->passphrase ?: ""));
    BIO_free(input);
    explicit_bzero(pem.ptr, pem.len);
    ERR_clear_error();
    if (key && EVP_PKEY_is_a(key, "RSA"))
        return key;
    EVP_PKEY_free(key);
    return fail_null(err, ERROR_CONFIG, "%s is not an RSA private key in PEM, or its passphrase is wrong",
                     config->private_key_file);
}

/* Appends a key-pair JWT that is good from now. */
static bool snowflake_add_token(struct buf *out, const struct snowflake_config *config, EVP_PKEY *key,
                                struct error *err)
{
    size_t from = out->len;
    base64url_encode(out, SLICE("{\"alg\":\"RS256\",\"typ\":\"JWT\"}"));
    buf_add_char(out, '.');
    SCOPED(buf_release) struct buf subject = {0}, issuer = {0}, text = {0};
    /* "ACCOUNT.USER", where the account has lost any ".region". */
    buf_printf(&subject, "%.*s.%s", (int)strcspn(config->account, "."), config->account, config->user);
    for (size_t i = 0; i < subject.len; i++)
        subject.ptr[i] = (char)toupper((unsigned char)subject.ptr[i]);
    buf_add(&issuer, buf_slice(&subject));
    unsigned char *der = NULL;
    int der_length = i2d_PUBKEY(key, &der);
    struct digest digest = sha256((struct slice){must_have(der), (size_t)der_length});
    OPENSSL_free(der);
    buf_add_text(&issuer, ".SHA256:");
    base64_encode(&issuer, digest_slice(&digest));
    json_int_t now = clock_now_ms() / SECOND_MS;
    json_auto_t *claims = json_pack("{s:s, s:s, s:I, s:I}", "iss", buf_text(&issuer), "sub",
                                    buf_text(&subject), "iat", now, "exp", now + TOKEN_SECONDS);
    document_write(&text, claims);
    base64url_encode(out, buf_slice(&text));
    if (!buf_check(out, err))
        return false;

    unsigned char signature[MAX_SIGNATURE_BYTES];
    size_t length = sizeof signature;
    EVP_MD_CTX *signer = must_have(EVP_MD_CTX_new());
    bool ok =
        EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(signer, signature, &length, (unsigned char *)out->ptr + from, out->len - from) == 1;
    EVP_MD_CTX_free(signer);
    ERR_clear_error();
    if (!ok)
        return fail(err, ERROR_CONFIG, "cannot sign with the key in %s", config->private_key_file);
    buf_add_char(out, '.');
    base64url_encode(out, (struct slice){(const char *)signature, length});
    return buf_check(out, err);
}

/* How the SQL API writes types and times. */

#define SECOND_NS INT64_C(1000000000)
#define MAX_SECONDS INT64_C(10000000000000) /* far past the year 9999, and safe as milliseconds */

enum { DAY_MINUTES = 24 * 60, DAY_SECONDS = DAY_MINUTES * 60 };

/* The type of a member of a result's "rowType". */
static enum value_type snowflake_type(const json_t *column)
{
    static const struct {
        const char *name;
        enum value_type type;
    } types[] = {
        {"fixed", VALUE_DECIMAL},
        {"decfloat", VALUE_DECIMAL},
        {"real", VALUE_FLOAT},
        {"boolean", VALUE_BOOLEAN},
        {"binary", VALUE_BINARY},
        {"date", VALUE_DATE},
        {"time", VALUE_TIME},
        {"timestamp_ntz", VALUE_TIMESTAMP},
        {"timestamp_ltz", VALUE_INSTANT},
        {"timestamp_tz", VALUE_INSTANT},
        {"variant", VALUE_JSON},
        {"object", VALUE_JSON},
        {"array", VALUE_JSON},
    };
    struct slice name = slice_of(json_string_value(json_object_get(column, "type")));
    bool whole =
        slice_equal_nocase(name, SLICE("fixed")) && json_integer_value(json_object_get(column, "scale")) == 0;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_equal_nocase(name, slice_of(types[i].name)))
            return whole ? VALUE_INTEGER : types[i].type;
    return VALUE_TEXT;
}

/* Reads "-1.25" as second -2 and 750,000,000 nanoseconds. A double would lose the last digits. */
static bool read_seconds(struct slice text, int64_t *seconds, int64_t *nanos)
{
    struct slice whole;
    if (!slice_split(&text, '.', &whole) || !slice_to_int(whole, seconds) || text.len > 9 ||
        *seconds < -MAX_SECONDS || *seconds > MAX_SECONDS)
        return false;
    *nanos = 0;
    for (size_t i = 0; i < 9; i++) {
        if (i < text.len && !isdigit((unsigned char)text.ptr[i]))
            return false;
        *nanos = *nanos * 10 + (i < text.len ? text.ptr[i] - '0' : 0);
    }
    if (whole.ptr[0] == '-' && *nanos) {
        *seconds -= 1;
        *nanos = SECOND_NS - *nanos;
    }
    return true;
}

/* Dates and times come as counts from 1970. If `value` is one, this rewrites it into `room` as SQL spells
 * it. False if it is no such count. */
static bool snowflake_spell_time(struct value *value, char room[SNOWFLAKE_TIME_BYTES])
{
    enum value_type type = value->type;
    if (type != VALUE_DATE && type != VALUE_TIME && type != VALUE_TIMESTAMP && type != VALUE_INSTANT)
        return true;
    /* A zone follows as its minutes east of UTC, plus a day's. */
    struct slice zone = value->text, count;
    int64_t seconds, nanos, zone_code = DAY_MINUTES;
    if (!slice_split(&zone, ' ', &count) || !read_seconds(count, &seconds, &nanos) ||
        (zone.len && (!slice_to_int(zone, &zone_code) || zone_code < 0 || zone_code > 2 * DAY_MINUTES)) ||
        (type == VALUE_DATE && llabs(seconds) > MAX_SECONDS / DAY_SECONDS))
        return false;
    int east = (int)zone_code - DAY_MINUTES, length = 0;
    struct tm fields = time_fields(type == VALUE_DATE ? seconds * DAY_MS : (seconds + east * 60) * SECOND_MS);
    if (type != VALUE_TIME)
        length += sprintf(room, "%04d-%02d-%02d%s", fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday,
                          type == VALUE_DATE ? "" : " ");
    if (type != VALUE_DATE) {
        length += sprintf(room + length, "%02d:%02d:%02d.%09d", fields.tm_hour, fields.tm_min, fields.tm_sec,
                          (int)nanos);
        while (room[length - 1] == '0')
            length--;
        length -= room[length - 1] == '.';
    }
    if (type == VALUE_INSTANT)
        length += sprintf(room + length, "%c%02d:%02d", east < 0 ? '-' : '+', abs(east) / 60, abs(east) % 60);
    value->text = (struct slice){room, (size_t)length};
    return true;
}

static bool snowflake_check(void *settings, const struct option_scope *scope, struct error *err)
{
    struct snowflake_config *config = settings;
    if (strpbrk(config->account, ":/@?# ") || strcasestr(config->account, "snowflakecomputing"))
        return option_fail(scope, "account", err, "must be an identifier such as myorg-myaccount, not a URL");
    if (!config->url)
        config->url = arena_printf(scope->arena, "https://%s.snowflakecomputing.com", config->account);
    struct slice url = slice_of(config->url);
    url.len -= slice_ends_with(url, SLICE("/"));
    config->url = arena_printf(scope->arena, "%.*s/api/v2/statements", SLICE_ARG(url));
    return slice_starts_with(url, SLICE("https://")) || slice_starts_with(url, SLICE("http://")) ||
           option_fail(scope, "url", err, "must start with https://");
}

static const struct snowflake_config *config_of(const struct snowflake_cursor *cursor)
{
    return cursor->base.connection->source->config;
}

/* False if the connection was cancelled meanwhile. */
static bool pause_for(const struct snowflake_cursor *cursor, int64_t duration_ms, struct error *err)
{
    struct latch never = {0};
    return !latch_wait_for(cursor->base.connection->cancel ?: &never, duration_ms) ||
           fail(err, ERROR_UNAVAILABLE, "stopped");
}

/* The top-level "data" array of a reply, or nothing. It may run to tens of megabytes, so it is read a row
 * at a time while jansson gets only the rest. */
static struct slice find_data(struct slice reply)
{
    const char *string = NULL, *start = NULL, *end = reply.ptr + reply.len;
    bool in_string = false;
    int depth = 0;
    for (const char *at = reply.ptr; at < end; at++) {
        if (in_string) {
            in_string = *at != '"';
            at += *at == '\\';
        } else if (*at == '"') {
            in_string = true;
            string = at;
        } else if (*at == '[' || *at == '{') {
            if (++depth == 2 && *at == '[' && string &&
                slice_starts_with((struct slice){string, (size_t)(at - string)}, SLICE("\"data\"")))
                start = at;
        } else if ((*at == ']' || *at == '}') && --depth == 1 && start) {
            return (struct slice){start, (size_t)(at + 1 - start)};
        }
    }
    return (struct slice){end, 0};
}

static void forget_reply(struct snowflake_cursor *cursor)
{
    reader_release(&cursor->reader);
    json_decref(cursor->envelope);
    cursor->envelope = NULL;
    http_response_release(&cursor->reply);
    cursor->reply = (struct http_response){0};
}

static const char *reply_text(const struct snowflake_cursor *cursor, const char *key, const char *fallback)
{
    return json_string_value(json_object_get(cursor->envelope, key)) ?: fallback;
}

/* Each call gets a new token, so that none runs out during a long pull. */
static bool call_once(struct snowflake_cursor *cursor, struct http_request request, const char *path,
                      struct error *err)
{
    const struct snowflake_config *config = config_of(cursor);
    EVP_PKEY *key = CONTAINER_OF(cursor->base.connection, struct snowflake_connection, base)->key;
    SCOPED(buf_release) struct buf authorization = {0};
    buf_add_text(&authorization, "Authorization: Bearer ");
    forget_reply(cursor);
    if (!snowflake_add_token(&authorization, config, key, err))
        return false;
    const char *headers[] = {buf_text(&authorization), "X-Snowflake-Authorization-Token-Type: KEYPAIR_JWT",
                             "Content-Type: application/json", "Accept: application/json"};
    memcpy(request.headers, headers, sizeof headers);
    SCOPED(heap_release) char *url = must_printf("%s%s", config->url, path);
    request.url = url;
    request.ca_file = config->ca_file;
    request.decompress = true;
    request.max_body_bytes = MAX_REPLY_BYTES;
    if (!http_send(&request, &cursor->reply, err))
        return false;
    struct slice reply = buf_slice(&cursor->reply.body);
    cursor->data = find_data(reply);
    size_t before = (size_t)(cursor->data.ptr - reply.ptr);
    SCOPED(buf_release) struct buf rest = {0};
    buf_add(&rest, (struct slice){reply.ptr, before});
    buf_add_text(&rest, cursor->data.len ? "[]" : "");
    buf_add(&rest, slice_after(reply, before + cursor->data.len));
    struct error ignored; /* a proxy's error page, say, which the status explains */
    cursor->envelope = document_parse(buf_slice(&rest), "reply", &ignored);
    return true;
}

static bool judge_reply(const struct snowflake_cursor *cursor, struct error *err)
{
    long status = cursor->reply.status;
    const char *message = reply_text(cursor, "message", "no reason given");
    if (status == HTTP_OK || status == HTTP_STILL_RUNNING)
        return cursor->envelope || fail(err, ERROR_UNAVAILABLE, "Snowflake's reply is not JSON");
    if (status == HTTP_SQL_ERROR)
        return database_fail(err, reply_text(cursor, "sqlState", "HY000"), message);
    if (status == 401 || status == 403)
        return fail(err, ERROR_INVALID, "Snowflake refused the account, user or private key (HTTP %ld): %s",
                    status, message);
    return fail(err, status == HTTP_TOO_MANY || status >= 500 ? ERROR_UNAVAILABLE : ERROR_INVALID,
                "Snowflake answered HTTP %ld: %s", status, message);
}

/* A repeated POST is marked as one, so that its statement does not run twice. */
static bool call(struct snowflake_cursor *cursor, const char *path, struct slice body, struct error *err)
{
    struct http_request request = {.method = body.len ? "POST" : NULL,
                                   .body.bytes = body,
                                   .timeout_ms = CALL_TIMEOUT_MS,
                                   .cancel = cursor->base.connection->cancel};
    SCOPED(heap_release) char *again = must_printf("%s%s", path, body.len ? "&retry=true" : "");
    for (unsigned tries = 1;; tries++) {
        if (call_once(cursor, request, tries == 1 ? path : again, err) && judge_reply(cursor, err))
            return true;
        if (cursor->running && cursor->reply.status == HTTP_TOO_MANY)
            return true;
        if (err->kind != ERROR_UNAVAILABLE || cursor->reply.status == HTTP_SQL_ERROR || tries == MAX_TRIES ||
            !pause_for(cursor, backoff_ms(tries - 1, 250, 10 * SECOND_MS), err))
            return false;
    }
}

static json_t *statement_request(const struct snowflake_config *config, const struct query *query)
{
    json_t *bindings = query->parameter_count ? json_object() : NULL;
    for (size_t i = 0; i < query->parameter_count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i + 1);
        json_object_set_new(bindings, number,
                            json_pack("{s:s, s:s}", "type",
                                      query->parameters[i].is_integer ? "FIXED" : "TEXT", "value",
                                      query->parameters[i].text));
    }
    return json_pack("{s:o, s:I, s:s*, s:s*, s:s*, s:s*, s:o*, s:{s:s}}", "statement",
                     document_text(query->sql), "timeout", (json_int_t)(config->timeout_ms / SECOND_MS),
                     "warehouse", config->warehouse, "database", config->database, "schema", config->schema,
                     "role", config->role, "bindings", bindings, "parameters", "timezone", "UTC");
}

/* Asynchronously, as a statement can be cancelled only once its handle is known. */
static bool submit(struct snowflake_cursor *cursor, const struct query *query, struct error *err)
{
    struct arena *arena = &cursor->base.arena;
    json_auto_t *request = statement_request(config_of(cursor), query);
    SCOPED(buf_release) struct buf body = {0}, path = {0};
    document_write(&body, request);
    const char *target = arena_printf(arena, "?requestId=%s&async=true", uuid_new(clock_now_ms()).text);
    if (!buf_check(&body, err) || !call(cursor, target, buf_slice(&body), err))
        return false;
    buf_add_char(&path, '/');
    percent_encode(&path, slice_of(reply_text(cursor, "statementHandle", "")));
    cursor->path = arena_text(arena, buf_slice(&path));
    return true;
}

static bool await_result(struct snowflake_cursor *cursor, struct error *err)
{
    int64_t deadline_ms = clock_steady_ms() + config_of(cursor)->timeout_ms + MINUTE_MS;
    for (unsigned polls = 0; /* A poll gets 202 or 429 for as long as the query runs. */
         (cursor->running = cursor->reply.status == HTTP_STILL_RUNNING ||
                            cursor->reply.status == HTTP_TOO_MANY);
         polls++) {
        if (clock_steady_ms() > deadline_ms)
            return fail(err, ERROR_UNAVAILABLE, "the query is still running after its timeout");
        if (!pause_for(cursor, backoff_ms(polls, 50, 2 * SECOND_MS), err) ||
            !call(cursor, cursor->path, SLICE(""), err)) {
            cursor->running = cursor->reply.status != HTTP_SQL_ERROR;
            return false;
        }
    }
    return true;
}

static bool describe(struct snowflake_cursor *cursor, struct error *err)
{
    json_t *metadata = json_object_get(cursor->envelope, "resultSetMetaData"), *column;
    json_t *columns = json_object_get(metadata, "rowType"), *row_count = json_object_get(metadata, "numRows");
    if (strcmp(reply_text(cursor, "code", ""), "391908") == 0)
        return fail(err, ERROR_INVALID, "the result is too large for Snowflake to send; ask for fewer rows");
    if (!json_is_integer(row_count))
        return fail(err, ERROR_UNAVAILABLE, "Snowflake's reply does not describe its rows");
    cursor->row_count = json_integer_value(row_count);
    cursor->partition_count = json_array_size(json_object_get(metadata, "partitionInfo"));
    cursor->next_partition = 1;
    cursor_set_width(&cursor->base, json_array_size(columns));
    cursor->times = arena_alloc(&cursor->base.arena, json_array_size(columns) * sizeof *cursor->times);
    size_t i;
    json_array_foreach (columns, i, column)
        cursor->base.columns[i] = (struct source_column){
            arena_text(&cursor->base.arena, slice_of(json_string_value(json_object_get(column, "name")))),
            snowflake_type(column), !json_is_false(json_object_get(column, "nullable"))};
    return true;
}

static void start_partition(struct snowflake_cursor *cursor)
{
    static const struct reader_options options = {.max_depth = 2};
    cursor->reader = cursor->data.len ? reader_open(cursor->data, &options) : NULL;
}

static bool snowflake_execute(struct cursor *base, const struct query *query, struct error *err)
{
    struct snowflake_cursor *cursor = CONTAINER_OF(base, struct snowflake_cursor, base);
    if (!submit(cursor, query, err) || !await_result(cursor, err) || !describe(cursor, err))
        return false;
    start_partition(cursor);
    return true;
}

static bool take_row(struct snowflake_cursor *cursor, const struct node *row, struct error *err)
{
    if (row->type != NODE_ARRAY || row->length != cursor->base.rows.column_count ||
        row->span != row->length + 1)
        return fail(err, ERROR_UNAVAILABLE, "Snowflake sent a row that does not match its columns");
    for (size_t i = 0; i < row->length; i++) {
        const struct source_column *column = &cursor->base.columns[i];
        const struct node *cell = row + 1 + i;
        struct value *value = &cursor->base.values[i];
        *value = cell->type == NODE_NULL ? (struct value){VALUE_NULL, SLICE("")}
                                         : (struct value){column->type, node_text(cell)};
        if (!snowflake_spell_time(value, cursor->times[i]))
            return fail(err, ERROR_INVALID, "column \"%s\" holds a time in an unknown form", column->name);
    }
    cursor->rows_read++;
    return true;
}

static enum fetch_result snowflake_fetch(struct cursor *base, struct error *err)
{
    struct snowflake_cursor *cursor = CONTAINER_OF(base, struct snowflake_cursor, base);
    struct record record;
    enum read_result result;
    while ((result = cursor->reader ? reader_next(cursor->reader, &record, err) : READ_END) == READ_END &&
           cursor->next_partition < cursor->partition_count) {
        SCOPED(heap_release)
        char *path = must_printf("%s?partition=%zu", cursor->path, cursor->next_partition++);
        if (!call(cursor, path, SLICE(""), err))
            return FETCH_FAILED;
        start_partition(cursor);
    }
    if (result == READ_RECORD)
        return take_row(cursor, record.root, err) ? FETCH_ROW : FETCH_FAILED;
    if (result != READ_END)
        fail_within(err, "cannot read Snowflake's reply");
    else if (cursor->rows_read != cursor->row_count)
        fail(err, ERROR_UNAVAILABLE, "Snowflake announced %lld rows and sent %lld",
             (long long)cursor->row_count, (long long)cursor->rows_read);
    else
        return FETCH_END;
    return FETCH_FAILED;
}

static void snowflake_finish(struct cursor *base)
{
    struct snowflake_cursor *cursor = CONTAINER_OF(base, struct snowflake_cursor, base);
    struct error ignored; /* the statement's own timeout ends it otherwise */
    if (cursor->running)
        call_once(cursor, (struct http_request){.method = "POST", .timeout_ms = CANCEL_TIMEOUT_MS},
                  arena_printf(&base->arena, "%s/cancel", cursor->path), &ignored);
    forget_reply(cursor);
}

/* The API has no session, so a first query stands in for a login. This one wakes no warehouse. */
static bool snowflake_connect(struct connection *connection, struct error *err)
{
    struct snowflake_connection *snowflake = CONTAINER_OF(connection, struct snowflake_connection, base);
    snowflake->key = snowflake_load_key(connection->source->config, err);
    if (!snowflake->key)
        return false;
    static const struct query query = {"SELECT CURRENT_VERSION()"};
    SCOPED(rows_release) struct rows *rows = connection_query(connection, &query, err);
    enum fetch_result result = rows ? rows_next(rows, err) : FETCH_FAILED;
    struct slice version = result == FETCH_ROW ? rows->values[0].text : SLICE("");
    snprintf(connection->product, sizeof connection->product, "Snowflake %.*s", SLICE_ARG(version));
    return result != FETCH_FAILED;
}

static void snowflake_disconnect(struct connection *connection)
{
    EVP_PKEY_free(CONTAINER_OF(connection, struct snowflake_connection, base)->key);
}

static bool snowflake_list(struct connection *connection, struct relation_list *list, struct error *err)
{
    static const struct query query = {
        "SELECT table_schema, table_name, table_type FROM information_schema.tables"};
    SCOPED(rows_release) struct rows *rows = connection_query(connection, &query, err);
    if (rows && rows->column_count != 3)
        return fail(err, ERROR_UNAVAILABLE,
                    "Snowflake's list of tables has other columns than were asked for");
    enum fetch_result result = FETCH_FAILED;
    while (rows && (result = rows_next(rows, err)) == FETCH_ROW)
        relations_add(list, rows->values[0].text, rows->values[1].text,
                      slice_ends_with(rows->values[2].text, SLICE("VIEW")));
    return result == FETCH_END;
}

const struct source_driver snowflake_driver = {
    .name = "snowflake",
    .options = snowflake_options,
    .config_size = sizeof(struct snowflake_config),
    .connection_size = sizeof(struct snowflake_connection),
    .cursor_size = sizeof(struct snowflake_cursor),
    .check = snowflake_check,
    .connect = snowflake_connect,
    .disconnect = snowflake_disconnect,
    .list = snowflake_list,
    .execute = snowflake_execute,
    .fetch = snowflake_fetch,
    .finish = snowflake_finish,
};
