#include "lib/schema/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <pthread.h>
#include <unicode/uchar.h>

#include "lib/base/alloc.h"
#include "lib/base/buf.h"

enum ecma_purpose {
    ECMA_TO_MATCH,     /* what only PCRE2 knows, such as (?i), is let through */
    ECMA_TO_CHECK_ONLY /* the result compiles if the source is well formed, but may match other text */
};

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

#define SPACES "\\t-\\r \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES \
    "\\u0000-\\u0008\\u000e-\\u001f!-\\u009f\\u00a1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027\\u202a-\\u202e" \
    "\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\u{10ffff}"

struct translation {
    struct slice rest;
    struct buf *out;
    enum ecma_purpose purpose;
    bool in_class;
    bool foreign; /* met syntax that ECMA-262 lacks */
    bool dot_all; /* met (?s) */
};

static bool starts_with_any(struct slice text, const char *characters)
{
    return text.len && text.ptr[0] && strchr(characters, text.ptr[0]);
}

static void copy(struct translation *t, size_t count)
{
    count = count < t->rest.len ? count : t->rest.len;
    buf_add(t->out, (struct slice){t->rest.ptr, count});
    t->rest = slice_after(t->rest, count);
}

/* The value of a leading \uXXXX, or 0. */
static unsigned long code_unit(struct slice text)
{
    char digits[5] = "";
    if (!slice_take(&text, SLICE("\\u")) || text.len < 4)
        return 0;
    memcpy(digits, text.ptr, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : 0;
}

static bool translate_surrogate_pair(struct translation *t)
{
    unsigned long high = code_unit(t->rest);
    unsigned long low = high >> 10 == 0xd800 >> 10 ? code_unit(slice_after(t->rest, 6)) : 0;
    if (low >> 10 != 0xdc00 >> 10)
        return false;
    buf_printf(t->out, "\\u{%lx}", 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff));
    t->rest = slice_after(t->rest, 12);
    return true;
}

/* PCRE2 knows the general categories by their short names only. ICU matches loosely, and ECMA-262 does not.
 */
static struct slice short_category(struct slice name)
{
    const UProperty property = UCHAR_GENERAL_CATEGORY_MASK;
    SCOPED(heap_release) char *text = must_printf("%.*s", SLICE_ARG(name));
    int32_t mask = u_getPropertyValueEnum(property, text);
    const char *alias;
    for (int choice = 0; (alias = u_getPropertyValueName(property, mask, choice)); choice++)
        if (slice_equal(name, slice_of(alias)))
            return slice_of(
                mask == U_GC_LC_MASK ? "L&" : u_getPropertyValueName(property, mask, U_SHORT_PROPERTY_NAME));
    return name;
}

static void translate_property(struct translation *t)
{
    copy(t, strlen("\\p{"));
    if (!slice_take(&t->rest, SLICE("General_Category=")))
        slice_take(&t->rest, SLICE("gc="));
    const char *close = memchr(t->rest.ptr, '}', t->rest.len);
    struct slice name = {t->rest.ptr, close ? (size_t)(close - t->rest.ptr) : t->rest.len};
    t->rest = slice_after(t->rest, name.len);
    buf_add(t->out, short_category(name));
    copy(t, 1);
}

static bool starts_with_class_escape(struct slice text)
{
    return slice_take(&text, SLICE("\\")) && starts_with_any(text, "dDsSwWpP");
}

static void translate_escape(struct translation *t)
{
    bool is_class = starts_with_class_escape(t->rest);
    struct slice letter = slice_after(t->rest, 1);
    if (letter.len && isalpha((unsigned char)letter.ptr[0]) &&
        !starts_with_any(letter, "bBcdDfknpPrsStuvwWx"))
        t->foreign = true;
    if (slice_take(&t->rest, SLICE("\\s")))
        buf_add_text(t->out, t->in_class ? SPACES : "[" SPACES "]");
    else if (slice_take(&t->rest, SLICE("\\S")))
        buf_add_text(t->out, t->in_class ? NOT_SPACES : "[^" SPACES "]");
    else if (slice_take(&t->rest, SLICE("\\v")))
        buf_add_text(t->out, "\\u000b");
    else if (slice_starts_with(letter, SLICE("p{")) || slice_starts_with(letter, SLICE("P{")))
        translate_property(t);
    else if (!translate_surrogate_pair(t))
        copy(t, 2);
    /* As in [\w-.], where the hyphen cannot make a range. */
    if (is_class && t->in_class && slice_take(&t->rest, SLICE("-")))
        buf_add_text(t->out, "\\-");
}

