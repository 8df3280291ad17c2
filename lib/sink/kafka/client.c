#include "lib/sink/kafka/client.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"

enum { SYSLOG_DEBUG = 7, PROBE_MAX_MS = 5 * SECOND_MS };

static const struct {
    const char *name, *value;
} defaults[] = {
    {"enable.idempotence", "true"},
    {"acks", "all"},
    {"partitioner", "murmur2_random"},
    {"client.id", "landfall"},
    {"linger.ms", "1"}, /* a sender is waiting */
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.max.ms", "1000"},
    /* Event Hubs and cloud load balancers drop a connection unannounced once it has idled for four minutes,
     * which is long before keepalive starts. Metadata is refreshed well within its age. */
    {"connections.max.idle.ms", "180000"},
    {"metadata.max.age.ms", "180000"},
    {"topic.metadata.refresh.interval.ms", "60000"},
};

/* Each property, under any of its names, may be set to the listed values only. */
static const struct {
    const char *names, *values, *reason;
} guarded[] = {
    {"acks request.required.acks", "all -1", "must be \"all\", as a 200 means durable"},
    {"enable.idempotence", "true", "must be true, or the producer's own retries would repeat records"},
    {"max.in.flight max.in.flight.requests.per.connection", "1 2 3 4 5",
     "must be from 1 to 5, for an idempotent producer"},
    {"queuing.strategy", "fifo", "must be \"fifo\", to keep records in order"},
    {"partitioner", "murmur2_random murmur2", "must place keys as Java clients do (murmur2_random)"},
    {"delivery.report.only.error", "false", "must be false, as each reply waits for its reports"},
    {"transactional.id", "", "cannot be set, as Landfall commits no transaction"},
    {"test.mock.num.brokers", "", "cannot be set, as records would be kept in memory only"},
    {"retries message.send.max.retries", "", "cannot be set: retries go on until the sink's \"timeout\""},
    {"message.timeout.ms delivery.timeout.ms", "", "is set by the sink's \"timeout\""},
    {"bootstrap.servers metadata.broker.list", "", "is set by the sink's \"brokers\""},
    {"message.max.bytes", "", "is set by the sink's \"message_bytes\""},
};

/* librdkafka's own message is left out, as it quotes the value. */
static bool set_property(rd_kafka_conf_t *conf, const char *name, const json_t *json, struct error *err)
{
    SCOPED(heap_release) char *spelled = json_dumps(json, JSON_ENCODE_ANY);
    const char *value = json_is_string(json) ? json_string_value(json) : spelled;
    if (!json_is_string(json) && !json_is_number(json) && !json_is_boolean(json))
        return fail(err, ERROR_CONFIG, "must be a string, a number or a boolean");
    struct slice bare = slice_of(name);
    slice_take(&bare, SLICE("topic.")); /* librdkafka also takes a topic's properties with this prefix */
    for (size_t i = 0; i < COUNT_OF(guarded); i++)
        if (slice_in_words(bare, guarded[i].names, slice_equal_nocase) &&
            !slice_in_words(slice_of(value), guarded[i].values, slice_equal_nocase))
            return fail(err, ERROR_CONFIG, "%s", guarded[i].reason);
    rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, value, NULL, 0);
    if (result == RD_KAFKA_CONF_UNKNOWN)
        return fail(err, ERROR_CONFIG, "librdkafka %s has no such property", rd_kafka_version_str());
    return result == RD_KAFKA_CONF_OK ||
           fail(err, ERROR_CONFIG, "librdkafka %s does not take this value", rd_kafka_version_str());
}

static void conf_release(rd_kafka_conf_t **conf)
{
    if (*conf)
        rd_kafka_conf_destroy(*conf);
}

bool kafka_settings_check(const struct kafka_settings *settings, const struct option_scope *scope,
                          struct error *err)
{
    if (settings->brokers.count == 0 || !settings->brokers.items[0][0])
        return option_fail(scope, "brokers", err, "must name a broker, as in \"kafka:9092\"");
    SCOPED(conf_release) rd_kafka_conf_t *conf = rd_kafka_conf_new();
    struct option_scope inner = option_scope_enter(scope, "properties");
    const char *name;
    json_t *value;
    struct error why;
    json_object_foreach (settings->properties, name, value)
        if (!set_property(conf, name, value, &why))
            return option_fail(&inner, name, err, "%s", why.message);
    return true;
}

