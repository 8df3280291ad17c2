/* The sink that makes each record a Kafka message, and each refused body a dead letter. */
#include "lib/base/clock.h"
#include "lib/sink/drivers.h"
#include "lib/sink/kafka/producer.h"

#define TOPIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { TOPIC_MAX_LENGTH = 249 };

struct kafka_config {
    struct kafka_settings client;
    const char *topic, *dead_letter_topic;
    enum { FORMAT_JSON, FORMAT_JSON_SCHEMA, FORMAT_AVRO } format;
    const char *avro_schemas;
    json_t *registry;
};

static const char *const format_names[] = {"json", "json-schema", "avro", NULL};

static const struct option_spec kafka_options[] = {
    {OPTION_AS("brokers", struct kafka_config, client.brokers, OPTION_STRINGS), .required = true,
     .help = "Each is `host:port`."},
    {OPTION(struct kafka_config, topic, OPTION_STRING), .fallback = "{table}",
     .help = "May hold `{table}`, `{client}`, `{version}` and `{zone}`."},
    {OPTION(struct kafka_config, dead_letter_topic, OPTION_STRING),
     .help = "For refused bodies, if this is the `quarantine`. By default `topic` + `.rejected`."},
    {OPTION_AS("timeout", struct kafka_config, client.timeout_ms, OPTION_DURATION), .fallback = "10s",
     .min = SECOND_MS, .max = HOUR_MS,
     .help = "The wait for absent brokers before a 503. librdkafka may add a second."},
    {OPTION_AS("message_bytes", struct kafka_config, client.message_bytes, OPTION_BYTES),
     .fallback = "1000000", .min = 1000, .max = 1000000000,
     .help = "The largest message. A topic's own lower limit goes before it."},
    {OPTION_AS("properties", struct kafka_config, client.properties, OPTION_OBJECT),
     .help = "librdkafka's settings."},
    {OPTION(struct kafka_config, format, OPTION_CHOICE), .fallback = "json", .choices = format_names,
     .help = "How a record is written."},
    {OPTION(struct kafka_config, registry, OPTION_OBJECT),
     .help = "The Schema Registry, for `json-schema` and `avro`."},
    {OPTION(struct kafka_config, avro_schemas, OPTION_PATH),
     .help = "A folder of `<table>.avsc`, and `<table>@<version>.avsc` where a version differs."},
    {0},
};
DESCRIBE_OPTIONS(kafka_options, "settings.sinks.*.=kafka");

struct kafka_sink {
    struct sink sink;
    const struct kafka_config *config;
    const char *dead_letter_topic;
    struct registry *registry; /* NULL for plain JSON */
    struct producer *producer;
};

static struct kafka_sink *as_kafka(struct sink *sink)
{
    return CONTAINER_OF(sink, struct kafka_sink, sink);
}

static const char *topic_name(const char *pattern, const struct parcel *parcel, struct buf *out)
{
    const struct {
        struct slice mark;
        const char *value;
    } fields[] = {{SLICE("{table}"), parcel->table},
                  {SLICE("{client}"), parcel->origin.client},
                  {SLICE("{version}"), parcel->version},
                  {SLICE("{zone}"), zone_names[parcel->zone]}};
    for (struct slice rest = slice_of(pattern); rest.len;) {
        size_t i = 0;
        while (i < COUNT_OF(fields) && !slice_starts_with(rest, fields[i].mark))
            i++;
        bool is_field = i < COUNT_OF(fields);
        buf_add(out, is_field ? slice_of(fields[i].value) : (struct slice){rest.ptr, 1});
        rest = slice_after(rest, is_field ? fields[i].mark.len : 1);
    }
    return buf_text(out);
}

static bool check_topic(const char *pattern, const char *key, const struct option_scope *scope,
                        struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    const char *name =
        topic_name(pattern, &(struct parcel){.table = "t", .origin.client = "c", .version = "v"}, &text);
    if (text.len > TOPIC_MAX_LENGTH || name[strspn(name, TOPIC_CHARACTERS)] || !name[strspn(name, ".")])
        return option_fail(
            scope, key, err,
            "must be up to %d letters, digits, '.', '_' and '-', and may hold {table}, {client}, "
            "{version} and {zone}",
            TOPIC_MAX_LENGTH);
    return true;
}

