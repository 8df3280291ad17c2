/* The sink that uploads each parcel to Apache Pinot as a segment. */
#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/name.h"
#include "lib/base/pool.h"
#include "lib/config/document.h"
#include "lib/net/http.h"
#include "lib/sink/drivers.h"

enum { MAX_WAITING = 256, HTTP_OK = 200, HTTP_BAD_REQUEST = 400, HTTP_NOT_FOUND = 404 };

#define TABLE_MARK "{table}"
#define SHORT_TIMEOUT_MS (10 * SECOND_MS)

struct pinot_config {
    const char *controller, *table, *authorization, *ca_file;
    int64_t timeout_ms, uploads;
};

static const struct option_spec pinot_options[] = {
    {OPTION(struct pinot_config, controller, OPTION_STRING), .required = true,
     .help = "The controller's URL."},
    {OPTION(struct pinot_config, table, OPTION_STRING), .fallback = TABLE_MARK,
     .help = "Pinot's name for the table, such as `raw_{table}`."},
    {OPTION(struct pinot_config, authorization, OPTION_STRING),
     .help = "The whole value of the `Authorization` header."},
    {OPTION(struct pinot_config, ca_file, OPTION_FILE),
     .help = "A PEM file with a private certificate authority."},
    {OPTION_AS("timeout", struct pinot_config, timeout_ms, OPTION_DURATION), .fallback = "5m",
     .min = SECOND_MS, .help = "For one upload, which lasts until the segment is built."},
    {OPTION(struct pinot_config, uploads, OPTION_COUNT), .fallback = "2", .min = 1, .max = 64,
     .help = "Uploads at once."},
    {0},
};
DESCRIBE_OPTIONS(pinot_options, "settings.sinks.*.=pinot");

struct pinot {
    struct sink sink;
    const struct pinot_config *config;
    struct slice controller;   /* with no final slash */
    const char *authorization; /* the whole header, or NULL */
    struct pool *uploaders;
};

struct upload {
    struct task task;
    struct pinot *pinot;
    struct delivery *delivery;
};

static struct pinot *pinot_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct pinot, sink);
}

/* Without the "_OFFLINE" that the controller's routes add. */
static const char *table_name(const char *setting, const char *table, struct arena *arena)
{
    const char *mark = strstr(setting, TABLE_MARK);
    struct slice name = slice_of(mark ? arena_printf(arena, "%.*s%s%s", (int)(mark - setting), setting, table,
                                                     mark + strlen(TABLE_MARK))
                                      : setting);
    name.len -= slice_ends_with(name, SLICE("_OFFLINE")) ? strlen("_OFFLINE") : 0;
    return arena_text(arena, name);
}

/* Pinot's own names hold the time of the upload, and with those a repeat would add its rows again. */
static const char *segment_name(const char *table, const struct parcel *parcel, struct arena *arena)
{
    return arena_printf(arena, "%s_%s", table, parcel->origin.id.text);
}

static bool call(const struct pinot *pinot, struct http_request request, const char *path,
                 struct http_response *response, struct error *err)
{
    SCOPED(heap_release) char *url = must_printf("%.*s%s", SLICE_ARG(pinot->controller), path);
    request.url = url;
    request.headers[0] = pinot->authorization;
    request.ca_file = pinot->config->ca_file;
    request.timeout_ms = request.timeout_ms ?: SHORT_TIMEOUT_MS;
    return http_send(&request, response, err);
}

static bool check_status(const struct http_response *response, struct error *err)
{
    if (response->status == 401 || response->status == 403)
        return fail(err, ERROR_UNAVAILABLE, "Pinot refused the authorization (HTTP %ld)", response->status);
    return response->status == HTTP_OK ||
           fail(err, ERROR_UNAVAILABLE, "Pinot's controller answered HTTP %ld; its log has the reason",
                response->status);
}

/* The controller answers 500 for a missing table, for a value that does not fit and for passing trouble
 * alike. Its words may quote a record, so no more than a column's name is passed on. */
static enum outcome explain_failure(const struct pinot *pinot, const char *table,
                                    struct http_response *response, struct arena *arena, struct error *err)
{
    static const char column_mark[] = "data type for column: ";
    const char *said = buf_text(&response->body), *column = strstr(said, column_mark);
    SCOPED(http_response_release) struct http_response segments = {0};
    struct error ignored;
    if (call(pinot, (struct http_request){0}, arena_printf(arena, "/segments/%s_OFFLINE", table), &segments,
             &ignored) &&
        segments.status == HTTP_NOT_FOUND) {
        fail(err, ERROR_UNAVAILABLE, "Pinot has no offline table %s", table);
        return OUTCOME_RETRY;
    }
    if (column) {
        column += strlen(column_mark);
        fail(err, ERROR_INVALID, "a value does not fit column %.*s of Pinot's table %s",
             (int)strcspn(column, " ,.\"\\"), column, table);
        return OUTCOME_REFUSED;
    }
    if (strstr(said, "Invalid segment start/end time")) {
        fail(err, ERROR_INVALID, "the time column of Pinot's table %s takes only times from 1971 to 2070",
             table);
        return OUTCOME_REFUSED;
    }
    if (response->status != HTTP_BAD_REQUEST && !strstr(said, "while reading"))
        return OUTCOME_RETRY;
    fail(err, ERROR_INVALID,
         "Pinot cannot build a segment of table %s from these records; its log has the reason", table);
    return OUTCOME_REFUSED;
}

