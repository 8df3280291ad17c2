#include "lib/ingest/screen.h"

#include "lib/base/encode.h"
#include "lib/base/metrics.h"
#include "lib/base/typo.h"
#include "lib/record/spelling.h"
#include "lib/record/subject.h"

/* What ends a value that has no quotes, in JSON, XML, CSV or a form. */
#define DELIMITERS "\"',;:|&=<>{}[]\t\r\n"

static struct metric dropped = {
    .name = "landfall_records_blocked_total",
    .help = "Records that were dropped because their subject is blocked or was erased.",
    .type = METRIC_COUNTER,
    .labels = {"table"},
};

void screen_count(const char *table, size_t records)
{
    series_add(metric_series(&dropped, LABELS(table)), (int64_t)records);
}

bool screen_open(struct screen *screen, struct blocklist *list, const struct table *table, int64_t arrived_ms,
                 bool may_wait, struct error *err)
{
    if (!(screen->is_open = blocklist_get(list, may_wait, &screen->copy, err)))
        return false;
    int64_t until_ms = blocked_until_ms(screen->copy);
    screen->blocked = until_ms && arrived_ms < until_ms ? screen->copy : NULL;
    screen->table = table;
    screen->scope = blocked_scope(table->name);
    screen->arrived_ms = arrived_ms;
    screen->pointer = slice_of(table->subject);
    return true;
}

void screen_release(struct screen *screen)
{
    blocked_release(&screen->copy);
}

static bool is_blocked(const struct screen *screen, struct slice subject)
{
    return blocked_has(screen->blocked, screen->scope, subject, screen->arrived_ms);
}

struct slice subject_in_headers(const struct table *table, struct fields headers)
{
    const struct addition *addition = transform_addition(table->transform, slice_of(table->subject + 1));
    return slice_of(addition && addition->header ? fields_find(headers, addition->header, strcasecmp) : NULL);
}

bool screen_blocks_headers(const struct screen *screen, struct fields headers)
{
    return is_blocked(screen, subject_in_headers(screen->table, headers));
}

/* A number counts only under a name like the subject's, since it could be any amount. */
static bool has_blocked_value(const struct screen *screen, const struct node *node, bool is_named)
{
    struct slice name = slice_of(strrchr(screen->pointer.ptr, '/') + 1);
    is_named |= node->key && (slice_equal(node_key(node), name) || typo_of(node_key(node), name));
    struct subject_room room;
    struct slice value = slice_trim(subject_spelling(node, &room));
    if (value.len)
        return (is_named || !is_json_number(value)) && is_blocked(screen, value);
    NODE_EACH_CHILD (child, node)
        if (has_blocked_value(screen, child, is_named))
            return true;
    return false;
}

enum screening screen_record(const struct screen *screen, const struct record *record,
                             const struct node *added, struct fields headers)
{
    if (!record->root)
        return screen_blocks_headers(screen, headers) || screen_blocks_text(screen, record->source)
                   ? SCREENED_BLOCKED
                   : SCREENED_CLEAR;
    struct subject_room room, other_room;
    struct slice own = subject_of(record->root, screen->pointer, &room);
    struct slice given = added ? subject_of(added, screen->pointer, &other_room) : SLICE("");
    if (is_blocked(screen, own) || is_blocked(screen, given))
        return SCREENED_BLOCKED;
    struct slice trimmed = slice_trim(own);
    bool is_suspect = trimmed.len ? trimmed.len < own.len && is_blocked(screen, trimmed)
                                  : !given.len && has_blocked_value(screen, record->root, false);
    return is_suspect ? SCREENED_SUSPECT : SCREENED_CLEAR;
}

/* As it stands, and as JSON would read it. `quoted` has its quotes if it had any. */
static bool is_blocked_token(const struct screen *screen, struct slice token, struct slice quoted)
{
    if (is_blocked(screen, token))
        return true;
    bool is_number = token.len && token.len == quoted.len && strchr("-0123456789", *token.ptr);
    if (!is_number && !(token.len && token.len < quoted.len && memchr(token.ptr, '\\', token.len)))
        return false;
    SCOPED(arena_release) struct arena arena = {0};
    struct subject_room room;
    return is_blocked(screen, subject_spelling(node_parse(&arena, quoted, 1, &(struct error){0}), &room));
}

/* Both take one off the front of the text. The first leaves its closing quote. */
static struct slice take_string(struct slice *rest, struct slice *quoted)
{
    size_t end = 1;
    while (end < rest->len && rest->ptr[end] != '"')
        end += rest->ptr[end] == '\\' && end + 1 < rest->len ? 2 : 1;
    *quoted = (struct slice){rest->ptr, end + (end < rest->len)};
    struct slice string = {rest->ptr + 1, end - 1};
    *rest = slice_after(*rest, end);
    return string;
}

static struct slice take_word(struct slice *rest)
{
    size_t end = 0;
    while (end < rest->len && !strchr(DELIMITERS, rest->ptr[end]))
        end++;
    struct slice word = slice_trim((struct slice){rest->ptr, end});
    *rest = slice_after(*rest, end);
    return word;
}

static bool starts_with_blocked(const struct screen *screen, struct slice text)
{
    struct slice quoted;
    struct slice token =
        text.len && *text.ptr == '"' ? take_string(&text, &quoted) : (quoted = take_word(&text));
    return is_blocked_token(screen, token, quoted);
}

static struct slice from_first_quote(struct slice text)
{
    const char *quote = text.len ? memchr(text.ptr, '"', text.len) : NULL;
    return slice_after(text, quote ? (size_t)(quote - text.ptr) : text.len);
}

/* A quote may have been lost, so whatever lies between any two is taken for a string. */
static bool has_blocked_token(const struct screen *screen, struct slice text)
{
    struct slice key = SLICE(""), quoted;
    for (struct slice steps = screen->pointer, step; pointer_next_step(&steps, &step);)
        key = step;
    bool has_key = false, has_string = false;
    for (struct slice rest = from_first_quote(text); rest.len;) {
        struct slice string = take_string(&rest, &quoted);
        struct slice after = rest.len ? slice_trim(slice_after(rest, 1)) : rest;
        if (pointer_step_is_key(key, string) && slice_starts_with(after, SLICE(":"))) {
            if (starts_with_blocked(screen, slice_trim(slice_after(after, 1))))
                return true;
            has_key = true;
        }
        has_string = has_string || (!has_key && is_blocked_token(screen, string, quoted));
    }
    if (has_key || has_string)
        return !has_key;
    for (struct slice rest = text; rest.len; rest = slice_after(rest, rest.len > 0)) {
        struct slice word = take_word(&rest);
        if (is_blocked_token(screen, word, word))
            return true;
    }
    return false;
}

/* A cloud's push carries its payload so. */
static bool has_blocked_base64(const struct screen *screen, struct slice text)
{
    SCOPED(buf_release) struct buf payload = {0};
    for (struct slice key, colon, string; slice_split(&text, '"', &key); payload.len = 0) {
        struct slice rest = text;
        if (!slice_in_words(key, "data data_base64", slice_equal) || !slice_split(&rest, '"', &colon) ||
            !slice_equal(slice_trim(colon), SLICE(":")) || !slice_split(&rest, '"', &string))
            continue;
        string.len -= string.len % 4; /* it may have been cut off */
        if (base64_decode(&payload, string) && has_blocked_token(screen, buf_slice(&payload)))
            return true;
    }
    return false;
}

bool screen_blocks_text(const struct screen *screen, struct slice text)
{
    return has_blocked_token(screen, text) || has_blocked_base64(screen, text);
}
