#include "lib/sink/kafka/producer.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"

enum { MAX_MESSAGE_SETS = 1 << 16, BUSY_TURN_MS = 50 };

struct line {
    struct message_set *first, *last;
};

struct producer {
    struct sink *sink;
    const struct kafka_settings *settings;
    _Atomic size_t message_sets; /* taken and not yet finished */

    pthread_mutex_t mutex;
    struct map topics;
    struct line arrivals;
    bool started, stopping;
    pthread_t thread;
    int bell; /* an eventfd, rung for arrivals and by librdkafka */

    /* The thread's own. */
    struct line waiting;
    rd_kafka_t *client;
    rd_kafka_queue_t *reports, *answers;
    struct kafka_trouble trouble;
    size_t batch_bytes;  /* the least limit of any topic */
    size_t in_flight;    /* messages */
    size_t turns;        /* how many message sets have begun to go */
    bool keep_apart;     /* the latest of them goes alone */
    bool outworn;        /* the client is to be replaced, once its messages have been reported */
    int64_t progress_ms; /* when a message was last persisted, or a message set began to go alone */
};

#define ASK_AGAIN_MS (5 * MINUTE_MS)
#define ASK_AGAIN_UNANSWERED_MS (10 * SECOND_MS)

/* Asks for the topic's settings if that is due. The answer comes as an event, for topic_take_answer(). */
static void ask_about(struct producer *producer, struct topic *topic)
{
    rd_kafka_t *client = producer->client;
    if (!client || topic->asking || clock_steady_ms() < topic->next_question_ms)
        return;
    rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic->name);
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    rd_kafka_AdminOptions_set_request_timeout(options, (int)kafka_patience_ms(producer->settings), NULL, 0);
    rd_kafka_AdminOptions_set_opaque(options, topic);
    rd_kafka_DescribeConfigs(client, &resource, 1, options, producer->answers);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy(resource);
    topic->asking = true;
}

static rd_kafka_resp_err_t read_settings(rd_kafka_event_t *answer, int64_t *limit, bool *is_compacted)
{
    if (rd_kafka_event_error(answer))
        return rd_kafka_event_error(answer);
    size_t count;
    const rd_kafka_ConfigResource_t **resources =
        rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(answer), &count);
    if (count != 1)
        return RD_KAFKA_RESP_ERR__BAD_MSG;
    if (rd_kafka_ConfigResource_error(resources[0]))
        return rd_kafka_ConfigResource_error(resources[0]);
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resources[0], &count);
    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        const char *value = rd_kafka_ConfigEntry_value(entries[i]) ?: "";
        if (strcmp(name, "max.message.bytes") == 0)
            slice_to_int(slice_of(value), limit);
        else if (strcmp(name, "cleanup.policy") == 0)
            *is_compacted = strstr(value, "compact");
    }
    return *limit > 0 ? RD_KAFKA_RESP_ERR_NO_ERROR : RD_KAFKA_RESP_ERR__NOENT;
}

/* Applies such an event, up to `max_bytes`, and returns the topic that it is about. */
static struct topic *topic_take_answer(rd_kafka_event_t *answer, size_t max_bytes)
{
    struct topic *topic = rd_kafka_event_opaque(answer);
    int64_t limit = 0;
    bool is_compacted = false;
    rd_kafka_resp_err_t code = read_settings(answer, &limit, &is_compacted);
    bool passing = code == RD_KAFKA_RESP_ERR__TIMED_OUT || code == RD_KAFKA_RESP_ERR__TRANSPORT ||
                   code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    if (!code)
        topic->max_bytes = (size_t)limit < max_bytes ? (size_t)limit : max_bytes;
    if (!passing)
        topic->is_compacted = is_compacted;
    topic->missing = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    topic->withheld = code && !passing;
    topic->asking = false;
    topic->settled = true;
    topic->next_question_ms = clock_steady_ms() + (passing ? ASK_AGAIN_UNANSWERED_MS : ASK_AGAIN_MS);
    return topic;
}

