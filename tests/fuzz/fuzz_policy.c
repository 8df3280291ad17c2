/* A policy file: read it as the server would, and edit it as `landfall key` would. */
#include "lib/config/document.h"
#include "lib/policy/policy_file.h"
#include "lib/policy/splice.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require_text_to_be(const struct buf *text, const json_t *expected)
{
    struct error err;
    json_auto_t *actual = document_parse(buf_slice(text), "edited", &err);
    if (!json_equal(actual, expected))
        abort();
}

/* An edit of the text must come to the same as that edit of the parsed document. */
static void edit(struct slice original, json_t *document)
{
    SCOPED(buf_release) struct buf text = {0};
    buf_add(&text, original);
    splice_set(&text, "admin", json_true());
    json_object_set_new(document, "admin", json_true());
    json_t *keys = json_object_get(document, "keys");
    if (json_is_array(keys)) {
        splice_set(&text, "keys/-", json_object());
        json_array_append_new(keys, json_object());
        splice_remove(&text, "keys/0");
        json_array_remove(keys, 0);
    }
    require_text_to_be(&text, document);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    struct error err;
    json_auto_t *document = document_parse(text, "acme.json", &err);
    if (!json_is_object(document))
        return 0;
    json_auto_t *copy = json_deep_copy(document);
    if (!memchr(data, 0, size))
        edit(text, copy);

    /* No input may name a file of this machine, which is also why secrets are not put in place. */
    const json_t *rules = json_object_get(document, "jwt");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        json_object_del(json_array_get(rules, i), "public_key_file");
        json_object_del(json_array_get(rules, i), "ca_file");
    }
    SCOPED(policy_release) struct policy *policy = policy_read("acme", "acme.json", document, &err);
    if (!policy)
        return 0;
    json_decref(policy_describe_grants(policy));
    networks_contain(&policy->allow_ips, &(struct address){.family = AF_INET6});
    if (policy->rate.burst && !pace_take(&(struct pace){0}, policy->rate, SECOND_NS))
        abort();
    for (size_t i = 0; i < policy->rule_count; i++)
        token_rules_overlap(&policy->rules[0], &policy->rules[i]);
    return 0;
}
