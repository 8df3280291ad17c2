/* From a sink's settings to a librdkafka client that keeps Landfall's promises. Threads: any. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "lib/config/options.h"

struct kafka_settings {
    struct strings brokers;
    int64_t timeout_ms, message_bytes;
    json_t *properties; /* may be NULL */
};

/* Refuses a property that librdkafka does not know, or that would break a promise. */
bool kafka_settings_check(const struct kafka_settings *settings, const struct option_scope *scope,
                          struct error *err);

/* The part of `timeout` that a delivery may spend before its messages are handed to librdkafka. */
int64_t kafka_patience_ms(const struct kafka_settings *settings);

/* The latest complaint about a connection, which says more than the timeout that follows it. */
struct kafka_trouble {
    char text[256];
};

struct kafka_client_options {
    size_t batch_bytes; /* a cap on what the settings allow */
    void (*report)(rd_kafka_t *client, const rd_kafka_message_t *message, void *unused);
    struct kafka_trouble *trouble; /* written within rd_kafka_poll() */
};

/* Ownership: rd_kafka_destroy() the result. */
rd_kafka_t *kafka_client_new(const struct kafka_settings *settings,
                             const struct kafka_client_options *options, struct error *err);

/* Asks the cluster about itself, over a connection of its own. Blocks. */
bool kafka_probe(const struct kafka_settings *settings, json_t *details, struct error *err);