static void line_add(struct line *line, struct message_set *message_set)
{
    message_set->next = NULL;
    *(line->first ? &line->last->next : &line->first) = message_set;
    line->last = message_set;
}

/* A broker refuses a batch for any one message in it, so a refusal is final only for a message set that had
 * its batches to itself. The others go again, in the order that they came. */
static void send_again_alone(struct producer *producer, struct message_set *message_set)
{
    message_set->goes_alone = message_set->waiting = true;
    message_set->in_company = false;
    message_set->sent = message_set->reported = 0;
    message_set->outcome = OUTCOME_STORED;
    struct message_set **link = &producer->waiting.first;
    while (*link && ((*link)->sent || ((*link)->goes_alone && (*link)->turn < message_set->turn)))
        link = &(*link)->next;
    message_set->next = *link;
    *link = message_set;
    if (!message_set->next)
        producer->waiting.last = message_set;
}

static void finish_if_done(struct message_set *message_set)
{
    if (message_set->waiting || message_set->reported < message_set->sent)
        return;
    struct producer *producer = message_set->producer;
    if (message_set->outcome == OUTCOME_REFUSED && message_set->sent &&
        (message_set->in_company || message_set->turn != producer->turns)) {
        send_again_alone(producer, message_set);
        return;
    }
    producer->message_sets--;
    delivery_finish(producer->sink, message_set->delivery, message_set->outcome);
}

/* Keeps the first cause, except that a retry goes before a refusal, which would be final. */
static void note_failure(struct message_set *message_set, rd_kafka_resp_err_t code)
{
    struct topic *topic = message_set->topic;
    bool too_large =
        code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    bool invalid = code == RD_KAFKA_RESP_ERR_INVALID_RECORD;
    if ((too_large || (invalid && message_set->lacks_key)) && !topic->withheld) {
        /* Its settings have changed, and the next try waits to be judged by the new ones. */
        topic->settled = false;
        topic->next_question_ms = 0;
    }
    enum outcome outcome = invalid || (too_large && topic->withheld) ? OUTCOME_REFUSED : OUTCOME_RETRY;
    if (message_set->outcome == OUTCOME_RETRY || message_set->outcome == outcome)
        return;
    message_set->outcome = outcome;
    struct error *err = &message_set->delivery->error;
    const char *trouble = message_set->producer->trouble.text;
    if (!*trouble && topic->missing)
        trouble = "the cluster has no such topic";
    if (outcome == OUTCOME_RETRY)
        fail(err, ERROR_UNAVAILABLE, "topic %s: %s%s%s", topic->name, rd_kafka_err2str(code),
             *trouble ? "; " : "", trouble);
    else if (too_large)
        fail(err, ERROR_TOO_LARGE, "the records are too large for the Kafka topic");
    else
        fail(err, ERROR_INVALID, "Kafka refuses a record, as a compacted topic does one with no key");
}

static void take_report(rd_kafka_t *client, const rd_kafka_message_t *message, void *unused)
{
    (void)client, (void)unused;
    struct message_set *message_set = message->_private;
    struct producer *producer = message_set->producer;
    if (rd_kafka_message_status(message) == RD_KAFKA_MSG_STATUS_PERSISTED) {
        producer->progress_ms = clock_steady_ms();
        producer->trouble.text[0] = '\0';
        message_set->topic->missing = false;
    } else {
        note_failure(message_set, message->err ? message->err : RD_KAFKA_RESP_ERR_UNKNOWN);
    }
    producer->in_flight--;
    message_set->reported++;
    finish_if_done(message_set);
}

