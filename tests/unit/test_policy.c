/* What turns on the clock, or on many combinations, and so is no scenario. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "lib/policy/guard_private.h"
#include "lib/policy/splice.h"
#include "lib/policy/token_cache.h"
#include "tests/unit/scratch.h"

/* The SHA-256 of "abc". */
#define KEYS \
    "'keys':[{'id':'k1','sha256':'BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD'}]"
#define JWKS "'issuer':'i','jwks_url':'https://login.example/keys'"

struct rig {
    char folder[32];
    struct arena arena;
    struct state state;
    struct guard *guard;
    struct policy_set *set;
    struct reporter reporter;
    struct caller caller;
    struct error err;
};

static int set_up(void **state)
{
    struct rig *rig = *state = must_alloc(sizeof *rig);
    *rig = (struct rig){.folder = "/tmp/landfall-policy-XXXXXX"};
    rig->state.folder = mkdtemp(rig->folder);
    rig->guard = guard_new(&(struct guard_config){.state = &rig->state}, &rig->err);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    policy_set_unref(rig->set);
    guard_free(rig->guard);
    arena_release(&rig->arena);
    int status = scratch_remove(rig->folder);
    free(rig);
    return status;
}

/* Writes a policy, with ' for ", and reloads. */
static void put(struct rig *rig, const char *client, const char *policy)
{
    char *text = arena_text(&rig->arena, slice_of(policy));
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    const char *path = arena_printf(&rig->arena, "%s/%s.json", rig->folder, client);
    assert_true(file_replace(path, slice_of(text), 0600, &rig->err));
    rig->reporter = (struct reporter){0};
    struct policy_set *set = policy_set_load(rig->folder, rig->set, &rig->reporter);
    guard_adopt(rig->guard, set);
    policy_set_unref(rig->set);
    rig->set = set;
}

static struct instant after(struct instant start, int64_t duration_ms)
{
    return (struct instant){start.wall_ms + duration_ms, start.steady_ns + duration_ms * 1000000};
}

static const char *verdict_at(struct rig *rig, struct instant now)
{
    struct attempt attempt = {.headers = {&(struct field){"X-API-Key", "abc"}, 1}};
    attempt_read(&attempt, NULL);
    enum admission admission = guard_admit_at(rig->guard, rig->set, &attempt, now, &rig->caller, &rig->err);
    return admission == ADMITTED ? "admitted" : rig->caller.refusal;
}

static void a_broken_policy_suspends_its_client_five_minutes_after_it_broke(void **state)
{
    struct rig *rig = *state;
    put(rig, "acme", "{" KEYS "}");
    struct instant before = instant_now();
    put(rig, "acme", "{" KEYS ",}");
    struct instant broken = instant_now();
    while (clock_steady_ms() <= broken.steady_ns / 1000000)
        continue; /* so that a grace which began again would show */
    put(rig, "acme", "{" KEYS ",'grnats': {}}");
    assert_int_equal(rig->reporter.errors, 1);
    assert_string_equal(verdict_at(rig, after(before, 5 * MINUTE_MS - 1)), "admitted");
    assert_string_equal(verdict_at(rig, after(broken, 5 * MINUTE_MS)), "client_suspended");
    assert_int_equal(rig->err.kind, ERROR_UNAUTHENTICATED);
    put(rig, "acme", "{" KEYS "}");
    assert_string_equal(verdict_at(rig, after(broken, DAY_MS)), "admitted");
}

static void a_rate_gives_its_burst_and_then_its_pace(void **state)
{
    struct rig *rig = *state;
    put(rig, "acme", "{" KEYS ",'rate':{'per_second':100,'burst':200}}");
    struct instant start = instant_now();
    int admitted = 0;
    for (int64_t ms = 0; ms <= 10 * SECOND_MS; ms++)
        admitted += strcmp(verdict_at(rig, after(start, ms)), "admitted") == 0;
    assert_int_equal(admitted, 200 + 10 * 100);
    assert_string_equal(verdict_at(rig, after(start, HOUR_MS)), "admitted");
    assert_string_equal(rig->caller.allowance.policy, "\"requests\";q=200;w=2");
    assert_string_equal(rig->caller.allowance.state, "\"requests\";r=199;t=1");
}

