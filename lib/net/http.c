#include "lib/net/http.h"

#include <assert.h>
#include <curl/curl.h>
#include <stdio.h>

#include "lib/net/transfer.h"

#define DEFAULT_TIMEOUT_MS (30 * SECOND_MS)
#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS (5 * SECOND_MS)

void http_add_header(struct http_request *request, const char *header)
{
    size_t count = 0;
    while (request->headers[count])
        count++;
    assert(count + 1 < HTTP_MAX_HEADERS);
    request->headers[count] = header;
}

struct slice http_response_header(const struct http_response *response, const char *name)
{
    struct slice rest = buf_slice(&response->headers), line, field;
    while (slice_split(&rest, '\n', &line))
        if (slice_split(&line, ':', &field) && slice_equal_nocase(field, slice_of(name)))
            return slice_trim(line);
    return SLICE("");
}

void http_response_release(struct http_response *response)
{
    buf_release(&response->body);
    buf_release(&response->headers);
}

struct time_text http_date_format(int64_t time_ms)
{
    struct tm fields = time_fields(time_ms);
    struct time_text date;
    strftime(date.text, sizeof date.text, "%a, %d %b %Y %H:%M:%S GMT", &fields);
    return date;
}

bool http_date_parse(struct slice text, int64_t *time_ms)
{
    char date[64];
    snprintf(date, sizeof date, "%.*s", SLICE_ARG(text));
    time_t seconds = curl_getdate(date, NULL);
    if (seconds >= 0)
        *time_ms = seconds * SECOND_MS;
    return seconds >= 0;
}

static bool reply_invites_retry(const struct http_request *request, const struct http_response *response)
{
    long status = response->status;
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504))
        return true;
    struct http_hooks *hooks = request->hooks;
    return hooks && hooks->wants_retry && hooks->wants_retry(hooks, response);
}

static int64_t retry_after_ms(const struct http_response *response)
{
    struct slice value = http_response_header(response, "Retry-After");
    int64_t seconds, time_ms;
    if (slice_to_int(value, &seconds))
        return seconds < 0 ? 0 : seconds < DAY_MS / SECOND_MS ? seconds * SECOND_MS : DAY_MS;
    return http_date_parse(value, &time_ms) ? time_ms - clock_now_ms() : 0;
}

/* False if the next try could not start before the deadline, or the call is cancelled. The jitter comes on
 * top of Retry-After, so that callers who were refused together do not return together. */
static bool pause_before_retry(const struct http_request *request, const struct http_response *response,
                               int64_t deadline_ms)
{
    int64_t asked_ms = retry_after_ms(response);
    int64_t pause_ms =
        (asked_ms > 0 ? asked_ms : 0) + backoff_ms(response->tries - 1, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    struct latch never = {0};
    return clock_steady_ms() + pause_ms < deadline_ms && !latch_wait_for(request->cancel ?: &never, pause_ms);
}

bool http_send(const struct http_request *request, struct http_response *response, struct error *err)
{
    int64_t timeout_ms = request->timeout_ms ?: DEFAULT_TIMEOUT_MS;
    int64_t deadline_ms = clock_steady_ms() + timeout_ms;
    struct http_hooks *hooks = request->hooks;
    response->repeated = false;
    for (response->tries = 1;; response->tries++) {
        struct http_request attempt = *request;
        attempt.timeout_ms = timeout_ms;
        if (hooks && hooks->sign && !hooks->sign(hooks, &attempt, err))
            return false;

        enum transfer_result result = transfer_run(&attempt, &deadline_ms, response, err);
        bool answered = result == TRANSFER_ANSWERED;
        bool retryable = answered ? reply_invites_retry(request, response) : result != TRANSFER_FAILED;
        if (!retryable || response->tries > request->retries ||
            !pause_before_retry(request, response, deadline_ms))
            return answered;
        if (result == TRANSFER_LOST || (response->status >= 500 && response->status != 503))
            response->repeated = true;
    }
}

static bool collect(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct buf *out = CONTAINER_OF(consumer, struct collector, consumer)->out;
    buf_add(out, piece);
    return buf_check(out, err);
}

struct collector collector_for(struct buf *out)
{
    return (struct collector){{collect}, out};
}
