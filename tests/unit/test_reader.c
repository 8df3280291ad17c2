#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "lib/record/reader.h"
#include "lib/record/simd.h"

static const struct reader_options usual = {.max_depth = 8};
static const struct reader_options by_lines = {.max_depth = 8, .by_lines = true};

/* Each record as it would land, each bad line in angle brackets, and a failure's message; with '|' between.
 */
static void transcribe(struct slice text, const struct reader_options *options, struct buf *out)
{
    SCOPED(buf_release) struct buf padded = {0};
    buf_add(&padded, text);
    SCOPED(reader_release) struct reader *reader = reader_open(buf_slice(&padded), options);
    struct record record;
    struct error err;
    for (enum read_result result; (result = reader_next(reader, &record, &err)) != READ_END;) {
        if (out->len)
            buf_add_char(out, '|');
        if (result == READ_FAILED) {
            buf_add_text(out, err.message);
            return;
        }
        buf_printf(out, result == READ_RECORD ? "%.*s" : "<%.*s>", SLICE_ARG(record.compact));
    }
}

static void expect(const char *text, const struct reader_options *options, const char *transcript)
{
    SCOPED(buf_release) struct buf out = {0};
    transcribe(slice_of(text), options, &out);
    assert_string_equal(buf_text(&out), transcript);
}

static void expect_refusal(struct slice text, const char *message)
{
    SCOPED(buf_release) struct buf out = {0};
    transcribe(text, &usual, &out);
    if (!strstr(buf_text(&out), message))
        assert_string_equal(buf_text(&out), message);
}

static void every_layout_gives_the_same_records(void **state)
{
    (void)state;
    static const char *const layouts[] = {
        "{\"a\":1}\n{\"b\":[\" x \"]}\n",
        "{\"a\":1}{\"b\":[\" x \"]}",
        "\xef\xbb\xbf{\"a\":1}\r\n\r\n  \r\n{\"b\":[\" x \"]}",
        "\xef\xbb\xbf{\"a\":1}\n\xef\xbb\xbf{\"b\":[\" x \"]}",
        "{\"a\":1}\r{\"b\":[\" x \"]}\r",
        "[{\"a\":1},{\"b\":[\" x \"]}]",
        " [\n\t{ \"a\" : 1 } ,\n {\n  \"b\": [\n \" x \" ]\n }\n]\n",
        "{\n  \"a\": 1\n}\n{\n  \"b\": [\" x \"]\n}",
    };
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        expect(layouts[i], &usual, "{\"a\":1}|{\"b\":[\" x \"]}");
        expect(layouts[i], &by_lines, "{\"a\":1}|{\"b\":[\" x \"]}");
    }
}

static void only_a_lone_array_is_a_batch(void **state)
{
    (void)state;
    expect(" [ ] ", &usual, "");
    expect("[[1],[]]", &usual, "[1]|[]");
    expect("[\"] [\",2]", &usual, "\"] [\"|2");
    expect("[1,2]\n[3]", &usual, "[1,2]|[3]");
    expect("[1, 2]", &(struct reader_options){.max_depth = 1, .array_is_record = true}, "[1,2]");
}

static void numbers_and_escapes_keep_their_spelling(void **state)
{
    (void)state;
    expect("-0 1e999 72.500 1E+2 123456789012345678901234567890 \"\\u00e9\\/\" null", &usual,
           "-0|1e999|72.500|1E+2|123456789012345678901234567890|\"\\u00e9\\/\"|null");
}

