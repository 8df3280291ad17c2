#include "lib/client/scenario.h"

#include <stdio.h>

#include "lib/base/encode.h"
#include "lib/client/rewrap.h"
#include "lib/config/document.h"
#include "lib/record/reader.h"

enum { MAX_EXAMPLE_DEPTH = 256 };

static const struct node *nth_child(const struct node *parent, size_t index)
{
    const struct node *child = parent + 1;
    for (index %= parent->length; index; index--)
        child += child->span;
    return child;
}

static const char *make_valid(const struct subject *subject, const struct node *example, struct buf *body)
{
    (void)subject;
    node_write(body, example);
    return NULL;
}

static const char *make_malformed(const struct subject *subject, const struct node *example, struct buf *body)
{
    make_valid(subject, example, body);
    if (example->type == NODE_OBJECT || example->type == NODE_ARRAY)
        body->len--;
    else
        buf_add_char(body, '}');
    return NULL;
}

/* Formats are left out, as the table may not assert them. */
static bool is_refused(const struct subject *subject, const struct buf *body)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    const struct node *record = node_parse(&arena, buf_slice(body), MAX_EXAMPLE_DEPTH, &err);
    return record && !schema_validate(subject->schema, record, &(struct validate_options){0}, NULL);
}

/* Removes each member in turn, or gives it another type, until the schema minds. */
static bool spoil_member(const struct subject *subject, const struct node *example, bool removes,
                         struct buf *body)
{
    for (size_t i = 0; example->type == NODE_OBJECT && i < example->length; i++) {
        const struct node *member = nth_child(example, subject->round + i);
        const char *other_type = member->type == NODE_STRING ? "12345" : "\"wrong type\"";
        buf_add_char(body, '{');
        NODE_EACH_CHILD (each, example) {
            if (each == member && removes)
                continue;
            json_add_key(body, node_key(each));
            if (each == member)
                buf_add_text(body, other_type);
            else
                node_write(body, each);
        }
        buf_add_char(body, '}');
        if (is_refused(subject, body))
            return true;
        body->len = 0;
    }
    return false;
}

static const char *make_missing_field(const struct subject *subject, const struct node *example,
                                      struct buf *body)
{
    return spoil_member(subject, example, true, body) ? NULL : "the schema requires no field";
}

static const char *make_wrong_type(const struct subject *subject, const struct node *example,
                                   struct buf *body)
{
    if (spoil_member(subject, example, false, body))
        return NULL;
    buf_add_text(body, example->type == NODE_STRING ? "12345" : "\"wrong type\"");
    return is_refused(subject, body) ? NULL : "the schema fixes no type";
}

const struct scenario scenarios[] = {
    {"valid", 200, make_valid},
    {"malformed", 400, make_malformed},
    {"missing-field", 422, make_missing_field},
    {"wrong-type", 422, make_wrong_type},
    {"too-large", 413, make_valid},
    {"wrong-key", 401, make_valid},
    {0},
};

bool scenario_try(const struct scenario *scenario, const struct send_client *client,
                  const struct subject *subject, struct trial *trial, struct error *err)
{
    const struct node *examples = node_member(schema_document(subject->schema), SLICE("examples"));
    SCOPED(buf_release) struct buf body = {0};
    bool has_examples = examples && examples->type == NODE_ARRAY && examples->length;
    *trial = (struct trial){
        .skipped = has_examples ? scenario->make_body(subject, nth_child(examples, subject->round), &body)
                                : "the schema has no \"examples\""};
    if (trial->skipped)
        return true;

    SCOPED(buf_release) struct buf wrapped = {0};
    if (subject->records)
        rewrap_record(&(struct envelope){subject->records}, subject->schema, buf_slice(&body), NULL,
                      &wrapped);

    struct send_client caller = *client;
    struct send_request request = {.table = subject->table,
                                   .content_type = "application/json",
                                   .body = buf_slice(subject->records ? &wrapped : &body)};
    if (scenario->status == 401)
        caller.credential = "X-API-Key: simulated-wrong-key";
    /* The gateway refuses by the declared size, so there is no need to make and move that many bytes. */
    if (scenario->status == 413)
        request.declared_bytes = subject->body_bytes + 1;

    SCOPED(send_reply_release) struct send_reply reply = {0};
    if (!send_post(&caller, &request, &reply, err))
        return false;
    trial->status = reply.status;
    trial->passed = (reply.status == 202 ? 200 : reply.status) == scenario->status;
    snprintf(trial->detail, sizeof trial->detail, "%s", document_string(reply.json, "detail"));
    return true;
}
