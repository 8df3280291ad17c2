#include "lib/store/sigv4.h"

#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/net/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

static struct time_text timestamp_of(const struct sigv4 *sigv4)
{
    struct tm fields = time_fields(sigv4->time_ms);
    struct time_text stamp;
    strftime(stamp.text, sizeof stamp.text, "%Y%m%dT%H%M%SZ", &fields);
    return stamp;
}

static const char *scope_of(const struct sigv4 *sigv4, struct arena *arena)
{
    return arena_printf(arena, "%.8s/%s/s3/aws4_request", timestamp_of(sigv4).text, sigv4->region);
}

static struct digest_hex signature_of(const struct sigv4 *sigv4, const char *canonical, struct arena *arena)
{
    const char *scope = scope_of(sigv4, arena);
    struct slice key = slice_of(arena_printf(arena, "AWS4%s", sigv4->credential->secret));
    struct digest derived;
    for (struct slice rest = slice_of(scope), part; slice_split(&rest, '/', &part);) {
        derived = hmac_sha256(key, part);
        key = digest_slice(&derived);
    }
    const char *text = arena_printf(arena, ALGORITHM "\n%s\n%s\n%s", timestamp_of(sigv4).text, scope,
                                    digest_to_hex(sha256(slice_of(canonical))).text);
    return digest_to_hex(hmac_sha256(key, slice_of(text)));
}

void sigv4_authorize(const struct sigv4 *sigv4, const char *query, const char *body_hash,
                     struct http_request *request, struct arena *arena)
{
    struct time_text stamp = timestamp_of(sigv4);
    const struct {
        const char *name, *value;
    } signed_headers[] = {
        {"host", sigv4->host},
        {"x-amz-content-sha256", body_hash},
        {"x-amz-date", stamp.text},
        {"x-amz-security-token", sigv4->credential->token},
    };
    const char *lines = "", *names = "";
    for (size_t i = 0; i < COUNT_OF(signed_headers) && signed_headers[i].value; i++) {
        const char *name = signed_headers[i].name, *value = signed_headers[i].value;
        lines = arena_printf(arena, "%s%s:%s\n", lines, name, value);
        names = arena_printf(arena, "%s%s%s", names, i ? ";" : "", name);
        http_add_header(request, arena_printf(arena, "%s: %s", name, value));
    }
    const char *canonical = arena_printf(arena, "%s\n%s\n%s\n%s\n%s\n%s", request->method, sigv4->path, query,
                                         lines, names, body_hash);
    http_add_header(request, arena_printf(arena,
                                          "Authorization: " ALGORITHM
                                          " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                                          sigv4->credential->id, scope_of(sigv4, arena), names,
                                          signature_of(sigv4, canonical, arena).text));
}

void sigv4_presign(const struct sigv4 *sigv4, int64_t seconds, struct buf *query, struct arena *arena)
{
    query_add(query, "X-Amz-Algorithm", ALGORITHM);
    query_add(query, "X-Amz-Credential",
              arena_printf(arena, "%s/%s", sigv4->credential->id, scope_of(sigv4, arena)));
    query_add(query, "X-Amz-Date", timestamp_of(sigv4).text);
    query_add(query, "X-Amz-Expires", arena_printf(arena, "%" PRId64, seconds));
    query_add(query, "X-Amz-Security-Token", sigv4->credential->token);
    query_add(query, "X-Amz-SignedHeaders", "host");
    const char *canonical = arena_printf(arena, "GET\n%s\n%s\nhost:%s\n\nhost\nUNSIGNED-PAYLOAD", sigv4->path,
                                         buf_text(query), sigv4->host);
    query_add(query, "X-Amz-Signature", signature_of(sigv4, canonical, arena).text);
}
