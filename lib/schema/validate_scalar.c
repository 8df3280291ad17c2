/* The keywords of numbers and strings. */
#include "lib/base/encode.h"
#include "lib/record/reader.h"
#include "lib/schema/format.h"
#include "lib/schema/pattern.h"
#include "lib/schema/run.h"

enum { MAX_CONTENT_DEPTH = 128 };

/* `side` is the result of a comparison that puts a value beyond the bound. */
static inline bool is_within(const struct decimal *value, const struct bound *bound, int side)
{
    if (!bound->keyword)
        return true;
    int order = decimal_compare(value, &bound->value);
    return order != side && (order != 0 || !bound->exclusive);
}

bool check_number(struct run *run, const struct number_rule *rule, const struct node *node)
{
    struct decimal value = decimal_read(node_text(node));
    const struct bound *lower = &rule->lower, *upper = &rule->upper, *multiple = &rule->multiple;
    if (!is_within(&value, lower, -1) &&
        !fault(run, node, lower->keyword, "must be %s %.*s", lower->exclusive ? "more than" : "at least",
               SLICE_ARG(lower->text)))
        return false;
    if (!is_within(&value, upper, 1) &&
        !fault(run, node, upper->keyword, "must be %s %.*s", upper->exclusive ? "less than" : "at most",
               SLICE_ARG(upper->text)))
        return false;
    return !multiple->keyword || decimal_is_multiple(&value, &multiple->value) ||
           fault(run, node, multiple->keyword, "must be a multiple of %.*s", SLICE_ARG(multiple->text));
}

static bool check_length(struct run *run, struct range range, const struct node *node)
{
    /* A character has 1 to 4 bytes, so most strings need no counting. */
    if (node->length <= range.max && ((size_t)node->length + 3) / 4 >= range.min)
        return true;
    if (!spend(run, node, node->length / 16))
        return false;
    size_t characters = 0;
    for (size_t i = 0; i < node->length; i++)
        characters += (node->text[i] & 0xc0) != 0x80;
    if (characters < range.min)
        return fault(run, node, "minLength", "must have at least %u character%s", range.min,
                     plural(range.min));
    return characters <= range.max ||
           fault(run, node, "maxLength", "must have at most %u character%s", range.max, plural(range.max));
}

/* MIME breaks base64 into lines. */
static bool decode_lines(struct buf *out, struct slice text)
{
    SCOPED(buf_release) struct buf joined = {0};
    for (struct slice line; slice_split(&text, '\n', &line);)
        buf_add(&joined, slice_trim(line));
    return base64_decode(out, buf_slice(&joined)) && !joined.failed && !out->failed;
}

__attribute__((noinline)) static bool check_content(struct run *run, const struct string_rule *rule,
                                                    const struct node *node)
{
    SCOPED(buf_release) struct buf decoded = {0};
    if (!spend(run, node, node->length))
        return false;
    if (rule->holds_base64 && !decode_lines(&decoded, node_text(node)))
        return fault(run, node, "contentEncoding", "must be base64");
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    struct slice content = rule->holds_base64 ? buf_slice(&decoded) : node_text(node);
    return !rule->holds_json || node_parse(&arena, content, MAX_CONTENT_DEPTH, &err) ||
           fault(run, node, "contentMediaType", "must hold a JSON document");
}

bool check_string(struct run *run, const struct string_rule *rule, const struct node *node)
{
    if (!check_length(run, rule->length, node))
        return false;
    if (rule->pattern && !matches(run, rule->pattern, node_text(node), node) &&
        !fault(run, node, "pattern", "must match the pattern %.*s", SLICE_ARG(pattern_source(rule->pattern))))
        return false;
    return !(rule->holds_base64 || rule->holds_json) || check_content(run, rule, node);
}

bool check_format(struct run *run, const struct format *format, const struct node *node)
{
    if (!spend(run, node, node->length / 16))
        return false;
    if (format->accepts(node_text(node)))
        return true;
    if (format->accepts_naive && format->accepts_naive(node_text(node)))
        return run->options.naive_times ||
               fault(run, node, "format",
                     "must be a %s with a UTC offset, such as Z or +01:00; the offset is missing",
                     format->name);
    const char *mistake =
        format->mistake && run->mode == RUN_REPORT ? format->mistake(node_text(node)) : NULL;
    return fault(run, node, "format", "%s%s%s", format->message, mistake ? "; " : "", mistake ? mistake : "");
}
