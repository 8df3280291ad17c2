#include "lib/net/http.h"

#include <assert.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/net/url.h"

enum transfer_result {
    TRANSFER_ANSWERED,
    TRANSFER_UNSENT, /* nothing reached the server */
    TRANSFER_LOST,   /* the server may have acted */
    TRANSFER_FAILED, /* another try would not help */
};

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

enum {
    POLL_MS = 100,          /* how soon a cancellation or a deadline is noticed */
    BULK_BYTES_PER_MS = 16, /* the slowest pace that keeps a bulky transfer alive */
    DEFAULT_MAX_BODY_BYTES = 16 << 20,
    MAX_HEADER_BYTES = 256 << 10,
};

/* A thread's open connections. */
struct client {
    CURLM *multi;
    CURL *easy;
};

struct transfer {
    const struct http_request *request;
    struct http_response *response;
    struct error *err;
    CURL *easy;
    struct curl_slist *headers;
    curl_mime *form;
    int body_fd;
    uint64_t body_size, body_sent;
    int64_t deadline_ms, moved_at_ms;
    curl_off_t moved_bytes;
    bool gave_up; /* a callback failed, and *err says why */
    bool reader_fed;
    char reason[CURL_ERROR_SIZE];
};

static pthread_key_t idle_client;
static bool has_ca_folder;

static void client_free(void *object)
{
    struct client *client = object;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    free(client);
}

static void start_library(void)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || pthread_key_create(&idle_client, client_free))
        abort();
    has_ca_folder = curl_version_info(CURLVERSION_NOW)->capath != NULL;
}

/* The client leaves its slot while in use, because a reader may make calls of its own. */
static struct client *client_take(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    struct client *client = pthread_getspecific(idle_client);
    pthread_setspecific(idle_client, NULL);
    if (!client) {
        client = must_alloc(sizeof *client);
        client->multi = must_have(curl_multi_init());
        client->easy = must_have(curl_easy_init());
        curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, 4L);
    }
    return client;
}

static void client_return(struct client **client)
{
    curl_easy_reset((*client)->easy);
    if (pthread_getspecific(idle_client) || pthread_setspecific(idle_client, *client) != 0)
        client_free(*client);
}

static size_t give_body(char *into, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    const struct content *body = &transfer->request->body;
    uint64_t left = transfer->body_size - transfer->body_sent;
    size_t length = size * count < left ? size * count : (size_t)left;
    if (body->path && !fd_read_at(transfer->body_fd, into, length, transfer->body_sent)) {
        error_set(transfer->err, ERROR_UNAVAILABLE, "cannot read %s: %m", body->path);
        transfer->gave_up = true;
        return CURL_READFUNC_ABORT;
    }
    if (!body->path && length)
        memcpy(into, body->bytes.ptr + transfer->body_sent, length);
    transfer->body_sent += length;
    return length;
}

static size_t take_header(char *line, size_t size, size_t count, void *context)
{
    struct http_response *response = context;
    struct slice text = {line, size * count};
    if (slice_starts_with(text, SLICE("HTTP/"))) /* an interim or a proxy's reply may come first */
        response->headers.len = 0;
    buf_add(&response->headers, text);
    return response->headers.failed || response->headers.len > MAX_HEADER_BYTES ? 0 : text.len;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    struct slice piece = {bytes, size * count};
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &transfer->response->status);
    const struct http_request *request = transfer->request;
    struct buf *body = &transfer->response->body;
    size_t max = request->max_body_bytes ?: DEFAULT_MAX_BODY_BYTES;
    if (request->reader && http_succeeded(transfer->response)) {
        int64_t began_ms = clock_steady_ms();
        transfer->reader_fed = true;
        transfer->gave_up = !request->reader->consume(request->reader, piece, transfer->err);
        if (request->bulky) /* the time that a reader takes is not the server's fault */
            transfer->deadline_ms += clock_steady_ms() - began_ms;
    } else if (piece.len > max - body->len) {
        transfer->gave_up =
            !fail(transfer->err, ERROR_UNAVAILABLE, "the reply is larger than %zu bytes", max);
    } else {
        buf_add(body, piece);
        transfer->gave_up = !buf_check(body, transfer->err);
    }
    return transfer->gave_up ? CURL_WRITEFUNC_ERROR : piece.len;
}

