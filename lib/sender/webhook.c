/* The schemes, and a policy's entry for one. */
#include "lib/sender/webhook.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/record/node.h"
#include "lib/sender/form.h"

static bool greet_github(const struct message *message, const char *method, struct greeting *out)
{
    (void)method, (void)out;
    return slice_equal(first_header(message->headers, "X-GitHub-Event"), SLICE("ping"));
}

static bool greet_slack(const struct message *message, const char *method, struct greeting *out)
{
    (void)method;
    json_auto_t *body = json_loadb(message->body.ptr, message->body.len, 0, NULL);
    if (strcmp(document_string(body, "type"), "url_verification") != 0)
        return false;
    out->body = json_pack("{s:s}", "challenge", document_string(body, "challenge"));
    return true;
}

enum scheme_name { STANDARD, GITHUB, STRIPE, SHOPIFY, SLACK, ANY_HMAC };

static const char *const scheme_names[] = {"standard", "github", "stripe", "shopify", "slack", "hmac", NULL};

// clang-format off
static const struct scheme schemes[] = {
    [STANDARD] = {
        {"standard", .id_headers = "webhook-id svix-id", .retries_for_ms = 4 * DAY_MS},
        .header = "webhook-signature svix-signature", .prefix = "v1,", .encoding = AS_BASE64,
        .signed_text = "{id}.{timestamp}.{body}", .timestamp_header = "webhook-timestamp svix-timestamp",
        .secret_encoding = SECRET_BASE64, .takes_challenge = true},
    [GITHUB] = {
        {"github", .greet = greet_github, .unwrap = form_unwrap, .id_headers = "X-GitHub-Delivery",
         .retries_for_ms = 3 * DAY_MS},
        .header = "X-Hub-Signature-256", .prefix = "sha256=", .signed_text = "{body}"},
    [STRIPE] = { /* an event counts the endpoints that still lack it, in "pending_webhooks" */
        {"stripe", .id_pointer = "/id", .records_may_change = true, .retries_for_ms = 3 * DAY_MS},
        .header = "Stripe-Signature", .prefix = "v1=", .signed_text = "{timestamp}.{body}",
        .timestamp_prefix = "t="},
    [SHOPIFY] = {
        {"shopify", .id_headers = "X-Shopify-Webhook-Id Shopify-Webhook-Id", .retries_for_ms = 2 * DAY_MS},
        .header = "X-Shopify-Hmac-Sha256 Shopify-Hmac-Sha256", .encoding = AS_BASE64, .signed_text = "{body}"},
    [SLACK] = {
        {"slack", .greet = greet_slack, .unwrap = form_unwrap, .id_pointer = "/event_id",
         .retries_for_ms = DAY_MS},
        .header = "X-Slack-Signature", .prefix = "v0=", .signed_text = "v0:{timestamp}:{body}",
        .timestamp_header = "X-Slack-Request-Timestamp"},
    [ANY_HMAC] = {{"hmac", .unwrap = form_unwrap, .retries_for_ms = 7 * DAY_MS}},
};
// clang-format on

const struct scheme *scheme_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (strcmp(schemes[i].sender.name, name) == 0)
            return &schemes[i];
    return NULL;
}

struct entry_form {
    enum scheme_name scheme;
    const char *secret, *id;
};

static const struct option_spec entry_options[] = {
    {OPTION(struct entry_form, scheme, OPTION_CHOICE), .choices = scheme_names, .required = true,
     .help = "How the [sender](senders.md#signed-webhooks) signs."},
    {OPTION(struct entry_form, secret, OPTION_STRING), .required = true,
     .help = "As the sender shows it. Give it as `${NAME}` or `${file:PATH}`."},
    {OPTION(struct entry_form, id, OPTION_STRING), .help = "The entry's name in the log and in `key list`."},
    {0},
};