static void a_raised_rate_holds_at_once(void **state)
{
    struct rig *rig = *state;
    struct instant now = instant_now();
    put(rig, "acme", "{" KEYS ",'rate':{'per_second':0.001}}");
    assert_string_equal(verdict_at(rig, now), "admitted");
    assert_string_equal(verdict_at(rig, now), "rate_exceeded");
    put(rig, "acme", "{" KEYS ",'rate':{'per_second':'10'}}");
    assert_string_equal(verdict_at(rig, now), "admitted");
}

static void a_quota_starts_afresh_at_midnight_and_yesterday_refunds_nothing(void **state)
{
    struct rig *rig = *state;
    put(rig, "acme", "{" KEYS ",'quota':{'records_per_day':10}}");
    struct instant late = {.wall_ms = 20000 * DAY_MS - 1500};
    assert_string_equal(verdict_at(rig, late), "admitted");
    struct caller yesterday = rig->caller, today = rig->caller;
    assert_int_equal(quota_take(&yesterday, 10, late, false, &rig->err), ADMITTED);
    assert_int_equal(quota_take(&today, 1, late, false, &rig->err), ADMISSION_REFUSED);
    assert_int_equal(today.allowance.retry_after_s, 2);
    assert_int_equal(quota_take(&today, 10, after(late, 1500), false, &rig->err), ADMITTED);
    guard_return_quota(rig->guard, &yesterday, 10);
    assert_int_equal(quota_take(&today, 1, after(late, 1500), false, &rig->err), ADMISSION_REFUSED);
}

static void names_that_differ_only_in_case_are_both_refused(void **state)
{
    struct rig *rig = *state;
    put(rig, "Acme", "{");
    put(rig, "Bolt", "{}");
    put(rig, "acme", "{" KEYS "}");
    assert_int_equal(rig->reporter.errors, 2);
    assert_int_equal(policy_set_count(rig->set), 1);
}

static void a_doubtful_policy_is_an_error(void **state)
{
    static const char *const policies[] = {
        "[]",
        "{'admin':'yes'}",
        "{'keys':{}}",
        "{'keys':[{'id':'k','sha256':'abc'}]}",
        "{'jwt':{}}",
        "{'grants':{'meal':['admin']}}",
        "{'grants':{'me*':['write']}}",
        "{'allow_ips':['192.0.2.0/33']}",
        "{'allow_ips':['192.0.2.0/']}",
        "{'allow_ips':['::/-1']}",
        "{'allow_ips':['']}",
        "{'allow_ips':null}",
        "{'allow_ips':['example.com']}",
        "{'rate':{}}",
        "{'rate':{'per_second':0}}",
        "{'rate':{'per_second':0.00001,'burst':1000000000}}",
        "{'quota':{'records_per_day':-1}}",
    };
    struct rig *rig = *state;
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        put(rig, "acme", policies[i]);
        assert_string_equal(rig->reporter.errors && !policy_set_count(rig->set) ? "" : policies[i], "");
    }
}

