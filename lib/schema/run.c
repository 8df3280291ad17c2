/* A run's limits, and the wording of its faults. */
#include "lib/schema/run.h"

#include "lib/base/encode.h"
#include "lib/schema/pattern.h"

/* The full allowance lets every subschema see every value twice, so only work that repeats itself runs out.
 */
enum { STEPS_A_VALUE = 256, STEPS_A_VALUE_AND_SUBSCHEMA = 2, STEPS_A_BYTE = 32 };
enum { MAX_LISTED_BYTES = 200 };

bool give_up(struct run *run, const struct node *node, const char *keyword, const char *message)
{
    if (!run->limit) {
        run->limit = message;
        run->limit_keyword = keyword;
        /* A key that is being judged as a value has no place in the record. */
        run->limit_node = node_holds(run->record, node) ? node : run->record;
    }
    run->has_full_allowance = true;
    run->work = -1;
    return false;
}

bool out_of_work(struct run *run, const struct node *node)
{
    return give_up(run, node, "limit", "could not be checked within the work limit");
}

bool extend_allowance(struct run *run)
{
    if (run->has_full_allowance)
        return false;
    run->has_full_allowance = true;
    const struct node *record = run->record;
    size_t bytes = 0;
    for (const struct node *node = record; node < record + record->span; node++)
        bytes += (size_t)node->length + node->key_length;
    size_t steps_a_value = STEPS_A_VALUE + STEPS_A_VALUE_AND_SUBSCHEMA * run->schema->subschema_count;
    run->work += (int64_t)(record->span * steps_a_value + bytes * STEPS_A_BYTE);
    return run->work >= 0;
}

bool matches(struct run *run, const struct pattern *pattern, struct slice text, const struct node *node)
{
    if (!spend(run, node, 1 + text.len / 16))
        return false;
    enum pattern_result result = pattern_search(pattern, text, &run->work);
    if (result == PATTERN_GAVE_UP && extend_allowance(run))
        result = pattern_search(pattern, text, &run->work);
    if (result == PATTERN_GAVE_UP)
        return give_up(run, node, "pattern",
                       "could not be matched against its pattern within the work limit");
    return result == PATTERN_MATCHES;
}

bool note_fault(struct run *run, const struct node *node, const char *keyword, const char *format, ...)
{
    if (run->limit)
        return false;
    run->score--;
    if (run->mode != RUN_REPORT)
        return true;
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *message = must_vprintf(format, args);
    va_end(args);
    SCOPED(buf_release) struct buf pointer = {0};
    pointer_to_node(&pointer, run->record, node);
    violations_add(run->why, buf_slice(&pointer), keyword, "%s", message);
    return !violations_full(run->why);
}

bool fault_type(struct run *run, const struct node *node, unsigned types)
{
    if (!types)
        return fault(run, node, "false", "is not allowed");
    SCOPED(buf_release) struct buf message = {0};
    if (run->mode == RUN_REPORT) {
        types_describe(&message, types);
        /* An XML element with text and attributes is read as an object, which its sender cannot know. */
        const struct node *text = node_member(node, SLICE("#text"));
        if (text && text != node + 1) {
            buf_add_text(&message, ", but its XML element has the attribute or child ");
            json_quote(&message, node_key(node + 1));
        } else {
            buf_add_text(&message, ", not ");
            types_describe(&message, 1U << node->type);
        }
        if (node->type == NODE_NUMBER && types & TYPE_INTEGER)
            buf_add_text(&message, " with a fraction");
    }
    return fault(run, node, "type", "must be %s", buf_text(&message));
}

/* Lists what the schema allows while that is short. Returns how many values there are. */
static size_t list_values(struct buf *list, const struct values *const *sets, size_t set_count)
{
    size_t count = 0;
    for (size_t i = 0; i < set_count; i++) {
        for (const struct node *value = sets[i]->first; value < sets[i]->end; value += value->span) {
            bool listed = false;
            for (size_t earlier = 0; earlier < i && !listed; earlier++)
                listed = values_have(sets[earlier], value);
            if (listed)
                continue;
            size_t before = list->len;
            buf_add_text(list, count++ ? ", " : "");
            node_write(list, value);
            if (list->len > MAX_LISTED_BYTES) {
                list->len = before;
                buf_add_text(list, before ? " or the others that the schema gives" : "what the schema gives");
                return before ? count : 1;
            }
        }
    }
    return count;
}

bool fault_values(struct run *run, const struct node *node, const struct values *const *sets, size_t count)
{
    SCOPED(buf_release) struct buf list = {0};
    size_t listed = run->mode == RUN_REPORT ? list_values(&list, sets, count) : 0;
    if (listed == 0)
        return fault(run, node, sets[0]->keyword, "is not allowed");
    return fault(run, node, listed > 1 ? "enum" : sets[0]->keyword, "must be %s%s",
                 listed > 1 ? "one of " : "", buf_text(&list));
}