static enum outcome upload_segment(const struct pinot *pinot, const struct parcel *parcel, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *table = table_name(pinot->config->table, parcel->table, &arena);
    json_auto_t *batch =
        json_pack("{s:s, s:s, s:s}", "inputFormat", "json", "segmentNameGenerator.type", "fixed",
                  "segmentNameGenerator.configs.segment.name", segment_name(table, parcel, &arena));
    SCOPED(buf_release) struct buf batch_text = {0}, path = {0};
    document_write(&batch_text, batch);
    buf_printf(&path, "/ingestFromFile?tableNameWithType=%s_OFFLINE&batchConfigMapStr=", table);
    percent_encode(&path, buf_slice(&batch_text));

    const struct http_part parts[] = {{"file", "records.json", parcel->content}, {0}};
    struct http_request request = {
        .method = "POST", .parts = parts, .timeout_ms = pinot->config->timeout_ms, .cancel = parcel->cancel};
    SCOPED(http_response_release) struct http_response response = {0};
    if (!buf_check(&path, err) || !call(pinot, request, buf_text(&path), &response, err))
        return OUTCOME_RETRY;
    return check_status(&response, err) ? OUTCOME_STORED
                                        : explain_failure(pinot, table, &response, &arena, err);
}

static void run_upload(struct task *task)
{
    struct upload upload = *CONTAINER_OF(task, struct upload, task);
    enum outcome outcome = upload_segment(upload.pinot, upload.delivery->parcel, &upload.delivery->error);
    delivery_finish(&upload.pinot->sink, upload.delivery, outcome);
}

static void pinot_submit(struct sink *sink, struct delivery *delivery)
{
    struct upload *upload = arena_alloc(delivery->arena, sizeof *upload);
    *upload = (struct upload){{run_upload}, pinot_of(sink), delivery};
    if (pool_submit(pinot_of(sink)->uploaders, &upload->task))
        return;
    fail(&delivery->error, ERROR_BUSY, "too many segments are waiting for Pinot");
    delivery_finish(sink, delivery, OUTCOME_RETRY);
}

static bool pinot_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(http_response_release) struct http_response response = {0};
    const char *table = table_name(pinot_of(sink)->config->table, parcel->table, &arena);
    const char *path =
        arena_printf(&arena, "/segments/%s_OFFLINE/%s", table, segment_name(table, parcel, &arena));
    struct http_request request = {.method = "DELETE", .cancel = parcel->cancel};
    return call(pinot_of(sink), request, path, &response, err) &&
           (response.status == HTTP_NOT_FOUND || check_status(&response, err));
}

static bool pinot_probe(struct sink *sink, json_t *details, struct error *err)
{
    SCOPED(http_response_release) struct http_response response = {0};
    if (!call(pinot_of(sink), (struct http_request){0}, "/tables", &response, err) ||
        !check_status(&response, err))
        return false;
    json_auto_t *reply = document_parse(buf_slice(&response.body), "reply", err);
    json_t *tables = json_object_get(reply, "tables");
    if (!json_is_array(tables))
        return fail(err, ERROR_UNAVAILABLE, "what answered is not a Pinot controller");
    json_object_set_new(details, "tables", json_integer((json_int_t)json_array_size(tables)));
    return true;
}

static bool check_config(const struct pinot_config *config, const struct option_scope *scope,
                         struct error *err)
{
    struct slice url = slice_of(config->controller);
    if (!slice_starts_with(url, SLICE("http://")) && !slice_starts_with(url, SLICE("https://")))
        return option_fail(scope, "controller", err, "must be a URL such as http://pinot:9000");
    if (!name_is_valid(slice_of(table_name(config->table, "t", scope->arena))))
        return option_fail(scope, "table", err, "may hold " TABLE_MARK " once, and otherwise " NAME_RULE);
    return !config->authorization || !strpbrk(config->authorization, "\r\n") ||
           option_fail(scope, "authorization", err, "must be one line");
}

static struct sink *pinot_open(const void *settings, const struct option_scope *scope, struct error *err)
{
    const struct pinot_config *config = settings;
    if (!check_config(config, scope, err))
        return NULL;
    struct pinot *pinot = must_alloc(sizeof *pinot);
    pinot->config = config;
    pinot->controller = slice_of(config->controller);
    pinot->controller.len -= slice_ends_with(pinot->controller, SLICE("/"));
    if (config->authorization)
        pinot->authorization = arena_printf(scope->arena, "Authorization: %s", config->authorization);
    pinot->uploaders = pool_new("pinot", (size_t)config->uploads, MAX_WAITING);
    return &pinot->sink;
}

static void pinot_close(struct sink *sink)
{
    pool_free(pinot_of(sink)->uploaders);
    free(pinot_of(sink));
}

const struct sink_driver pinot_driver = {
    .name = "pinot",
    .options = pinot_options,
    .config_size = sizeof(struct pinot_config),
    .open = pinot_open,
    .close = pinot_close,
    .submit = pinot_submit,
    .probe = pinot_probe,
    .withdraw = pinot_withdraw,
};