static bool check_format(const struct kafka_config *config, const struct option_scope *scope,
                         struct error *err)
{
    if (config->format == FORMAT_AVRO && !HAVE_AVRO)
        return option_fail(scope, "format", err, "this build of Landfall has no Avro");
    if (config->format != FORMAT_JSON && !config->registry)
        return option_fail(scope, "registry", err, "is required for the format \"%s\"",
                           format_names[config->format]);
    if (config->format == FORMAT_JSON && config->registry)
        return option_fail(scope, "registry", err, "needs the format \"json-schema\" or \"avro\"");
    if (config->format != FORMAT_AVRO && config->avro_schemas)
        return option_fail(scope, "avro_schemas", err, "needs the format \"avro\"");
    return true;
}

static struct sink *kafka_open(const void *settings, const struct option_scope *scope, struct error *err)
{
    const struct kafka_config *config = settings;
    const char *dead_letters =
        config->dead_letter_topic ?: arena_printf(scope->arena, "%s.rejected", config->topic);
    if (!kafka_settings_check(&config->client, scope, err) || !check_format(config, scope, err) ||
        !check_topic(config->topic, "topic", scope, err) ||
        !check_topic(dead_letters, "dead_letter_topic", scope, err))
        return NULL;
    if (strcmp(dead_letters, config->topic) == 0 && !strstr(dead_letters, "{zone}")) {
        option_fail(scope, "dead_letter_topic", err,
                    "must differ from \"topic\", which takes good records only");
        return NULL;
    }
    struct registry *registry = NULL;
    struct option_scope inner = option_scope_enter(scope, "registry");
    struct registry_options options = {config->format == FORMAT_AVRO, config->avro_schemas,
                                       config->client.timeout_ms};
    if (config->registry && !(registry = registry_open(config->registry, &inner, &options, err)))
        return NULL;

    struct kafka_sink *kafka = must_alloc(sizeof *kafka);
    kafka->config = config;
    kafka->dead_letter_topic = dead_letters;
    kafka->registry = registry;
    kafka->producer = producer_new(&kafka->sink, &config->client);
    return &kafka->sink;
}

static void kafka_close(struct sink *sink)
{
    struct kafka_sink *kafka = as_kafka(sink);
    producer_free(kafka->producer);
    registry_close(kafka->registry);
    free(kafka);
}

/* Asks nothing of a broker, so that a buffer can go on accepting while they are away. */
static enum preparation kafka_prepare(struct sink *sink, struct delivery *delivery)
{
    struct kafka_sink *kafka = as_kafka(sink);
    const struct parcel *parcel = delivery->parcel;
    bool is_good = parcel->zone == ZONE_INCOMING;
    SCOPED(buf_release) struct buf text = {0};
    const char *name = topic_name(is_good ? kafka->config->topic : kafka->dead_letter_topic, parcel, &text);
    if (!buf_check(&text, &delivery->error))
        return PREPARATION_FAILED;

    SCOPED(subject_release) struct subject *subject = NULL;
    if (is_good && kafka->registry) {
        enum preparation found = registry_subject(kafka->registry, name, delivery, &subject);
        if (found != PREPARED)
            return found;
    }
    struct message_set *message_set = message_set_new(delivery, producer_topic(kafka->producer, name));
    delivery->prepared = message_set;
    return !is_good || message_set_pack(message_set, subject) ? PREPARED : PREPARATION_FAILED;
}

static void kafka_submit(struct sink *sink, struct delivery *delivery)
{
    producer_send(as_kafka(sink)->producer, delivery->prepared);
}

static bool probe_services(struct sink *sink, json_t *details, struct error *err)
{
    struct kafka_sink *kafka = as_kafka(sink);
    return kafka_probe(&kafka->config->client, details, err) &&
           (!kafka->registry || registry_probe(kafka->registry, err));
}

static bool kafka_would_take(struct sink *sink, const struct proposal *proposal, struct error *err)
{
    struct kafka_sink *kafka = as_kafka(sink);
    bool by_client = strstr(kafka->config->topic, "{client}");
    for (size_t i = 0; kafka->registry && i < (by_client ? proposal->clients.count : 1); i++) {
        SCOPED(buf_release) struct buf text = {0};
        const struct parcel parcel = {.origin.client = by_client ? proposal->clients.items[i] : NULL,
                                      .table = proposal->table,
                                      .version = proposal->version,
                                      .schema = proposal->schema};
        const char *topic = topic_name(kafka->config->topic, &parcel, &text);
        if (!registry_would_take(kafka->registry, topic, &parcel, proposal->transform, err))
            return fail_within(err, "subject %s-value", topic);
    }
    return true;
}

const struct sink_driver kafka_driver = {
    .name = "kafka",
    .options = kafka_options,
    .config_size = sizeof(struct kafka_config),
    .open = kafka_open,
    .close = kafka_close,
    .prepare = kafka_prepare,
    .submit = kafka_submit,
    .probe = probe_services,
    .would_take = kafka_would_take,
};
