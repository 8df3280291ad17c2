/* The operations on one file, which are the same in every cloud. */
#include <inttypes.h>
#include <sys/stat.h>

#include "lib/store/cloud.h"

enum { MAX_FILE_MIB = 5000 }; /* what all three take in one request */

static struct cloud *cloud_of(struct store *store)
{
    return CONTAINER_OF(store, struct cloud, store);
}

/* A sign-in page or some other web site may say 200 to anything, and keep nothing. */
static bool is_web_page(const struct http_response *response)
{
    return response->body.len &&
           slice_starts_with(http_response_header(response, "Content-Type"), SLICE("text/html"));
}

static bool measure(struct content content, uint64_t *size, struct error *err)
{
    struct stat file;
    if (content.path && stat(content.path, &file) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", content.path);
    *size = content.path ? (uint64_t)file.st_size : content.bytes.len;
    return *size <= (uint64_t)MAX_FILE_MIB << 20 ||
           fail(err, ERROR_TOO_LARGE, "a file may have at most %d MiB", MAX_FILE_MIB);
}

enum fault cloud_upload(struct cloud *cloud, struct put *put)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "PUT", "write", put->key);
    call.request.body = put->content;
    http_add_header(&call.request, "Content-Type: application/octet-stream");
    call.cloud->service->prepare_put(&call, put->replace);

    put->result = PUT_FAILED;
    if (measure(put->content, &call.body_size, &put->error) && cloud_send(&call, &put->error)) {
        if (is_web_page(&call.response))
            cloud_fail_garbled(&call, &put->error);
        else
            put->result = PUT_CREATED;
        return FAULT_OTHER;
    }
    if (call.fault == FAULT_EXISTS && !put->replace) {
        /* After a lost reply, the file in the way is our own. */
        put->result = call.response.repeated ? PUT_CREATED : PUT_EXISTED;
    } else if (call.fault == FAULT_NO_FILE) {
        put->error.kind = ERROR_UNAVAILABLE;
    }
    return call.fault;
}

void cloud_overwrite(struct cloud *cloud, struct put *put)
{
    bool replace = put->replace;
    put->replace = true;
    cloud_upload(cloud, put);
    put->replace = replace;
}

void cloud_put(struct store *store, struct put *put)
{
    cloud_upload(cloud_of(store), put);
}

struct download {
    struct consumer consumer;
    struct consumer *target;
    const struct http_response *response;
    bool is_part;
    bool target_stopped;
    struct error target_error;
};

static bool pass_on(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct download *download = CONTAINER_OF(consumer, struct download, consumer);
    if (download->is_part && download->response->status != 206)
        return fail(err, ERROR_UNAVAILABLE, "the service sent the whole file where a part was asked for");
    download->target_stopped = !download->target->consume(download->target, piece, &download->target_error);
    return !download->target_stopped || fail(err, ERROR_UNAVAILABLE, "the reader stopped");
}

bool cloud_get(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
               struct error *err)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud_of(store), "GET", "read", key);
    struct download download = {{pass_on}, consumer, &call.response, .is_part = range.offset || range.length};
    call.request.reader = &download.consumer;
    if (download.is_part) {
        bool to_end = !range.length || range.length > INT64_MAX - range.offset;
        const char *last =
            to_end ? "" : arena_printf(&call.arena, "%" PRIu64, range.offset + range.length - 1);
        http_add_header(&call.request,
                        arena_printf(&call.arena, "Range: bytes=%" PRIu64 "-%s", range.offset, last));
    }
    if (cloud_send(&call, err) || call.response.status == 416) /* past the end there is nothing to read */
        return true;
    if (download.target_stopped)
        *err = download.target_error;
    return false;
}

static bool discard(struct consumer *consumer, struct slice piece, struct error *err)
{
    (void)consumer, (void)piece, (void)err;
    return true;
}

bool cloud_stat(struct store *store, const char *key, struct store_entry *out, struct error *err)
{
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(cloud_of(store), "HEAD", "find", key);
    bool found = cloud_send(&call, err);
    if (!found && call.response.status / 100 == 4 && call.fault != FAULT_NO_FILE) {
        /* A reply to HEAD has no body, so it cannot tell a missing file from a missing bucket, or an expired
         * token from a missing right. A GET can. */
        found = cloud_get(store, key, (struct byte_range){0, 1}, &(struct consumer){discard}, err) &&
                cloud_send(&call, err);
    }
    if (!found)
        return false;
    int64_t size, modified_ms;
    if (!slice_to_int(http_response_header(&call.response, "Content-Length"), &size) ||
        !http_date_parse(http_response_header(&call.response, "Last-Modified"), &modified_ms))
        return cloud_fail_garbled(&call, err);
    *out = (struct store_entry){key, (uint64_t)size, modified_ms};
    return true;
}

bool cloud_remove(struct store *store, const char *key, struct error *err)
{
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(cloud_of(store), "DELETE", "delete", key);
    return cloud_send(&call, err) || call.fault == FAULT_NO_FILE;
}
