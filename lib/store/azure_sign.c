/* Azure's signatures: on each request, and on download links. */
#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/store/azure.h"

#define DELEGATION_LIFE_MS (7 * DAY_MS - HOUR_MS) /* a week is the most, by the service's clock */
#define DELEGATION_REUSE_MS HOUR_MS
#define CLOCK_SKEW_MS (15 * MINUTE_MS)

static const char *signature_of(struct slice key, const struct buf *text, struct arena *arena)
{
    SCOPED(buf_release) struct buf encoded = {0};
    struct digest digest = hmac_sha256(key, buf_slice(text));
    base64_encode(&encoded, digest_slice(&digest));
    return arena_text(arena, buf_slice(&encoded));
}

static const char *header_value(const struct http_request *request, const char *name)
{
    size_t length = strlen(name);
    for (const char *const *header = request->headers; *header; header++)
        if (strncmp(*header, name, length) == 0 && (*header)[length] == ':')
            return *header + length + strlen(": ");
    return "";
}

static void add_canonical_headers(struct buf *text, const struct http_request *request, uint64_t length)
{
    static const char *const sorted_names[] = {"x-ms-blob-type", "x-ms-date", "x-ms-version"};
    /* The empty lines stand for standard headers that we never send. */
    buf_printf(text, "%s\n\n\n", request->method);
    if (length)
        buf_printf(text, "%" PRIu64, length);
    buf_printf(text, "\n\n%s\n\n\n\n%s\n\n%s\n", header_value(request, "Content-Type"),
               header_value(request, "If-None-Match"), header_value(request, "Range"));
    for (size_t i = 0; i < COUNT_OF(sorted_names); i++)
        if (*header_value(request, sorted_names[i]))
            buf_printf(text, "%s:%s\n", sorted_names[i], header_value(request, sorted_names[i]));
}

static bool add_shared_key(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    const struct azure *azure = azure_of(&call->cloud->store);
    SCOPED(buf_release) struct buf text = {0};
    add_canonical_headers(&text, attempt, call->body_size);
    buf_printf(&text, "/%s%s", azure->settings.account, call->path);
    for (struct slice rest = buf_slice(&call->query), pair, name;
         slice_split(&rest, '&', &pair) && slice_split(&pair, '=', &name);) {
        buf_printf(&text, "\n%.*s:", SLICE_ARG(name));
        percent_decode(&text, pair);
    }
    http_add_header(attempt,
                    arena_printf(&call->arena, "Authorization: SharedKey %s:%s", azure->settings.account,
                                 signature_of(azure->key, &text, &call->arena)));
    return buf_check(&text, err);
}

bool azure_authorize(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    http_add_header(attempt,
                    arena_printf(&call->arena, "x-ms-date: %s", http_date_format(clock_now_ms()).text));
    http_add_header(attempt, "x-ms-version: " AZURE_API_VERSION);
    const char *token = call->credential.token;
    switch (azure_of(&call->cloud->store)->settings.credentials) {
    case AZURE_KEY:
        return add_shared_key(call, attempt, err);
    case AZURE_SAS:
        attempt->url = arena_printf(&call->arena, "%s%c%s", attempt->url, call->query.len ? '&' : '?', token);
        return true;
    default:
        http_add_header(attempt, arena_printf(&call->arena, "Authorization: Bearer %s", token));
        return true;
    }
}

/* A user delegation key's description, in the order in which a link signs it. */
static const struct {
    const char *element, *parameter;
} delegation_fields[] = {
    {"SignedOid", "skoid"},  {"SignedTid", "sktid"},   {"SignedStart", "skt"},
    {"SignedExpiry", "ske"}, {"SignedService", "sks"}, {"SignedVersion", "skv"},
};