static bool set_headers(struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    /* Waiting for "100 Continue" costs a round trip, or a second where it is ignored. */
    transfer->headers = must_have(curl_slist_append(NULL, "Expect:"));
    for (size_t i = 0; i < HTTP_MAX_HEADERS && request->headers[i]; i++) {
        const char *header = request->headers[i];
        if (strpbrk(header, "\r\n"))
            return fail(transfer->err, ERROR_UNAVAILABLE, "the value for the header %.*s holds a line break",
                        (int)strcspn(header, ":\r\n"), header);
        transfer->headers = must_have(curl_slist_append(transfer->headers, header));
    }
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->headers);
    return true;
}

static bool set_form(struct transfer *transfer)
{
    transfer->form = must_have(curl_mime_init(transfer->easy));
    for (const struct http_part *part = transfer->request->parts; part->name; part++) {
        curl_mimepart *field = must_have(curl_mime_addpart(transfer->form));
        const struct content *content = &part->content;
        CURLcode code = content->path ? curl_mime_filedata(field, content->path)
                                      : curl_mime_data(field, content->bytes.ptr ?: "", content->bytes.len);
        if (code != CURLE_OK)
            return fail(transfer->err, ERROR_UNAVAILABLE, "cannot attach %s: %s", content->path ?: part->name,
                        curl_easy_strerror(code));
        curl_mime_name(field, part->name);
        curl_mime_filename(field, part->filename);
    }
    curl_easy_setopt(transfer->easy, CURLOPT_MIMEPOST, transfer->form);
    return true;
}

static bool set_method_and_body(struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    const char *method = request->method ?: "GET";
    curl_easy_setopt(transfer->easy, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(transfer->easy, CURLOPT_NOBODY, (long)(strcmp(method, "HEAD") == 0));
    if (request->parts)
        return set_form(transfer);
    const struct content *body = &request->body;
    if (!body->path && !body->bytes.len && !slice_in_words(slice_of(method), "PUT POST PATCH", slice_equal))
        return true;
    struct stat status = {.st_size = (off_t)body->bytes.len};
    if (body->path && ((transfer->body_fd = open(body->path, O_RDONLY | O_CLOEXEC)) < 0 ||
                       fstat(transfer->body_fd, &status) != 0))
        return fail(transfer->err, ERROR_UNAVAILABLE, "cannot read %s: %m", body->path);
    transfer->body_size = (uint64_t)status.st_size;
    /* No seek callback is given, so a second try is always ours: counted, and signed afresh. */
    curl_easy_setopt(transfer->easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(transfer->easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)transfer->body_size);
    curl_easy_setopt(transfer->easy, CURLOPT_READFUNCTION, give_body);
    curl_easy_setopt(transfer->easy, CURLOPT_READDATA, transfer);
    return true;
}

static void set_options(struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    CURL *easy = transfer->easy;
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* or a stuck name lookup would outlast the deadline */
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)request->at_most_once);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "landfall/" LANDFALL_VERSION);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->reason);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer->response);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_USERNAME, request->user);
    curl_easy_setopt(easy, CURLOPT_PASSWORD, request->password);
    /* A folder of certificates is read as needed, where the system's bundle would be parsed whole, and
     * kept, for each connection. */
    if (request->ca_file || has_ca_folder)
        curl_easy_setopt(easy, CURLOPT_CAINFO, request->ca_file);
    if (request->direct)
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    if (request->decompress)
        curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "gzip");
}

/* Bytes that moved buy a bulky transfer time, but never more than a whole timeout ahead. */
static void note_progress(struct transfer *transfer, int64_t now_ms)
{
    curl_off_t sent = 0, received = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    curl_easy_getinfo(transfer->easy, CURLINFO_SIZE_DOWNLOAD_T, &received);
    curl_off_t moved = sent + received - transfer->moved_bytes;
    if (moved <= 0)
        return;
    transfer->moved_bytes += moved;
    transfer->moved_at_ms = now_ms;
    if (transfer->request->bulky)
        transfer->deadline_ms =
            MIN(transfer->deadline_ms + moved / BULK_BYTES_PER_MS, now_ms + transfer->request->timeout_ms);
}