static void a_refusal_names_its_cause_and_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" \n", "the text is empty"},
        {"{\"x\":NaN}", "line 1, column 6: NaN"},
        {"{\"x\":-Infinity}", "column 6: -Infinity"},
        {"{}\r\n\r\n{\"\xc3\xa9\":1,}", "line 3, column 7: a trailing comma"},
        {"{}\r{}\r[1,]", "line 3, column 3: a trailing comma"},
        {"[{},\n]", "line 1, column 4: a trailing comma"},
        {"{\"a\":1 // it's \"one\n}", "column 8: a comment"},
        {"/* a */ {}", "column 1: a comment"},
        {"{\"item\":\"cr\xeape\"}", "column 12: bad UTF-8"},
        {"{\"a\":\"\xed\xa0\x80\"}", "column 7: bad UTF-8"},
        {"{\"a\":\"\\ud800\"}", "column 7: a lone surrogate"},
        {"{\"\\udc00\\ud800\":1}", "column 3: a lone surrogate"},
        {"{\"a\":\"C:\\users\"}", "column 9: an invalid escape"},
        {"{\"a\":\"x\ty\"}", "column 8: a tab"},
        {"{\"a\":\"x", "column 6: this string is never closed"},
        {"{\"a\":[1\n", "line 1, column 8: the JSON ends before"},
        {"{\"a\":{\"qty\":1,\"qty\":2}}", "column 15: the key \"qty\" is repeated"},
        {"{\"c\":1,\"\\u0063\":2}", "column 8: the key \"c\" is repeated"},
        {"{\"a\":0,\"b\":0,\"c\":0,\"d\":0,\"e\":0,\"f\":0,\"\":0,\"\":0}", "the key \"\" is repeated"},
        {"{'a':1}", "single quotes"},
        {"```json\n{}\n```", "code fence"},
        {"{a:1}", "expected a key"},
        {"{\"a\":01}", "malformed number"},
        {"{\"a\":1.}", "malformed number"},
        {"{\"a\":-}", "malformed number"},
        {"{\"a\":1e}", "malformed number"},
        {"{\"a\":1\"b\"}", "malformed number"},
        {"{\"a\":nullx}", "expected a JSON value"},
        {"{\"a\":\"b\"c}", "expected ',' or '}'"},
        {"{\"a\":[1}}", "expected ',' or ']'"},
        {"{\"a\":[,1]}", "expected a JSON value"},
        {"{}x", "column 3: expected a JSON value"},
        {"{},{}", "a comma after a record"},
        {"[1]]", "text after the end of the array"},
        {"[1 2]", "expected ',' or ']'"},
        {"{\"a\":[[[[[[[[]]]]]]]]}", "limits.depth (8)"},
        {"<a/>", "XML needs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(slice_of(cases[i][0]), cases[i][1]);
    expect_refusal(SLICE("\xff\xfe{\0}\0"), "UTF-16");
    expect_refusal(SLICE("{\0}\0"), "charset=utf-16le");
    expect_refusal(SLICE("\0{\0}"), "charset=utf-16be");
    expect_refusal(SLICE("{}\0"), "NUL");
}

static void a_bad_line_costs_no_other_line(void **state)
{
    (void)state;
    expect("{\"a\":\n{\"b\":1}\n{\"c\":2}", &by_lines, "<{\"a\":>|{\"b\":1}|{\"c\":2}");
    expect("{}\r\n{\"a\":\"x\r\n\"\xff\"\r\n{}", &by_lines, "{}|<{\"a\":\"x>|<\"\xff\">|{}");
    expect("{\"a\":1},\n{}}\n{}", &by_lines, "<{\"a\":1},>|<{}}>|{}");
    expect("[1,\n[2,\n{}\n", &by_lines, "<[1,>|<[2,>|{}");
    expect("{\n \"a\": [\n  {}\n ],\n}\n{}", &by_lines, "<{\n \"a\": [\n  {}\n ],\n}>|{}");
}

static void a_window_may_end_anywhere(void **state)
{
    (void)state;
    static const char record[] =
        "{\"k\":\"a, \\\"b\\\\\",\"s\":\"x,\",\"n\":[12345,true],\"\xc3\xa9\":\"{\"}";
    for (size_t shift = 0; shift < 2 * sizeof record; shift++) {
        SCOPED(buf_release) struct buf text = {0}, expected = {0}, out = {0};
        int filler = (int)(SIMD_WINDOW_BYTES + 8 - shift);
        buf_printf(&text, "[\"%0*d\",%s,%s]", filler, 0, record, record);
        buf_printf(&expected, "\"%0*d\"|%s|%s", filler, 0, record, record);
        transcribe(buf_slice(&text), &usual, &out);
        assert_true(slice_equal(buf_slice(&out), buf_slice(&expected)));
    }
}