static const struct option_spec hmac_options[] = {
    {OPTION(struct scheme, header, OPTION_STRING),
     .help = "For `hmac`, which needs it: the header with the signature."},
    {OPTION(struct scheme, prefix, OPTION_STRING),
     .help = "For `hmac`: what stands before the signature, such as `sha256=`."},
    {OPTION(struct scheme, encoding, OPTION_CHOICE), .choices = (const char *const[]){"hex", "base64", NULL},
     .fallback = "hex", .help = "For `hmac`: how the signature is written."},
    {OPTION_AS("signed", struct scheme, signed_text, OPTION_STRING), .fallback = "{body}",
     .help = "For `hmac`: the text that is signed, with `{body}`, `{timestamp}` and `{id}` in it."},
    {OPTION(struct scheme, algorithm, OPTION_CHOICE),
     .choices = (const char *const[]){"sha256", "sha512", "sha1", NULL}, .fallback = "sha256",
     .help = "For `hmac`: its hash."},
    {OPTION(struct scheme, secret_encoding, OPTION_CHOICE),
     .choices = (const char *const[]){"text", "base64", NULL}, .fallback = "text",
     .help = "For `hmac`: whether the secret is the key, or the key in base64."},
    {OPTION(struct scheme, timestamp_header, OPTION_STRING),
     .help = "For `hmac`: the header with the time, in seconds, milliseconds or RFC 3339."},
    {OPTION(struct scheme, timestamp_prefix, OPTION_STRING),
     .help = "For `hmac`: what stands before the time, such as `t=`, if that is in the signature's header."},
    {OPTION_AS("id_header", struct scheme, sender.id_headers, OPTION_STRING),
     .help = "For `hmac`: the header that stays the same when a delivery is retried."},
    {OPTION_AS("id_pointer", struct scheme, sender.id_pointer, OPTION_STRING),
     .help = "For `hmac`: a JSON Pointer to such an id in the body."},
    {0},
};
DESCRIBE_OPTIONS(hmac_options, "policy.webhooks.[]");
DESCRIBE_OPTIONS(entry_options, "policy.webhooks.[]");

static bool check_header(const struct option_scope *scope, const char *key, const char *name,
                         struct error *err)
{
    return !name || (name[0] && !strpbrk(name, " \t:")) ||
           option_fail(scope, key, err, "must be a header's name alone");
}

static bool check_signed_text(const struct option_scope *scope, const struct scheme *scheme,
                              struct error *err)
{
    const char *text = scheme->signed_text;
    for (const char *brace = text; (brace = strchr(brace, '{')); brace++)
        if (!slice_in_words((struct slice){brace, strcspn(brace, "}")}, "{body {timestamp {id",
                            slice_equal) ||
            !strchr(brace, '}'))
            return option_fail(scope, "signed", err, "may hold only {body}, {timestamp} and {id} in braces");
    if (!strstr(text, "{body}"))
        return option_fail(scope, "signed", err, "must hold {body}, or anyone could change the records");
    if (strstr(text, "{id}") && !scheme->sender.id_headers)
        return option_fail(scope, "signed", err, "holds {id}, so \"id_header\" is needed");
    int sources = (scheme->timestamp_header != NULL) + (scheme->timestamp_prefix != NULL);
    if (strstr(text, "{timestamp}"))
        return sources == 1 ||
               option_fail(
                   scope, "signed", err,
                   "holds {timestamp}, so one of \"timestamp_header\" and \"timestamp_prefix\" is needed");
    return !sources || option_fail(scope, "signed", err,
                                   "must hold {timestamp}, since a time that is not signed proves nothing");
}

static bool read_hmac(const struct option_scope *scope, json_t *settings, struct scheme *scheme,
                      struct error *err)
{
    if (!options_read(scope, settings, hmac_options, scheme, err))
        return false;
    if (!scheme->header)
        return option_fail(scope, "header", err, "is required: name the header that has the signature");
    if (scheme->sender.id_pointer && !pointer_is_valid(slice_of(scheme->sender.id_pointer)))
        return option_fail(scope, "id_pointer", err, "must be a JSON Pointer, such as \"/id\"");
    return check_header(scope, "header", scheme->header, err) &&
           check_header(scope, "timestamp_header", scheme->timestamp_header, err) &&
           check_header(scope, "id_header", scheme->sender.id_headers, err) &&
           check_signed_text(scope, scheme, err);
}

static bool read_key(const struct option_scope *scope, const char *secret, struct webhook *webhook,
                     struct error *err)
{
    SCOPED(buf_release) struct buf decoded = {0};
    struct slice key = slice_trim(slice_of(secret));
    if (webhook->scheme.secret_encoding == SECRET_BASE64) {
        slice_take(&key, SLICE("whsec_"));
        if (!base64_decode(&decoded, key))
            return option_fail(scope, "secret", err, "must be base64, with or without \"whsec_\" before it");
        key = buf_slice(&decoded);
    }
    webhook->key = (struct slice){arena_text(scope->arena, key), key.len};
    return key.len || option_fail(scope, "secret", err, "is empty, so anyone could sign");
}

bool webhook_read(const struct option_scope *scope, json_t *entry, const char *place, struct webhook *out,
                  struct error *err)
{
    struct entry_form form = {.id = place};
    json_t *rest;
    if (!options_read_some(scope, entry, entry_options, &form, &rest, err))
        return false;
    *out = (struct webhook){form.id, schemes[form.scheme]};
    if (form.scheme != ANY_HMAC && json_object_size(rest))
        return option_fail(scope, json_object_iter_key(json_object_iter(rest)), err,
                           "is no setting of the scheme \"%s\", which takes only \"secret\" and \"id\"",
                           scheme_names[form.scheme]);
    return (form.scheme != ANY_HMAC || read_hmac(scope, rest, &out->scheme, err)) &&
           read_key(scope, form.secret, out, err);
}
