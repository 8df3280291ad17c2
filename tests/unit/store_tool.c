/* Lets tests/real drive a store directly. The argument is the store's settings as JSON. Each line of
 * standard input is one call, or a list of calls to make at once, and gets one line in reply. */
#include <stdio.h>

#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/store/store.h"

struct call {
    struct store *store;
    const json_t *request;
    json_t *reply;
    pthread_t thread;
};

static const char *text_of(const struct call *call, const char *name)
{
    return json_string_value(json_object_get(call->request, name));
}

static int64_t number_of(const struct call *call, const char *name)
{
    return json_integer_value(json_object_get(call->request, name));
}

static json_t *entry_to_json(const struct store_entry *entry)
{
    return json_pack("{ss sI sI}", "key", entry->key, "size", (json_int_t)entry->size, "modified_ms",
                     (json_int_t)entry->modified_ms);
}

static json_t *call_put(const struct call *call, struct error *err)
{
    SCOPED(buf_release) struct buf bytes = {0};
    base64_decode(&bytes, slice_of(text_of(call, "base64")));
    struct put put = {
        .key = text_of(call, "key"),
        .content = {buf_slice(&bytes), text_of(call, "path")},
        .replace = json_is_true(json_object_get(call->request, "replace")),
    };
    if (store_put(call->store, &put))
        return json_string(put.result == PUT_CREATED ? "created" : "existed");
    *err = put.error;
    return NULL;
}

static json_t *call_get(const struct call *call, struct error *err)
{
    SCOPED(buf_release) struct buf bytes = {0}, encoded = {0};
    struct byte_range range = {(uint64_t)number_of(call, "offset"), (uint64_t)number_of(call, "length")};
    if (!store_read(call->store, text_of(call, "key"), range, &bytes, err))
        return NULL;
    base64_encode(&encoded, buf_slice(&bytes));
    return json_string(buf_text(&encoded));
}

static json_t *call_stat(const struct call *call, struct error *err)
{
    struct store_entry entry;
    return store_stat(call->store, text_of(call, "key"), &entry, err) ? entry_to_json(&entry) : NULL;
}

static json_t *call_list(const struct call *call, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct listing listing = {text_of(call, "folder"), text_of(call, "cursor"),
                              (size_t)number_of(call, "most")};
    if (!store_list(call->store, &listing, &arena, err))
        return NULL;
    json_t *entries = json_array();
    for (size_t i = 0; i < listing.count; i++)
        json_array_append_new(entries, entry_to_json(&listing.entries[i]));
    return json_pack("{so ss?}", "entries", entries, "cursor", listing.cursor);
}

static json_t *call_remove(const struct call *call, struct error *err)
{
    return store_remove(call->store, text_of(call, "key"), err) ? json_null() : NULL;
}

static json_t *call_sign(const struct call *call, struct error *err)
{
    SCOPED(buf_release) struct buf url = {0};
    int64_t expires_ms = number_of(call, "expires_ms");
    if (!store_sign(call->store, text_of(call, "key"), &expires_ms, &url, err))
        return NULL;
    return json_pack("{ss sI}", "url", buf_text(&url), "expires_ms", (json_int_t)expires_ms);
}

static json_t *error_to_json(const struct error *err)
{
    static const char *const kinds[ERROR_CONFIG + 1] = {
        [ERROR_INVALID] = "invalid",         [ERROR_NOT_FOUND] = "not_found",
        [ERROR_TOO_LARGE] = "too_large",     [ERROR_UNSUPPORTED] = "unsupported",
        [ERROR_UNAVAILABLE] = "unavailable", [ERROR_CONFIG] = "config",
    };
    return json_pack("{ss so}", "error", kinds[err->kind] ?: "other", "message", document_text(err->message));
}

static void *make_call(void *argument)
{
    static const struct {
        const char *name;
        json_t *(*make)(const struct call *call, struct error *err);
    } calls[] = {{"put", call_put},   {"get", call_get},       {"stat", call_stat},
                 {"list", call_list}, {"remove", call_remove}, {"sign", call_sign}};
    struct call *call = argument;
    struct error err = {ERROR_CONFIG, "no such call"};
    json_t *result = NULL;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (slice_equal(slice_of(text_of(call, "call")), slice_of(calls[i].name)))
            result = calls[i].make(call, &err);
    call->reply = result ? json_pack("{so}", "result", result) : error_to_json(&err);
    return NULL;
}

static json_t *answer(struct store *store, const json_t *request)
{
    if (!json_is_array(request)) {
        struct call call = {store, request};
        make_call(&call);
        return call.reply;
    }
    size_t count = json_array_size(request);
    SCOPED(heap_release) struct call *calls = must_alloc(count * sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = (struct call){store, json_array_get(request, i)};
        calls[i].thread = thread_start("call", make_call, &calls[i]);
    }
    json_t *replies = json_array();
    for (size_t i = 0; i < count; i++) {
        pthread_join(calls[i].thread, NULL);
        json_array_append_new(replies, calls[i].reply);
    }
    return replies;
}

static void print_line(json_t *reply)
{
    json_dumpf(reply, stdout, JSON_COMPACT);
    json_decref(reply);
    putchar('\n');
    fflush(stdout);
}

static struct store *open_store(const char *text, struct arena *arena, struct error *err)
{
    struct option_scope scope = {arena, "settings", "."};
    json_t *settings = document_keep(arena, document_parse(slice_of(text), scope.file, err));
    struct slice type = slice_of(json_string_value(json_object_get(settings, "type")));
    const struct store_driver *const *driver = store_drivers;
    while (*driver && !slice_equal(type, slice_of((*driver)->name)))
        driver++;
    if (!*driver)
        return NULL;
    json_object_del(settings, "type");
    void *config = arena_alloc(arena, (*driver)->config_size);
    if (!options_read(&scope, settings, (*driver)->options, config, err))
        return NULL;
    struct store *store = (*driver)->open(config, &scope, err);
    if (store)
        store->driver = *driver;
    return store;
}

int main(int argc, char **argv)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error err = {ERROR_CONFIG, "usage: store_tool SETTINGS"};
    struct store *store = argc == 2 ? open_store(argv[1], &arena, &err) : NULL;
    print_line(store ? json_pack("{sn}", "result") : error_to_json(&err));
    if (!store)
        return 0;
    SCOPED(heap_release) char *line = NULL;
    for (size_t room = 0; getline(&line, &room, stdin) > 0;) {
        json_auto_t *request = json_loads(line, 0, NULL);
        print_line(answer(store, request));
    }
    store->driver->close(store);
    return 0;
}