int64_t kafka_patience_ms(const struct kafka_settings *settings)
{
    return settings->timeout_ms / 4;
}

static void set_number(rd_kafka_conf_t *conf, const char *name, int64_t number)
{
    SCOPED(heap_release) char *value = must_printf("%lld", (long long)number);
    rd_kafka_conf_set(conf, name, value, NULL, 0);
}

static void cap_number(rd_kafka_conf_t *conf, const char *name, int64_t max)
{
    char value[32];
    size_t size = sizeof value;
    int64_t number;
    if (rd_kafka_conf_get(conf, name, value, &size) != RD_KAFKA_CONF_OK ||
        !slice_to_int(slice_of(value), &number) || number > max)
        set_number(conf, name, max);
}

/* Failures reach the log with the deliveries that they end. This is what the "debug" property asks for. */
static void log_debugging(const rd_kafka_t *client, int level, const char *facility, const char *message)
{
    if (level == SYSLOG_DEBUG)
        log_event(LOG_INFO, "kafka_debug", LOG_TEXT("client", rd_kafka_name(client)),
                  LOG_TEXT("facility", facility), LOG_TEXT("message", message));
}

static void note_trouble(rd_kafka_t *client, int code, const char *reason, void *context)
{
    (void)client;
    struct kafka_trouble *trouble = context;
    if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
        snprintf(trouble->text, sizeof trouble->text, "%s", reason);
}

rd_kafka_t *kafka_client_new(const struct kafka_settings *settings,
                             const struct kafka_client_options *options, struct error *err)
{
    SCOPED(conf_release) rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        rd_kafka_conf_set(conf, defaults[i].name, defaults[i].value, NULL, 0);
    const char *name;
    json_t *value;
    json_object_foreach (settings->properties, name, value)
        if (!set_property(conf, name, value, err))
            return NULL;

    SCOPED(buf_release) struct buf brokers = {0};
    for (size_t i = 0; i < settings->brokers.count; i++)
        buf_printf(&brokers, "%s%s", i ? "," : "", settings->brokers.items[i]);
    rd_kafka_conf_set(conf, "bootstrap.servers", buf_text(&brokers), NULL, 0);
    set_number(conf, "message.timeout.ms", settings->timeout_ms - kafka_patience_ms(settings));
    set_number(conf, "message.max.bytes", settings->message_bytes);
    cap_number(conf, "batch.size", (int64_t)options->batch_bytes);
    rd_kafka_conf_set_log_cb(conf, log_debugging);
    rd_kafka_conf_set_error_cb(conf, note_trouble);
    rd_kafka_conf_set_dr_msg_cb(conf, options->report);
    rd_kafka_conf_set_opaque(conf, options->trouble);

    char why[256];
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_PRODUCER, conf, why, sizeof why);
    if (client)
        conf = NULL; /* the client's now */
    else
        fail(err, ERROR_UNAVAILABLE, "cannot make a Kafka producer: %s", why);
    return client;
}

bool kafka_probe(const struct kafka_settings *settings, json_t *details, struct error *err)
{
    struct kafka_trouble trouble = {0};
    struct kafka_client_options options = {.batch_bytes = (size_t)settings->message_bytes,
                                           .trouble = &trouble};
    rd_kafka_t *client = kafka_client_new(settings, &options, err);
    if (!client)
        return false;
    const struct rd_kafka_metadata *cluster;
    int wait_ms = (int)(settings->timeout_ms < PROBE_MAX_MS ? settings->timeout_ms : PROBE_MAX_MS);
    rd_kafka_resp_err_t code = rd_kafka_metadata(client, false, NULL, &cluster, wait_ms);
    if (!code) {
        json_object_set_new(details, "brokers", json_integer(cluster->broker_cnt));
        rd_kafka_metadata_destroy(cluster);
    }
    rd_kafka_poll(client, 0);
    rd_kafka_destroy(client);
    return !code || fail(err, ERROR_UNAVAILABLE, "no Kafka broker answers: %s",
                         trouble.text[0] ? trouble.text : rd_kafka_err2str(code));
}