/* The credential's id is the description, a field a line, and its secret is the key in base64. */
bool azure_fetch_delegation(struct credential_source *source, struct arena *arena, struct credential *out,
                            struct error *err)
{
    struct azure *azure = CONTAINER_OF(source, struct azure, delegation);
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(&azure->cloud, "POST", "sign", "links");
    int64_t now_ms = clock_now_ms();
    call.path = arena_printf(&call.arena, "%s/", azure->account_path);
    query_add(&call.query, "comp", "userdelegationkey");
    query_add(&call.query, "restype", "service");
    http_add_header(&call.request, "Content-Type: application/xml");
    call.request.body.bytes = slice_of(arena_printf(
        &call.arena,
        "<?xml version=\"1.0\" encoding=\"utf-8\"?><KeyInfo><Start>%s</Start><Expiry>%s</Expiry></KeyInfo>",
        time_format(now_ms - CLOCK_SKEW_MS).text, time_format(now_ms + DELEGATION_LIFE_MS).text));
    if (!cloud_send(&call, err)) {
        *out = (struct credential){.expires_ms = now_ms + MINUTE_MS};
        return call.fault == FAULT_PERMISSION; /* a plain no, remembered as a credential with no key */
    }
    const xmlNode *key = store_reply_xml(&call.response, &call.arena);
    *out = (struct credential){"", element_text(key, "Value", arena),
                               .expires_ms = now_ms + DELEGATION_REUSE_MS};
    for (size_t i = 0; i < COUNT_OF(delegation_fields); i++)
        out->id = arena_printf(arena, "%s%s\n", out->id,
                               element_text(key, delegation_fields[i].element, arena) ?: "");
    return out->secret || cloud_fail_garbled(&call, err);
}

static void add_delegation(struct cloud_call *call, struct buf *text)
{
    struct slice rest = slice_of(call->credential.id), value;
    for (size_t i = 0; i < COUNT_OF(delegation_fields) && slice_split(&rest, '\n', &value); i++)
        query_add(&call->query, delegation_fields[i].parameter, arena_text(&call->arena, value));
    buf_printf(text, "%s\n\n", call->credential.id); /* then no authorised or unauthorised user */
}

static bool find_link_key(struct cloud_call *call, int64_t *expires_ms, struct buf *key, struct error *err)
{
    struct azure *azure = azure_of(&call->cloud->store);
    if (azure->settings.credentials == AZURE_SAS)
        return fail(err, ERROR_UNSUPPORTED, "a SAS cannot sign links");
    if (azure->settings.credentials == AZURE_KEY) {
        buf_add(key, azure->key);
        return true;
    }
    if (!credential_get(&azure->delegation, &call->arena, &call->credential, err))
        return false;
    if (!call->credential.secret)
        return fail(err, ERROR_UNSUPPORTED,
                    "signing links needs the role Storage Blob Delegator on the account");
    int64_t last_ms = call->credential.expires_ms - DELEGATION_REUSE_MS + DELEGATION_LIFE_MS;
    *expires_ms = *expires_ms < last_ms ? *expires_ms : last_ms;
    return base64_decode(key, slice_of(call->credential.secret)) || cloud_fail_garbled(call, err);
}

bool azure_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url, struct error *err)
{
    struct azure *azure = azure_of(store);
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(&azure->cloud, "GET", "sign", key);
    SCOPED(buf_release) struct buf link_key = {0}, text = {0};
    if (!find_link_key(&call, expires_ms, &link_key, err))
        return false;

    /* A value a line. Those left empty are the start, the policy or correlation id, the addresses, the
     * protocol, the snapshot, the encryption scope and five reply headers. */
    struct time_text expiry = time_format(*expires_ms);
    buf_printf(&text, "r\n\n%s\n/blob/%s/%s/%s%s\n", expiry.text, azure->settings.account,
               azure->cloud.container, azure->cloud.prefix, key);
    if (call.credential.id)
        add_delegation(&call, &text);
    buf_add_text(&text, "\n\n\n" AZURE_API_VERSION "\nb\n\n\n\n\n\n\n");

    query_add(&call.query, "sv", AZURE_API_VERSION);
    query_add(&call.query, "sr", "b");
    query_add(&call.query, "sp", "r");
    query_add(&call.query, "se", expiry.text);
    query_add(&call.query, "sig", signature_of(buf_slice(&link_key), &text, &call.arena));
    buf_add_text(url, cloud_url(&call));
    return buf_check(&text, err) && buf_check(&call.query, err) && buf_check(url, err);
}
