/* A parcel as Kafka messages: one a record, or for a dead letter as many parts as its body needs. */
#pragma once

#include "lib/sink/kafka/client.h"
#include "lib/sink/kafka/registry.h"
#include "lib/sink/sink.h"

/* What is known about a topic: how large a message it takes, and whether one with no key. A broker refuses
 * a whole batch for either, with other senders' records in it, so Landfall asks first. */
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

/* Lives in its delivery's arena. */
struct message_set {
    struct delivery *delivery;
    struct topic *topic;
    size_t count;    /* of messages */
    size_t overhead; /* what a message takes in a batch, besides its key and value */

    struct buf places;    /* where each record's key and value lie */
    struct buf bytes;     /* the keys, and the values if they had to be framed */
    bool framed;          /* otherwise the values lie in the parcel */
    bool lacks_key;       /* in some record */
    size_t largest_bytes; /* of a record's message */
    size_t part_bytes;    /* of a dead letter */

    /* The producer's own. */
    struct producer *producer;
    struct message_set *next;
    int64_t arrived_ms;
    size_t sent, reported;
    bool waiting;
    size_t turn;     /* the producer's count of message sets, when this one began to go */
    bool in_company; /* its batches may have held other message sets' messages */
    bool goes_alone; /* this time, as such a batch was refused */
    enum outcome outcome;
};

struct message_set *message_set_new(struct delivery *delivery, struct topic *topic);

/* Lays out the records, and refuses those that are too large, lack a key or do not fit. `subject` is NULL for
 * plain JSON. Failure is the delivery's error. */
bool message_set_pack(struct message_set *message_set, const struct subject *subject);

/* Just before the first message goes, when the topic's limit is best known: cuts a dead letter into parts,
 * and fails if the topic would refuse a message. */
bool message_set_fit(struct message_set *message_set, struct error *err);

/* Hands over message number `index`, uncopied. Its report will carry the message set. */
rd_kafka_resp_err_t message_set_produce(struct message_set *message_set, size_t index, rd_kafka_t *client);