static void rules_that_could_match_one_token_are_reported(void **state)
{
    static const struct {
        const char *first, *second;
        size_t errors, warnings;
    } cases[] = {
        {"'a','subject':'*'", "['b','a'],'subject':'*'", .errors = 1},
        {"'a','subject':'x'", "'a','subject':'x'", .errors = 1},
        {"'a','subject':'x'", "'a','subject':'*'", .errors = 1},
        {"'a','claims':{'azp':'x'}", "'a','claims':{'appid':'y'}", .errors = 1},
        {"'a','subject':'*'", "'b','subject':'*'", .warnings = 1},
        {"'a','claims':{'roles':'x'}", "'a','claims':{'roles':'y'}", .warnings = 1},
        {"'a','subject':'x'", "'a','subject':'y'"},
        {"'a','claims':{'azp':'x'}", "'a','claims':{'azp':'y'}"},
        {"'a','subject':'*','algorithms':'RS256'", "'a','subject':'*','algorithms':'ES256'"},
    };
    struct rig *rig = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put(rig, "one", arena_printf(&rig->arena, "{'jwt':[{" JWKS ",'audience':%s}]}", cases[i].first));
        put(rig, "two", arena_printf(&rig->arena, "{'jwt':[{" JWKS ",'audience':%s}]}", cases[i].second));
        assert_int_equal(rig->reporter.errors, cases[i].errors);
        assert_int_equal(rig->reporter.warnings, cases[i].warnings);
    }
}

static void the_token_cache_is_bounded_and_keeps_the_newest(void **state)
{
    (void)state;
    enum { TOKENS = 50000, BOUND = 16384 };
    SCOPED(heap_release) struct token_cache *cache = token_cache_new();
    struct rule_holder holder = {0};
    struct token_basis basis = {.policies = 1};
    for (int i = 0; i < TOKENS; i++) {
        memcpy(basis.token.bytes, &i, sizeof i);
        token_cache_add(cache, &basis, &holder, 1000);
    }
    int found = 0;
    for (int i = 0; i < TOKENS; i++) {
        memcpy(basis.token.bytes, &i, sizeof i);
        found += token_cache_find(cache, &basis, 999) != NULL;
    }
    assert_in_range(found, BOUND / 2, BOUND);
    assert_ptr_equal(token_cache_find(cache, &basis, 999), &holder);
    assert_null(token_cache_find(cache, &basis, 1000));
    assert_null(token_cache_find(cache, &(struct token_basis){basis.token, 2, 0}, 999));
    assert_null(token_cache_find(cache, &(struct token_basis){basis.token, 1, 1}, 999));
}

static void a_splice_changes_nothing_else(void **state)
{
    (void)state;
    static const struct {
        const char *before, *path, *after;
        bool removes;
    } cases[] = {
        {"{ }\n", "a", "{\n  \"a\": true\n}\n"},
        {"{\"a\":[]}", "a/-", "{\"a\":[\n    true\n  ]}"},
        {"{\"b\":1.50}", "a", "{\"b\":1.50, \"a\": true}"},
        {"{\"b\":{\"a\":1},\"\\u0061\" : 1e2 }", "a", "{\"b\":{\"a\":1},\"\\u0061\" : true }"},
        {"[\n 1,\n 2,\n 3\n]", "0", "[\n 2,\n 3\n]", true},
        {"[\n 1,\n 2,\n 3\n]", "1", "[\n 1,\n 3\n]", true},
        {"[\n 1,\n 2,\n 3\n]", "2", "[\n 1,\n 2\n]", true},
        {"[\n \"]\"\n]", "0", "[]", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(buf_release) struct buf text = {0};
        buf_add_text(&text, cases[i].before);
        if (cases[i].removes)
            splice_remove(&text, cases[i].path);
        else
            splice_set(&text, cases[i].path, json_true());
        assert_string_equal(buf_text(&text), cases[i].after);
    }
}

#define ON_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_RIG(a_broken_policy_suspends_its_client_five_minutes_after_it_broke),
        ON_RIG(a_rate_gives_its_burst_and_then_its_pace),
        ON_RIG(a_raised_rate_holds_at_once),
        ON_RIG(a_quota_starts_afresh_at_midnight_and_yesterday_refunds_nothing),
        ON_RIG(names_that_differ_only_in_case_are_both_refused),
        ON_RIG(a_doubtful_policy_is_an_error),
        ON_RIG(rules_that_could_match_one_token_are_reported),
        cmocka_unit_test(the_token_cache_is_bounded_and_keeps_the_newest),
        cmocka_unit_test(a_splice_changes_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
