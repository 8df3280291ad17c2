/* JSON is written here with ' for ". */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "lib/record/reader.h"
#include "lib/schema/diff/diff.h"
#include "lib/schema/shape.h"

#define DRAFT_7_URI "'$schema':'http://json-schema.org/draft-07/schema#'"

static struct arena arena;
static struct error err;
static struct buf warnings;

static int release_all(void **state)
{
    (void)state;
    arena_release(&arena);
    buf_release(&warnings);
    return 0;
}

static char *requoted(const char *text)
{
    char *copy = arena_text(&arena, slice_of(text));
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

static void keep_warning(struct reporter *reporter, bool is_error, const char *message)
{
    (void)reporter;
    assert_false(is_error);
    buf_printf(&warnings, "%s\n", message);
}

static void unref(void *schema)
{
    schema_unref(schema);
}

static const struct schema *try_compile(const char *text)
{
    const struct schema_loader_options options = {.warnings = &(struct reporter){.report = keep_warning}};
    struct schema_loader *loader = schema_loader_new(&options);
    struct schema *schema = schema_compile_text(loader, slice_of(requoted(text)), "/none/t.json", &err);
    schema_loader_free(loader);
    arena_defer(&arena, unref, schema);
    return schema;
}

static const struct schema *compile(const char *text)
{
    const struct schema *schema = try_compile(text);
    assert_string_equal(schema ? "" : err.message, "");
    return schema;
}

static const struct node *parse(const char *text)
{
    const struct node *node = node_parse(&arena, slice_of(requoted(text)), 1000, &err);
    assert_string_equal(node ? "" : err.message, "");
    return node;
}

/* Each violation as "pointer keyword: message", joined by "; ". */
static const char *judge(const char *schema, const char *record)
{
    struct violations why = {.arena = &arena};
    bool valid =
        schema_validate(compile(schema), parse(record), &(struct validate_options){.formats = true}, &why);
    assert_int_equal(valid, why.count == 0);
    SCOPED(buf_release) struct buf text = {0};
    for (const struct violation *item = why.items; item && item < why.items + why.count; item++)
        buf_printf(&text, "%s%.*s %s: %s", text.len ? "; " : "", SLICE_ARG(item->pointer), item->keyword,
                   item->message);
    return arena_text(&arena, buf_slice(&text));
}

#define assert_judged(schema, record, expected) assert_string_equal(judge(schema, record), requoted(expected))
#define assert_valid(schema, record) assert_judged(schema, record, "")
#define assert_invalid(schema, record) assert_string_not_equal(judge(schema, record), "")
#define assert_has(text, part) assert_string_equal(strstr(text, requoted(part)) ? (part) : (text), part)

/* A # in the piece stands for its number. */
static const char *repeated(const char *before, const char *piece, int count, const char *after)
{
    SCOPED(buf_release) struct buf text = {0};
    buf_add_text(&text, before);
    for (int i = 0; i < count; i++) {
        const char *mark = strchr(piece, '#');
        buf_add(&text, (struct slice){piece, mark ? (size_t)(mark - piece) : strlen(piece)});
        if (mark)
            buf_printf(&text, "%d%s", i, mark + 1);
    }
    buf_add_text(&text, after);
    return arena_text(&arena, buf_slice(&text));
}

static void numbers_are_exact_decimals(void **state)
{
    (void)state;
    assert_valid("{'items':{'multipleOf':0.01}}", "[4.35,0.07,19.99,-0.0,1e400,72.500]");
    assert_invalid("{'multipleOf':0.01}", "4.355");
    assert_valid("{'items':{'type':'integer'}}", "[7.0,7e2,1.5e1,0.0e-9,1e99999999999999999999999]");
    assert_invalid("{'type':'integer'}", "7.5");
    assert_invalid("{'type':'integer'}", "1e-99999999999999999999999");
    assert_valid("{'maximum':123456789012345678901234567890}", "1234567890123456789012345678.9e2");
    assert_invalid("{'maximum':123456789012345678901234567890}", "123456789012345678901234567890.0000001");
    assert_invalid("{'minimum':-1e1000000000}", "-1.0000000000000000000001e1000000000");
    assert_valid("{'exclusiveMinimum':0}", "1e-999999999999");
    assert_valid("{'multipleOf':1024}", "1e999999999999");
    assert_invalid("{'multipleOf':3}", "1e999999999999");
    assert_valid("{'multipleOf':1234567890123456789012345678901234567}",
                 "1234567890123456789012345678901234567001234567890123456789012345678901234567");
    assert_invalid("{'multipleOf':1234567890123456789012345678901234567}",
                   "1234567890123456789012345678901234567001234567890123456789012345678901234568");
    assert_invalid("{'enum':[9007199254740992,1,-3]}", "9007199254740993");
    assert_valid("{'items':{'enum':[100,0,-3]}}", "[1e2,-0,-3.00]");
}

static void patterns_mean_what_ecma_262_says(void **state)
{
    (void)state;
    assert_invalid("{'pattern':'^a$'}", "'a\\n'");
    assert_invalid("{'pattern':'^.$'}", "'\\u2028'");
    assert_invalid("{'pattern':'^\\\\v$'}", "'\\n'");
    assert_invalid("{'pattern':'^[\\\\S]$'}", "'\\u00a0'");
    assert_valid("{'pattern':'^[\\\\s\\\\S]{3}$'}", "'\\ufeff\\n\\ud83d\\ude00'");
    assert_valid("{'pattern':'^[\\\\w-.]+[+-\\\\d]$'}", "'a-b.c-'");
    assert_valid("{'pattern':'^\\\\ud83d\\\\ude00[^][[:]$'}", "'\\ud83d\\ude00\\n['");
    assert_valid("{'pattern':'^\\\\p{General_Category=Uppercase_Letter}\\\\p{Script=Greek}$'}",
                 "'\\u00c9\\u03b1'");
    assert_valid("{'pattern':'(?is)^(?P<x>a.)$'}", "'A\\n'");
}

static void messages_name_the_place_and_never_the_value(void **state)
{
    (void)state;
    assert_judged("{'properties':{'a/b':{'items':{'maximum':100}}}}", "{'x':[1],'a/b':[1,[2],777]}",
                  "/a~1b/2 maximum: must be at most 100");
    assert_judged("{'required':['id'],'additionalProperties':false}", "{'x':777}",
                  "/x additionalProperties: is not allowed: the schema has no such property;  required: must "
                  "have the property 'id'");
    assert_judged("{'type':['integer','null']}", "'777'", " type: must be an integer or null, not a string");
    assert_judged("{'enum':['a',1]}", "777", " enum: must be one of 'a', 1");
    assert_has(judge("{'format':'date-time'}", "'2031-04-09T08:15:00'"), "the offset is missing");
    assert_valid("{'items':{'format':'date-time'}}",
                 "['2031-04-09T08:15:00.1234567Z','2031-04-09 08:15:00+05:30']");
}

static void a_failed_choice_reports_the_branch_that_came_closest(void **state)
{
    (void)state;
    const char *tagged = "{'oneOf':[{'properties':{'kind':{'const':'a'}}},{'$ref':'#/$defs/b'}],"
                         "'$defs':{'b':{'required':['x','y'],'properties':{'kind':{'const':'b'}}}}}";
    assert_judged(tagged, "{'kind':'b'}",
                  " required: must have the property 'x';  required: must have the property 'y'");
    assert_judged(tagged, "{'kind':'c'}", "/kind enum: must be one of 'a', 'b'");
    assert_has(judge(tagged, "{'x':1,'y':1}"), "matches several");
    assert_judged(
        "{'anyOf':[{'required':['card']},{'properties':{'iban':{'type':'string'},'bic':{'type':'string'}}}]}",
        "{'iban':1,'bic':2}",
        "/iban type: must be a string, not a number; /bic type: must be a string, not a number");
    const char *optional = "{'anyOf':[{'type':'null'},{'type':'string','minLength':2}]}";
    assert_judged(optional, "'a'", " minLength: must have at least 2 characters");
    assert_judged(optional, "1", " type: must be a string or null, not a number");
    assert_judged("{'oneOf':[{'const':1},{'const':2}]}", "3", " enum: must be one of 1, 2");
}

static void a_malformed_schema_is_refused_with_its_file_and_pointer(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'properties':{'a':{'type':'strnig'}}}", "/none/t.json: /properties/a/type: must be one of"},
        {"{'required':'a'}", ": /required: must be an array"},
        {"{'required':['a',1]}", ": /required/1: must be a string"},
        {"{'properties':{'a':'string'}}", ": /properties/a: must be a schema"},
        {"{'$ref':'#/$defs/a','$defs':{'a':{'minLength':-1}}}",
         ": /$defs/a/minLength: must be a whole number"},
        {"{'multipleOf':0}", ": /multipleOf: must be more than 0"},
        {"{'maximum':1e99999999999999999999}", ": /maximum: has an exponent"},
        {"{'anyOf':[]}", ": /anyOf: must be an array of one or more"},
        {"{'items':[{}],'prefixItems':[{}]}", "must be one schema beside 'prefixItems'"},
        {"{'exclusiveMinimum':true}", ": /exclusiveMinimum: must be a number"},
        {"{'patternProperties':{'(':{}}}", ": /patternProperties/(: is not a usable regular expression"},
        {"{'$schema':'http://json-schema.org/draft-03/schema#'}", ": /$schema: is not one of the drafts"},
        {"[]", ": the root: must be a schema"},
        {"{'type':'object',}", "/none/t.json: line 1, column"},
        {"{'items':{'$ref':'#/$defs/gone'}}", ": /items/$ref: cannot resolve '#/$defs/gone'"},
        {"{'$ref':'gone.json'}", "/none/gone.json"},
        {"{'$ref':'https://example.com/a.json'}", "no URL is fetched"},
        {"{'$ref':'#/title','title':'a'}", "is not a schema"},
        {"{'$ref':'#'}", ": the root: is in a $ref loop"},
        {"{'items':{'$ref':'#/$defs/a'},'$defs':{'a':{'anyOf':[true,{'$ref':'#/$defs/"
         "b'}]},'b':{'not':{'$ref':'#/$defs/a'}}}}",
         ": /$defs/a: is in a $ref loop"},
        {"{'nullable':true,'allOf':[{'$ref':'#'}]}", "is in a $ref loop"},
        {"{'$dynamicAnchor':'a','$dynamicRef':'#a'}", "is in a $ref loop"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(try_compile(cases[i][0]));
        assert_int_equal(err.kind, ERROR_CONFIG);
        assert_has(err.message, cases[i][1]);
    }
}