static CURLcode perform(struct transfer *transfer, CURLM *multi)
{
    const struct http_request *request = transfer->request;
    for (int running = 0; curl_multi_perform(multi, &running) == CURLM_OK;) {
        const CURLMsg *done = running ? NULL : curl_multi_info_read(multi, &running);
        if (done)
            return done->data.result;
        int64_t now_ms = clock_steady_ms();
        note_progress(transfer, now_ms);
        if (request->cancel && latch_is_set(request->cancel))
            return CURLE_ABORTED_BY_CALLBACK;
        if (now_ms >= transfer->deadline_ms ||
            (request->stall_ms && now_ms - transfer->moved_at_ms >= request->stall_ms))
            return CURLE_OPERATION_TIMEDOUT;
        curl_multi_poll(multi, NULL, 0, POLL_MS, NULL);
    }
    return CURLE_OUT_OF_MEMORY;
}

static const char *cause_of(const struct transfer *transfer, CURLcode code)
{
    if (code == CURLE_OPERATION_TIMEDOUT)
        return "timed out";
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return "the call was cancelled";
    if (code == CURLE_SEND_FAIL_REWIND)
        return "the connection was lost";
    /* libcurl quotes a proxy setting that it cannot read, password and all. */
    bool usable = transfer->reason[0] && !strchr(transfer->reason, '@');
    return usable ? transfer->reason : curl_easy_strerror(code);
}

static enum transfer_result judge(const struct transfer *transfer, CURLcode code)
{
    if (code == CURLE_OK)
        return TRANSFER_ANSWERED;
    if (transfer->gave_up)
        return TRANSFER_FAILED;
    SCOPED(arena_release) struct arena arena = {0};
    struct url url;
    if (url_parse(transfer->request->url, &arena, &url))
        error_set(transfer->err, ERROR_UNAVAILABLE, "no reply from %s: %s", url.host,
                  cause_of(transfer, code));
    else
        error_set(transfer->err, ERROR_UNAVAILABLE, "the address is not an http or https URL");
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
        return TRANSFER_UNSENT;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return transfer->reader_fed ? TRANSFER_FAILED : TRANSFER_LOST;
    default:
        return TRANSFER_FAILED;
    }
}

static void transfer_release(struct transfer *transfer)
{
    curl_slist_free_all(transfer->headers);
    curl_mime_free(transfer->form);
    fd_release(&transfer->body_fd);
}

/* One try. `request->timeout_ms` must be set. *deadline_ms is on the steady clock, and moves later for a
 * bulky request. Fills *err for every result but TRANSFER_ANSWERED. */
static enum transfer_result transfer_run(const struct http_request *request, int64_t *deadline_ms,
                                         struct http_response *response, struct error *err)
{
    SCOPED(client_return) struct client *client = client_take();
    SCOPED(transfer_release)
    struct transfer transfer = {
        .request = request,
        .response = response,
        .err = err,
        .easy = client->easy,
        .body_fd = -1,
        .deadline_ms = *deadline_ms,
        .moved_at_ms = clock_steady_ms(),
    };
    response->status = 0;
    response->body.len = response->headers.len = 0;
    set_options(&transfer);
    if (!set_headers(&transfer) || !set_method_and_body(&transfer))
        return TRANSFER_FAILED;

    CURLcode code = curl_multi_add_handle(client->multi, client->easy) == CURLM_OK
                        ? perform(&transfer, client->multi)
                        : CURLE_OUT_OF_MEMORY;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &response->status);
    curl_multi_remove_handle(client->multi, client->easy);
    *deadline_ms = transfer.deadline_ms;
    return judge(&transfer, code);
}

static bool reply_invites_retry(const struct http_request *request, const struct http_response *response)
{
    long status = response->status;
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504))
        return true;
    struct http_hooks *hooks = request->hooks;
    return hooks && hooks->wants_retry && hooks->wants_retry(hooks, response);
}

/* False if the next try could not start before the deadline, or the call is cancelled. The jitter comes on
 * top of Retry-After, so that callers who were refused together do not return together. */
static bool pause_before_retry(const struct http_request *request, const struct http_response *response,
                               int64_t deadline_ms)
{
    struct slice retry_after = http_response_header(response, "Retry-After");
    int64_t seconds, time_ms, asked_ms = 0;
    if (slice_to_int(retry_after, &seconds))
        asked_ms = MIN(MAX(seconds, 0), DAY_MS / SECOND_MS) * SECOND_MS;
    else if (http_date_parse(retry_after, &time_ms))
        asked_ms = time_ms - clock_now_ms();
    int64_t pause_ms = MAX(asked_ms, 0) + backoff_ms(response->tries - 1, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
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