static bool open_client(struct producer *producer, struct error *err)
{
    struct kafka_client_options options = {producer->batch_bytes, take_report, &producer->trouble};
    if (!(producer->client = kafka_client_new(producer->settings, &options, err)))
        return false;
    const uint64_t ring = 1;
    producer->reports = rd_kafka_queue_get_main(producer->client);
    producer->answers = rd_kafka_queue_new(producer->client);
    rd_kafka_queue_io_event_enable(producer->reports, producer->bell, &ring, sizeof ring);
    rd_kafka_queue_io_event_enable(producer->answers, producer->bell, &ring, sizeof ring);
    return true;
}

static void forget_topic_handles(struct producer *producer)
{
    LOCKED(&producer->mutex);
    MAP_EACH (entry, &producer->topics) {
        struct topic *topic = entry->value;
        if (topic->handle)
            rd_kafka_topic_destroy(topic->handle);
        topic->handle = NULL;
        topic->asking = false;
    }
}

static void close_client(struct producer *producer)
{
    if (!producer->client)
        return;
    forget_topic_handles(producer);
    rd_kafka_queue_destroy(producer->reports);
    rd_kafka_queue_destroy(producer->answers);
    rd_kafka_destroy(producer->client);
    producer->client = NULL;
    producer->outworn = false;
}