static void what_is_ignored_is_warned_of(void **state)
{
    (void)state;
    compile("{'x-owner':1,'format':'int64','properties':{'requried':{'default':{'odd':1}}}}");
    assert_int_equal(warnings.len, 0);
    compile("{" DRAFT_7_URI ",'titel':'a','owner':1,'format':'semver','items':{'$ref':'#','maxItems':1}}");
    assert_has(buf_text(&warnings),
               "/none/t.json: /titel: unknown keyword 'titel' is ignored; did you mean 'title'?");
    assert_has(buf_text(&warnings), "/owner: unknown keyword 'owner' is ignored");
    assert_has(buf_text(&warnings), "/format: unknown format 'semver'");
    assert_has(buf_text(&warnings), "/items/maxItems: is ignored beside '$ref'");
}

static void work_that_runs_away_refuses_the_record(void **state)
{
    (void)state;
    const char *almost = repeated("'", "a", 40, "!'");
    assert_has(judge("{'pattern':'^(a+)+$'}", almost), "within the work limit");
    assert_has(judge("{'not':{'pattern':'^(a+)+$'}}", almost), "within the work limit");
    assert_has(judge("{'pattern':'[a-z]+[a-z0-9]{2}[!?]'}", repeated("'", "a", 200000, "'")),
               "within the work limit");
    const char *nest = repeated("", "[", 60, repeated("", "]", 60, ""));
    assert_has(judge("{'oneOf':[{'items':{'$ref':'#'}},{'items':{'$ref':'#'},'contains':false}]}", nest),
               "within the work limit");
    const char *deep = repeated("", "[", 900, repeated("", "]", 900, ""));
    assert_valid("{'items':{'$ref':'#'}}", deep);
    assert_has(judge("{'allOf':[{'allOf':[{'allOf':[{'items':{'$ref':'#'}}]}]}]}", deep),
               "nested too deeply");
}

