/* The thread that owns a sink's librdkafka client. It sends message sets in the order of their arrival, and
 * finishes each delivery once all its messages have been reported. Threads: any. */
#pragma once

#include "lib/sink/kafka/message_set.h"

/* Starts nothing until the first message set. Both arguments are borrowed. */
struct producer *producer_new(struct sink *sink, const struct kafka_settings *settings);

/* Ends every delivery first, which takes up to the sink's timeout. */
void producer_free(struct producer *producer);

/* Finds or adds a topic. It lasts as long as the producer. */
struct topic *producer_topic(struct producer *producer, const char *name);

/* Never blocks. */
void producer_send(struct producer *producer, struct message_set *message_set);