static void a_repeat_is_found_among_a_million_keys(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf text = {0};
    buf_add_char(&text, '{');
    for (int i = 0; i < 1000000; i++) {
        buf_add_text(&text, "\"same");
        buf_add_int(&text, i);
        buf_add_text(&text, "same\":0,");
    }
    buf_add_text(&text, "\"same17same\":0}");
    expect_refusal(buf_slice(&text), "the key \"same17same\" is repeated");
}

static void memory_follows_the_record_and_not_the_batch(void **state)
{
    (void)state;
    struct budget budget = {.limit = 16 * 1024};
    struct reservation reservation = {.budget = &budget};
    SCOPED(buf_release) struct buf text = {0}, out = {0};
    for (int i = 0; i < 20000; i++)
        buf_printf(&text, "%c{\"n\": \"\\n%d\"}", i ? ',' : '[', i);
    buf_add_char(&text, ']');
    struct reader_options options = {.max_depth = 8, .reservation = &reservation};
    transcribe(buf_slice(&text), &options, &out);
    assert_true(slice_ends_with(buf_slice(&out), SLICE("|{\"n\":\"\\n19999\"}")));

    options.array_is_record = true;
    out.len = 0;
    transcribe(buf_slice(&text), &options, &out);
    assert_non_null(strstr(buf_text(&out), "limits.memory_bytes"));
    assert_int_equal(budget.used, 0);
}

static void a_compact_record_is_not_copied(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf text = {0};
    buf_add_text(&text, "\n\n{\"a\":[1,{},\"b c\"],\"d\":null} \n");
    SCOPED(reader_release) struct reader *reader = reader_open(buf_slice(&text), &usual);
    struct record record;
    struct error err;
    assert_int_equal(reader_next(reader, &record, &err), READ_RECORD);
    assert_ptr_equal(record.compact.ptr, text.ptr + 2);
    assert_int_equal(reader_line_of(reader, record.source.ptr), 3);
    assert_int_equal(reader_line_of(reader, text.ptr), 1);
}

static void nodes_hold_decoded_text_and_answer_pointers(void **state)
{
    (void)state;
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    const struct node *root = node_parse(
        &arena, SLICE("{\"a/b\":[1.50,{\"~\":\"\\u0000\\u00e9\\ud83d\\ude00\"}],\"\":true}"), 8, &err);
    assert_non_null(root);
    assert_true(slice_equal(node_text(node_at(root, SLICE("/a~1b/1/~0"))), SLICE("\0\u00e9\U0001f600")));
    assert_true(node_is_true(node_at(root, SLICE("/"))));
    assert_null(node_at(root, SLICE("/a~1b/01")));
    assert_null(node_at(root, SLICE("/a~1b/0/0")));
    assert_null(node_at(root, SLICE("/a~")));

    SCOPED(buf_release) struct buf out = {0};
    node_write(&out, root);
    assert_string_equal(buf_text(&out), "{\"a/b\":[1.50,{\"~\":\"\\u0000\u00e9\U0001f600\"}],\"\":true}");
    assert_null(node_parse(&arena, SLICE("{} {}"), 8, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_same_records),
        cmocka_unit_test(only_a_lone_array_is_a_batch),
        cmocka_unit_test(numbers_and_escapes_keep_their_spelling),
        cmocka_unit_test(a_refusal_names_its_cause_and_place),
        cmocka_unit_test(a_bad_line_costs_no_other_line),
        cmocka_unit_test(a_window_may_end_anywhere),
        cmocka_unit_test(a_repeat_is_found_among_a_million_keys),
        cmocka_unit_test(memory_follows_the_record_and_not_the_batch),
        cmocka_unit_test(a_compact_record_is_not_copied),
        cmocka_unit_test(nodes_hold_decoded_text_and_answer_pointers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