/* Only a new client recovers from a fatal error, or takes a smaller batch size. */
static void serve_client(struct producer *producer)
{
    while (rd_kafka_poll(producer->client, 0) > 0)
        continue;
    for (rd_kafka_event_t *answer; (answer = rd_kafka_queue_poll(producer->answers, 0));) {
        size_t limit = topic_take_answer(answer, (size_t)producer->settings->message_bytes)->max_bytes;
        rd_kafka_event_destroy(answer);
        if (limit < producer->batch_bytes) {
            producer->batch_bytes = limit;
            producer->outworn = true;
        }
    }
    if (rd_kafka_fatal_error(producer->client, NULL, 0)) {
        rd_kafka_purge(producer->client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        producer->outworn = true;
    }
    if (producer->outworn && producer->in_flight == 0)
        close_client(producer);
}

/* All at once, so that the waits for unanswered questions do not add up. */
static void ask_about_all(struct producer *producer)
{
    LOCKED(&producer->mutex);
    MAP_EACH (entry, &producer->topics)
        ask_about(producer, entry->value);
}

static rd_kafka_resp_err_t produce_rest(struct producer *producer, struct message_set *message_set)
{
    struct topic *topic = message_set->topic;
    bool must_wait =
        !message_set->sent && producer->in_flight && (message_set->goes_alone || producer->keep_apart);
    if (producer->outworn || must_wait)
        return RD_KAFKA_RESP_ERR__QUEUE_FULL;
    if (!message_set->sent) {
        message_set->turn = ++producer->turns;
        message_set->in_company = producer->in_flight > 0;
        producer->keep_apart = message_set->goes_alone;
        if (message_set->goes_alone)
            producer->progress_ms = clock_steady_ms();
    }
    if (!topic->handle && !(topic->handle = rd_kafka_topic_new(producer->client, topic->name, NULL)))
        return rd_kafka_last_error();
    for (; message_set->sent < message_set->count; message_set->sent++, producer->in_flight++) {
        rd_kafka_resp_err_t code = message_set_produce(message_set, message_set->sent, producer->client);
        if (code)
            return code;
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* False if the message set must keep its place at the head of the line. */
static bool send_message_set(struct producer *producer, struct message_set *message_set)
{
    struct error *err = &message_set->delivery->error;
    if (message_set->outcome != OUTCOME_STORED)
        return true;
    if (!producer->client && !open_client(producer, err)) {
        message_set->outcome = OUTCOME_RETRY;
        return true;
    }
    ask_about(producer, message_set->topic);
    if (!message_set->topic->settled)
        return false;
    if (message_set->sent == 0 && !message_set_fit(message_set, err)) {
        message_set->outcome = OUTCOME_REFUSED;
        return true;
    }
    rd_kafka_resp_err_t code = produce_rest(producer, message_set);
    /* A full queue is worth waiting for as long as the brokers keep emptying it. */
    int64_t since_ms =
        message_set->arrived_ms > producer->progress_ms ? message_set->arrived_ms : producer->progress_ms;
    if (code == RD_KAFKA_RESP_ERR__QUEUE_FULL &&
        clock_steady_ms() - since_ms < kafka_patience_ms(producer->settings))
        return false;
    if (code)
        note_failure(message_set, code);
    return true;
}

/* False once there is nothing more to do, ever. */
static bool take_arrivals(struct producer *producer)
{
    LOCKED(&producer->mutex);
    for (struct message_set *message_set; (message_set = producer->arrivals.first);) {
        producer->arrivals.first = message_set->next;
        line_add(&producer->waiting, message_set);
    }
    return !producer->stopping || producer->message_sets > 0;
}

static void *run(void *argument)
{
    struct producer *producer = argument;
    while (take_arrivals(producer)) {
        if (producer->client)
            serve_client(producer);
        for (struct message_set *head;
             (head = producer->waiting.first) && send_message_set(producer, head);) {
            producer->waiting.first = head->next;
            head->waiting = false;
            finish_if_done(head);
        }
        if (producer->waiting.first || producer->message_sets == 0)
            ask_about_all(producer);
        eventfd_t rings;
        struct pollfd bell = {producer->bell, POLLIN};
        if (poll(&bell, 1, producer->message_sets ? BUSY_TURN_MS : (int)SECOND_MS) > 0)
            eventfd_read(producer->bell, &rings);
    }
    close_client(producer);
    return NULL;
}

static bool enqueue(struct producer *producer, struct message_set *message_set, struct error *err)
{
    LOCKED(&producer->mutex);
    if (producer->message_sets >= MAX_MESSAGE_SETS)
        return fail(err, ERROR_BUSY, "too many deliveries are waiting for Kafka");
    if (producer->bell < 0)
        producer->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!producer->started && producer->bell >= 0)
        producer->started = thread_try_start(&producer->thread, "kafka", run, producer);
    if (!producer->started)
        return fail(err, ERROR_UNAVAILABLE, "cannot start the Kafka producer: %m");
    if (!producer->arrivals.first)
        eventfd_write(producer->bell, 1);
    line_add(&producer->arrivals, message_set);
    producer->message_sets++;
    return true;
}

void producer_send(struct producer *producer, struct message_set *message_set)
{
    message_set->producer = producer;
    message_set->arrived_ms = clock_steady_ms();
    message_set->waiting = true;
    message_set->outcome = OUTCOME_STORED;
    if (!enqueue(producer, message_set, &message_set->delivery->error))
        delivery_finish(producer->sink, message_set->delivery, OUTCOME_RETRY);
}

struct topic *producer_topic(struct producer *producer, const char *name)
{
    LOCKED(&producer->mutex);
    struct topic *topic = map_get(&producer->topics, slice_of(name));
    if (!topic) {
        topic = must_alloc(sizeof *topic);
        topic->name = must_strdup(name);
        topic->max_bytes = (size_t)producer->settings->message_bytes;
        map_put(&producer->topics, slice_of(topic->name), topic);
    }
    return topic;
}

struct producer *producer_new(struct sink *sink, const struct kafka_settings *settings)
{
    struct producer *producer = must_alloc(sizeof *producer);
    producer->sink = sink;
    producer->settings = settings;
    producer->batch_bytes = (size_t)settings->message_bytes;
    producer->bell = -1;
    return producer;
}

void producer_free(struct producer *producer)
{
    if (producer->started) {
        pthread_mutex_lock(&producer->mutex);
        producer->stopping = true;
        pthread_mutex_unlock(&producer->mutex);
        eventfd_write(producer->bell, 1);
        pthread_join(producer->thread, NULL);
    }
    MAP_EACH (entry, &producer->topics) {
        struct topic *topic = entry->value;
        free(topic->name);
        free(topic);
    }
    map_release(&producer->topics);
    fd_release(&producer->bell);
    free(producer);
}
