/* The JSON Schema Test Suite. Each case also checks that a refusal has a reason. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "lib/base/file.h"
#include "lib/record/reader.h"
#include "lib/schema/schema.h"

struct suite {
    struct arena arena;
    const char *part; /* a folder within each draft's */
    struct validate_options validation;
    bool bundled;
    struct schema_loader *loader, *closed_loader;
    const char *path;
    size_t cases, failures;
};

static const char *data_folder(void)
{
    const char *folder = getenv("LANDFALL_TEST_DATA");
    folder = folder ? folder : SOURCE_ROOT "/../shared/data";
    if (access(folder, R_OK) != 0) {
        print_error("NO PUBLIC TEST DATA at %s: see docs/development.md\n", folder);
        assert_null(getenv("CI"));
        skip();
    }
    return folder;
}

static bool mentions(const struct buf *text, const char *word)
{
    return memmem(text->ptr, text->len, word, strlen(word)) != NULL;
}

/* NULL for what a bundle does not promise to keep. */
static struct schema *compile(struct suite *suite, const struct node *document)
{
    SCOPED(buf_release) struct buf text = {0};
    struct error err;
    node_write(&text, document);
    if (suite->bundled && (mentions(&text, "$dynamicRef") || mentions(&text, "/metaschema-")))
        return NULL;
    struct schema *schema = schema_compile_text(suite->loader, buf_slice(&text), "/case.json", &err);
    if (schema && suite->bundled) {
        text.len = 0;
        schema_bundle(schema, &text);
        schema_unref(schema);
        schema = schema_compile_text(suite->closed_loader, buf_slice(&text), "/bundle.json", &err);
    }
    if (!schema) {
        print_error("%s: %s\n", suite->path, err.message);
        suite->failures++;
    }
    return schema;
}

static void run_group(struct suite *suite, const struct node *group)
{
    SCOPED(schema_release) struct schema *schema = compile(suite, node_member(group, SLICE("schema")));
    const struct node *cases = node_member(group, SLICE("tests"));
    if (!schema)
        return;
    NODE_EACH_CHILD (each, cases) {
        SCOPED(arena_release) struct arena arena = {0};
        struct violations why = {.arena = &arena};
        bool valid = schema_validate(schema, node_member(each, SLICE("data")), &suite->validation, &why);
        assert_int_equal(valid, why.count == 0);
        suite->cases++;
        if (valid != node_is_true(node_member(each, SLICE("valid")))) {
            print_message("%s: %.*s\n", suite->path,
                          SLICE_ARG(node_text(node_member(each, SLICE("description")))));
            suite->failures++;
        }
    }
}

static void run_folder(struct suite *suite, const char *folder)
{
    struct strings names;
    struct error err;
    assert_true(folder_list(folder, &suite->arena, &names, &err));
    for (size_t i = 0; i < names.count; i++) {
        if (!slice_ends_with(slice_of(names.items[i]), SLICE(".json")))
            continue;
        SCOPED(buf_release) struct buf text = {0};
        suite->path = path_join(&suite->arena, folder, names.items[i]);
        assert_true(file_read(suite->path, &text, &err));
        const struct node *groups = node_parse(&suite->arena, buf_slice(&text), 100, &err);
        assert_non_null(groups);
        NODE_EACH_CHILD (group, groups)
            run_group(suite, group);
    }
}

static struct suite run_suite(struct suite suite)
{
    static const char *const drafts[] = {"4", "6", "7", "2019-09", "2020-12"};
    const char *data = data_folder();
    const struct schema_mapping mappings[] = {
        {"http://localhost:1234/", path_join(&suite.arena, data, "json-schema-test-suite/remotes")},
        {"http://json-schema.org/", path_join(&suite.arena, data, "metaschemas")},
        {"https://json-schema.org/", path_join(&suite.arena, data, "metaschemas")},
    };
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        struct schema_loader_options options = {
            .mappings = mappings, .mapping_count = COUNT_OF(mappings), .strict_across_drafts = true};
        assert_true(schema_draft_parse(drafts[i], &options.draft));
        const struct schema_loader_options closed = {.draft = options.draft, .mapped_files_only = true};
        suite.loader = schema_loader_new(&options);
        suite.closed_loader = schema_loader_new(&closed);
        run_folder(&suite, arena_printf(&suite.arena, "%s/json-schema-test-suite/tests/draft%s/%s", data,
                                        drafts[i], suite.part));
        schema_loader_free(suite.loader);
        schema_loader_free(suite.closed_loader);
    }
    arena_release(&suite.arena);
    return (struct suite){.cases = suite.cases, .failures = suite.failures};
}

static void every_required_case_passes(void **state)
{
    (void)state;
    struct suite result = run_suite((struct suite){.part = "."});
    assert_int_equal(result.failures, 0);
    assert_int_equal(result.cases, 4942);
}

static void every_optional_case_passes(void **state)
{
    (void)state;
    struct suite result = run_suite((struct suite){.part = "optional"});
    assert_int_equal(result.failures, 0);
    assert_int_equal(result.cases, 644);
}

/* docs/schemas.md lists these: two kinds of idn-hostname, in each of three drafts. */
static void all_but_six_format_cases_pass(void **state)
{
    (void)state;
    struct suite result = run_suite((struct suite){.part = "optional/format", .validation.formats = true});
    assert_in_range(result.failures, 0, 6);
    assert_int_equal(result.cases, 2741);
}

static void a_bundle_needs_no_other_file_and_gives_the_same_verdicts(void **state)
{
    (void)state;
    struct suite result = run_suite((struct suite){.part = ".", .bundled = true});
    assert_int_equal(result.failures, 0);
    assert_in_range(result.cases, 4850, 4942);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_required_case_passes),
        cmocka_unit_test(every_optional_case_passes),
        cmocka_unit_test(all_but_six_format_cases_pass),
        cmocka_unit_test(a_bundle_needs_no_other_file_and_gives_the_same_verdicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
