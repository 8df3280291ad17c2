/* What is known about a topic: how large a message it takes, and whether one with no key. A broker refuses
 * a whole batch for either, with other senders' records in it, so Landfall asks first. */
#pragma once

#include "lib/sink/kafka/client.h"

struct topic {
    char *name;
    _Atomic size_t max_bytes;  /* of a batch, and so of one message. Threads: any. */
    _Atomic bool is_compacted; /* and so takes no message without a key. Threads: any. */

    /* The producer thread's own. */
    rd_kafka_topic_t *handle;
    int64_t next_question_ms;
    bool asking;
    bool settled;  /* messages need not wait for an answer */
    bool missing;  /* the cluster last said that it has no such topic */
    bool withheld; /* the cluster will not tell its limit */
};

/* Asks for the topic's settings if that is due. The answer comes as an event on `answers`. */
void topic_ask(struct topic *topic, rd_kafka_t *client, rd_kafka_queue_t *answers, int64_t timeout_ms);

/* Applies such an event, up to `max_bytes`, and returns the topic that it is about. */
struct topic *topic_take_answer(rd_kafka_event_t *answer, size_t max_bytes);

/* Makes the next message wait for a fresh answer. */
void topic_doubt(struct topic *topic);