/* Quadratic work on any of these would take minutes. */
static void large_honest_records_stay_within_the_limits(void **state)
{
    (void)state;
    assert_valid("{'pattern':'^(a|b)*$'}", repeated("'", "ab", 200000, "'"));
    const char *prose = repeated("'", "wow ", 5000, "w7x'");
    assert_valid(repeated("{'pattern':'", "w#x|", 200, "zz'}"), prose);
    assert_valid(repeated("{'pattern':'", "w#x|", 3000, "zz'}"), prose);
    assert_valid("{'uniqueItems':true}", repeated("[", "{'id':#},", 100000, "0]"));
    assert_has(judge("{'uniqueItems':true}", repeated("[", "#,", 100000, "5e1]")), "item 100000 repeats");
    const char *members = repeated("", "'k#':1,", 100000, "");
    assert_invalid("{'uniqueItems':true}", arena_printf(&arena, "[{%s'z':1},{'z':1.0,%.*s}]", members,
                                                        (int)strlen(members) - 1, members));
    assert_valid(
        "{'anyOf':[{'patternProperties':{'^k':true}}],'required':['z'],'unevaluatedProperties':{'const':2}}",
        arena_printf(&arena, "{%s'z':2}", members));
    assert_valid(repeated("{'items':{'oneOf':[", "{'const':#},", 2000, "false]}}"),
                 repeated("[", "#,", 300, "1]"));
}