static void translate_in_class(struct translation *t)
{
    char c = t->rest.ptr[0];
    /* PCRE2 would see a POSIX class in [[:alpha:]], and a range in [+-\d]. */
    if (c == '[' || (c == '-' && starts_with_class_escape(slice_after(t->rest, 1))))
        buf_add_char(t->out, '\\');
    t->in_class = c != ']';
    copy(t, 1);
}

static void translate_group(struct translation *t)
{
    /* PCRE2 refuses a lookbehind whose length varies, which ECMA-262 allows. */
    if (t->purpose == ECMA_TO_CHECK_ONLY &&
        (slice_take(&t->rest, SLICE("(?<=")) || slice_take(&t->rest, SLICE("(?<!")))) {
        buf_add_text(t->out, "(?=");
        return;
    }
    copy(t, 1);
    struct slice inside = t->rest;
    if (starts_with_any(inside, "*") || (slice_take(&inside, SLICE("?")) && !starts_with_any(inside, ":=!<")))
        t->foreign = true;
    for (inside = t->rest; starts_with_any(inside, "?imsx") && t->rest.ptr[0] == '?';
         inside = slice_after(inside, 1))
        t->dot_all |= inside.ptr[0] == 's';
}

static void translate_outside_class(struct translation *t)
{
    if (t->rest.ptr[0] == '(') {
        translate_group(t);
    } else if (!t->dot_all && slice_take(&t->rest, SLICE("."))) {
        buf_add_text(t->out, "[^\\n\\r\\u2028\\u2029]");
    } else if (slice_take(&t->rest, SLICE("["))) {
        t->in_class = true;
        buf_add_text(t->out, starts_with_any(t->rest, ":.=") ? "[\\" : "[");
    } else {
        t->foreign |= starts_with_any(t->rest, "*+?") && starts_with_any(slice_after(t->rest, 1), "+");
        copy(t, 1);
    }
}

/* Appends the pattern as PCRE2 must be given it. Returns false if it uses syntax that ECMA-262 lacks. */
static bool ecma_translate(struct slice source, enum ecma_purpose purpose, struct buf *out)
{
    struct translation t = {.rest = source, .out = out, .purpose = purpose};
    while (t.rest.len) {
        if (t.rest.ptr[0] == '\\')
            translate_escape(&t);
        else if (t.in_class)
            translate_in_class(&t);
        else
            translate_outside_class(&t);
    }
    return !t.foreign;
}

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
        return fail_null(err, ERROR_CONFIG, "is not a usable regular expression: %s", (const char *)why);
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

static int match_metered(const struct pattern *pattern, struct slice text, struct matcher *matcher,
                         int64_t *work)
{
    /* A long pattern, such as a list of words, honestly takes many steps at each position. */
    int64_t shares = 1 + (int64_t)(pattern->source.len / PATTERN_BYTES_A_SHARE);
    if (__builtin_mul_overflow(*work, shares, &matcher->steps_left))
        matcher->steps_left = INT64_MAX;
    matcher->position = 0;
    pcre2_set_match_limit(matcher->metered, pattern->metered ? UINT32_MAX : UNMETERED_MATCH_LIMIT);
    const pcre2_code *code = pattern->metered ?: pattern->quick;
    int result = match(code, text, matcher, matcher->metered);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
        pcre2_jit_stack *stack = pcre2_jit_stack_create(64 << 10, MAX_BACKTRACK_BYTES, NULL);
        pcre2_jit_stack_assign(matcher->metered, NULL, stack);
        result = match(code, text, matcher, matcher->metered);
        pcre2_jit_stack_assign(matcher->metered, NULL, NULL);
        pcre2_jit_stack_free(stack);
    }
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
