#include "lib/schema/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <pthread.h>

#include "lib/schema/ecma.h"

/* PCRE2's own limit starts afresh at each position and ignores scanning, so it bounds short texts only.
 * Longer texts and harder searches use a second copy of the pattern that reports each step it takes. */
enum {
    SHORT_TEXT_BYTES = 256,
    SHORT_MATCH_LIMIT = 500,
    UNMETERED_MATCH_LIMIT = 1000000,
    BYTES_SCANNED_A_STEP = 8,
    PATTERN_BYTES_A_SHARE = 32,
    MAX_BACKTRACK_BYTES = 64 << 20,
    MAX_CHECKED_BYTES = 32 << 10,
};

struct pattern {
    struct slice source;
    pcre2_code *quick, *metered;
};

/* What a thread needs for matching. */
struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *quick, *metered;
    int64_t steps_left;
    size_t position;
};

static pthread_key_t matcher_key;

static void matcher_free(void *object)
{
    struct matcher *matcher = object;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->quick);
    pcre2_match_context_free(matcher->metered);
    free(matcher);
}

static void make_matcher_key(void)
{
    if (pthread_key_create(&matcher_key, matcher_free) != 0)
        abort();
}

static int count_step(pcre2_callout_block *step, void *context)
{
    struct matcher *matcher = context;
    size_t at = step->current_position;
    matcher->steps_left -=
        1 + (int64_t)(at > matcher->position ? at - matcher->position : 0) / BYTES_SCANNED_A_STEP;
    matcher->position = at;
    return matcher->steps_left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

static struct matcher *matcher_of_thread(void)
{
    struct matcher *matcher = pthread_getspecific(matcher_key);
    if (matcher)
        return matcher;
    matcher = must_alloc(sizeof *matcher);
    matcher->data = must_have(pcre2_match_data_create(1, NULL));
    matcher->quick = must_have(pcre2_match_context_create(NULL));
    matcher->metered = must_have(pcre2_match_context_create(NULL));
    pcre2_set_match_limit(matcher->quick, SHORT_MATCH_LIMIT);
    pcre2_set_heap_limit(matcher->metered, MAX_BACKTRACK_BYTES / 1024);
    pcre2_set_callout(matcher->metered, count_step, matcher);
    if (pthread_setspecific(matcher_key, matcher) != 0)
        abort();
    return matcher;
}

static pcre2_code *compile(struct slice translated, uint32_t options, int *code)
{
    options |= PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS |
               PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C | PCRE2_NEVER_UCP;
    pcre2_compile_context *context = must_have(pcre2_compile_context_create(NULL));
    pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)translated.ptr, translated.len, options, code, &offset, context);
    pcre2_compile_context_free(context);
    return compiled;
}

static void pattern_release(void *object)
{
    struct pattern *pattern = object;
    pcre2_code_free(pattern->quick);
    pcre2_code_free(pattern->metered);
}

const struct pattern *pattern_compile(struct arena *arena, struct slice source, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_matcher_key);

    SCOPED(buf_release) struct buf translated = {0};
    ecma_translate(source, ECMA_TO_MATCH, &translated);
    if (!buf_check(&translated, err))
        return NULL;
    struct pattern *pattern = arena_alloc(arena, sizeof *pattern);
    arena_defer(arena, pattern_release, pattern);
    int code = 0;
    pattern->source = source;
    pattern->quick = compile(buf_slice(&translated), 0, &code);
    if (!pattern->quick) {
        PCRE2_UCHAR why[160];
        pcre2_get_error_message(code, why, sizeof why);
        error_set(err, ERROR_CONFIG, "is not a usable regular expression: %s", (const char *)why);
        return NULL;
    }
    /* Reporting takes room, so a pattern of many kilobytes has no second copy, and only PCRE2's limit. */
    pattern->metered = compile(buf_slice(&translated), PCRE2_AUTO_CALLOUT, &code);
    /* Where executable memory is forbidden these fail, and the interpreter does the matching. */
    pcre2_jit_compile(pattern->quick, PCRE2_JIT_COMPLETE);
    if (pattern->metered)
        pcre2_jit_compile(pattern->metered, PCRE2_JIT_COMPLETE);
    return pattern;
}

struct slice pattern_source(const struct pattern *pattern)
{
    return pattern->source;
}

static int match(const pcre2_code *code, struct slice text, struct matcher *matcher,
                 pcre2_match_context *context)
{
    return pcre2_match(code, (PCRE2_SPTR)text.ptr, text.len, 0, PCRE2_NO_UTF_CHECK, matcher->data, context);
}

static int match_with_room(const pcre2_code *code, struct slice text, struct matcher *matcher)
{
    int result = match(code, text, matcher, matcher->metered);
    if (result != PCRE2_ERROR_JIT_STACKLIMIT)
        return result;
    pcre2_jit_stack *stack = pcre2_jit_stack_create(64 << 10, MAX_BACKTRACK_BYTES, NULL);
    pcre2_jit_stack_assign(matcher->metered, NULL, stack);
    result = match(code, text, matcher, matcher->metered);
    pcre2_jit_stack_assign(matcher->metered, NULL, NULL);
    pcre2_jit_stack_free(stack);
    return result;
}

static int match_metered(const struct pattern *pattern, struct slice text, struct matcher *matcher,
                         int64_t *work)
{
    /* A long pattern, such as a list of words, honestly takes many steps at each position. */
    int64_t shares = 1 + (int64_t)(pattern->source.len / PATTERN_BYTES_A_SHARE);
    if (__builtin_mul_overflow(*work, shares, &matcher->steps_left))
        matcher->steps_left = INT64_MAX;
    matcher->position = 0;
    pcre2_set_match_limit(matcher->metered, pattern->metered ? UINT32_MAX : UNMETERED_MATCH_LIMIT);
    int result = match_with_room(pattern->metered ? pattern->metered : pattern->quick, text, matcher);
    *work = matcher->steps_left < 0 ? -1 : matcher->steps_left / shares;
    return result;
}

enum pattern_result pattern_search(const struct pattern *pattern, struct slice text, int64_t *work)
{
    struct matcher *matcher = matcher_of_thread();
    int result = PCRE2_ERROR_MATCHLIMIT;
    if (text.len <= SHORT_TEXT_BYTES)
        result = match(pattern->quick, text, matcher, matcher->quick);
    if (result < PCRE2_ERROR_NOMATCH)
        result = match_metered(pattern, text, matcher, work);
    if (result < PCRE2_ERROR_NOMATCH)
        return PATTERN_GAVE_UP;
    return result == PCRE2_ERROR_NOMATCH ? PATTERN_MISSES : PATTERN_MATCHES;
}

bool pattern_is_well_formed(struct slice source)
{
    SCOPED(buf_release) struct buf translated = {0};
    if (source.len > MAX_CHECKED_BYTES || !ecma_translate(source, ECMA_TO_CHECK_ONLY, &translated) ||
        translated.failed)
        return false;
    int code = 0;
    pcre2_code *compiled =
        compile(buf_slice(&translated), PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE, &code);
    bool well_formed = compiled != NULL;
    pcre2_code_free(compiled);
    return well_formed;
}