#ifdef __SANITIZE_ADDRESS__
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *));
static size_t allocations;

static void count_allocation(const volatile void *block, size_t size)
{
    (void)block;
    (void)size;
    allocations++;
}

static void ignore_release(const volatile void *block)
{
    (void)block;
}
#endif

static void a_valid_record_costs_no_allocation(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    const struct schema *schema =
        compile("{'oneOf':[{'required':['x']},{'properties':{'a':{'pattern':'^u','format':'email'},"
                "'b':{'uniqueItems':true,'items':{'multipleOf':0.5}}}}],'unevaluatedProperties':false}");
    const struct node *record = parse(repeated("{'a':'u@example.com','b':[", "#,", 50, "0.5]}"));
    const struct validate_options options = {.formats = true};
    struct violations why = {.arena = &arena};
    assert_true(schema_validate(schema, record, &options, &why)); /* the thread's first match sets it up */
    __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_release);
    assert_true(schema_validate(schema, record, &options, &why));
    assert_int_equal(allocations, 0);
    assert_false(schema_validate(schema, parse("{'c':1}"), &options, &why));
    assert_int_not_equal(allocations, 0);
#else
    skip();
#endif
}

static void a_shape_looks_through_references_and_choices(void **state)
{
    (void)state;
    struct shape *root = shape_of_schema(
        compile("{'allOf':[{'$ref':'#/$defs/"
                "a'}],'patternProperties':{'^n':{'enum':[1,2]}},'$defs':{'a':{'type':'object',"
                "'properties':{'kids':{'anyOf':[{'type':'null'},{'type':'array','prefixItems':[{'type':'"
                "number'}],'items':{'$ref':'#'}}]}}}}}"),
        &arena);
    struct shape *kids = shape_of_member(root, SLICE("kids"));
    assert_int_equal(shape_types(root), TYPE_OBJECT);
    assert_int_equal(shape_types(kids), TYPE_NULL | TYPE_ARRAY);
    assert_int_equal(shape_types(shape_of_item(kids, 0)), TYPE_NUMBER);
    assert_ptr_equal(shape_of_member(shape_of_item(kids, 7), SLICE("kids")), kids);
    assert_int_equal(shape_types(shape_of_member(root, SLICE("n1"))), TYPE_INTEGER);
    assert_true(shape_declares(root, SLICE("kids")) && !shape_declares(root, SLICE("n1")));
    assert_null(shape_of_member(root, SLICE("other")));
}

