#include "lib/sink/kafka/topic.h"

#include "lib/base/clock.h"

#define ASK_AGAIN_MS (5 * MINUTE_MS)
#define ASK_AGAIN_UNANSWERED_MS (10 * SECOND_MS)

void topic_ask(struct topic *topic, rd_kafka_t *client, rd_kafka_queue_t *answers, int64_t timeout_ms)
{
    if (topic->asking || clock_steady_ms() < topic->next_question_ms)
        return;
    rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic->name);
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    rd_kafka_AdminOptions_set_request_timeout(options, (int)timeout_ms, NULL, 0);
    rd_kafka_AdminOptions_set_opaque(options, topic);
    rd_kafka_DescribeConfigs(client, &resource, 1, options, answers);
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

struct topic *topic_take_answer(rd_kafka_event_t *answer, size_t max_bytes)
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

void topic_doubt(struct topic *topic)
{
    topic->settled = false;
    topic->next_question_ms = 0;
}