/* Each change as "pointer sender/reader", joined by "; ". */
static const char *changes(const char *before, const char *after)
{
    static const char *const names[] = {[RISK_NO] = "no", [RISK_UNKNOWN] = "unknown", [RISK_YES] = "yes"};
    SCOPED(buf_release) struct buf text = {0};
    for (const struct schema_change *each = schema_diff(compile(before), compile(after), &arena); each;
         each = each->next)
        buf_printf(&text, "%s%s %s/%s", text.len ? "; " : "", each->pointer, names[each->sender],
                   names[each->reader]);
    return arena_text(&arena, buf_slice(&text));
}

static void a_diff_says_whom_each_change_can_break(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"{'type':['string','null'],'maxLength':3}",
         "{'title':'t','anyOf':[{'$ref':'#/$defs/"
         "s'},{'type':'null'}],'$defs':{'s':{'type':'string','maxLength':3}}}",
         ""},
        {"{'enum':[1,2]}", "{'type':'integer','enum':[2.0,1]}", ""},
        {"{'type':'integer'}", "{'type':'number'}", " no/yes"},
        {"{'type':'integer'}", "{'type':'string'}", " yes/yes"},
        {"{'enum':['a','b']}", "{'enum':['b','c']}", " yes/no;  no/yes"},
        {"{'items':{'maximum':5}}", "{'items':{'exclusiveMaximum':5}}", "/* yes/no"},
        {"{'multipleOf':0.1}", "{'multipleOf':0.01}", " no/yes"},
        {"{'pattern':'a'}", "{'pattern':'b'}", " unknown/unknown"},
        {"{}", "{'format':'date'}", " yes/no"},
        {"{}", "{'properties':{'a':{'type':'string'}}}", "/a no/no"},
        {"{}", "{'properties':{'a':{}},'required':['a']}", "/a yes/no"},
        {"{'required':['a']}", "{}", "/a no/yes"},
        {"{'properties':{'a':{'type':'string'}}}", "{}", "/a no/yes"},
        {"{'properties':{'a':{}},'additionalProperties':false}", "{'additionalProperties':false}",
         "/a yes/no"},
        {"{'additionalProperties':{'type':'number'}}",
         "{'properties':{'a':{'type':'integer'}},'additionalProperties':{'type':'number'}}", "/a yes/no"},
        {"{}", "{'additionalProperties':false}", "/* yes/no"},
        {"{'not':{'minimum':1}}", "{'not':{'minimum':2}}", " unknown/unknown"},
        {"{'items':{'$ref':'#'},'maxItems':2}", "{'items':{'$ref':'#'},'maxItems':3}", " no/yes"},
        {"{'oneOf':[{'minimum':9},{'maximum':1}]}", "{'oneOf':[{'minimum':0},{'maximum':1}]}",
         " unknown/yes"},
        {"{'oneOf':[{'type':'object','required':['k'],'properties':{'k':{'const':1}}},{'type':'object','"
         "required':['k'],'properties':{'k':{'const':2}}}]}",
         "{'oneOf':[{'type':'object','required':['k'],'properties':{'k':{'const':3}}},{'type':'object','"
         "required':['k'],'properties':{'k':{'const':2}}},"
         "{'type':'object','required':['k','v'],'properties':{'k':{'const':1}}}]}",
         "/v yes/no;  no/yes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(changes(cases[i][0], cases[i][1]), cases[i][2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_exact_decimals),
        cmocka_unit_test(patterns_mean_what_ecma_262_says),
        cmocka_unit_test(messages_name_the_place_and_never_the_value),
        cmocka_unit_test(a_failed_choice_reports_the_branch_that_came_closest),
        cmocka_unit_test(a_malformed_schema_is_refused_with_its_file_and_pointer),
        cmocka_unit_test(what_is_ignored_is_warned_of),
        cmocka_unit_test(work_that_runs_away_refuses_the_record),
        cmocka_unit_test(large_honest_records_stay_within_the_limits),
        cmocka_unit_test(a_valid_record_costs_no_allocation),
        cmocka_unit_test(a_shape_looks_through_references_and_choices),
        cmocka_unit_test(a_diff_says_whom_each_change_can_break),
    };
    return cmocka_run_group_tests(tests, NULL, release_all);
}
