#include "server/router.h"

#include "handlers/handlers.h"
#include "handlers/problem.h"
#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/typo.h"
#include "lib/sender/webhook.h"

/* For the routes that take settings rather than records. */
enum { MAX_OTHER_BODY_BYTES = 1 << 20 };

/* How old a verdict on a caller may be: while a body is under way, and when the request is acted on. */
enum { CONFIRM_EVERY_US = 100000, READMIT_AFTER_US = 1000 };

struct match {
    struct slice table, name; /* still encoded */
};

/* Percent-decodes into the arena. NULL if the text is malformed or holds a NUL. */
static const char *url_decode(struct arena *arena, struct slice text)
{
    if (!text.ptr || !memchr(text.ptr, '%', text.len))
        return arena_text(arena, text);
    SCOPED(buf_release) struct buf decoded = {0};
    if (!percent_decode(&decoded, text) || strlen(buf_text(&decoded)) != decoded.len)
        return NULL;
    return arena_text(arena, buf_slice(&decoded));
}

/* Copies them, as a handler's deferred work may outlast the connection. */
static bool tidy_headers(struct request *request, struct error *err)
{
    static const char *const single[] = {
        "Host",         "Authorization",    "Content-Length", "Transfer-Encoding",
        "Content-Type", "Content-Encoding", "Idempotency-Key"};
    bool seen[COUNT_OF(single)] = {0};
    for (size_t at = 0; at < request->headers.count; at++) {
        struct field *header = &request->headers.items[at];
        if (!header->name[0] || strpbrk(header->name, " \t\r"))
            return fail(err, ERROR_INVALID, "a header's name is empty or holds a space");
        header->name = arena_text(&request->arena, slice_of(header->name));
        header->value = arena_text(&request->arena, slice_trim(slice_of(header->value)));
        for (size_t i = 0; i < COUNT_OF(single); i++) {
            if ((header->name[0] & ~0x20) != single[i][0] || strcasecmp(header->name, single[i]) != 0)
                continue;
            if (seen[i])
                return fail(err, ERROR_INVALID, "the %s header is repeated", single[i]);
            seen[i] = true;
        }
    }
    return true;
}

/* Refuses what a proxy in front might frame differently, which the library lets through. */
static bool read_framing(struct exchange *exchange, bool is_old, struct error *err)
{
    const struct request *request = &exchange->request;
    const char *length = request_header(request, "Content-Length"),
               *coding = request_header(request, "Transfer-Encoding");
    int64_t declared = 0;
    if (!is_old && !request_header(request, "Host"))
        return fail(err, ERROR_INVALID, "the Host header is missing");
    if (length && coding)
        return fail(err, ERROR_INVALID, "Content-Length and Transfer-Encoding cannot both be given");
    if (coding && (is_old || strcasecmp(coding, "chunked") != 0))
        return fail(err, ERROR_INVALID,
                    "the only Transfer-Encoding is chunked; name compression in Content-Encoding");
    if (length && (!*length || length[strspn(length, "0123456789")]))
        return fail(err, ERROR_INVALID, "Content-Length is not a number");
    exchange->declared_bytes =
        !length || slice_to_int(slice_of(length), &declared) ? (uint64_t)declared : UINT64_MAX;
    exchange->has_body = coding || exchange->declared_bytes;
    return true;
}

static bool decode_query(struct request *request, struct error *err)
{
    for (size_t i = 0; i < request->query.count; i++) {
        struct field *field = &request->query.items[i];
        field->name = url_decode(&request->arena, slice_of(field->name));
        field->value = url_decode(&request->arena, slice_of(field->value));
        if (!field->name || !field->value) {
            request->query.count = 0;
            return fail(err, ERROR_INVALID, "the query holds a malformed %%-escape or a NUL");
        }
    }
    return true;
}

/* Empty segments are passed over: a base URL that ends in a slash gives "//api/meal". */
static bool next_segment(struct slice *path, struct slice *segment)
{
    while (slice_split(path, '/', segment))
        if (segment->len)
            return true;
    return false;
}

static bool fits(const char *pattern, struct slice path, struct match *match)
{
    struct slice wanted = slice_of(pattern), part, segment;
    *match = (struct match){SLICE(""), SLICE("")};
    const char *end = path.ptr + path.len;
    while (next_segment(&wanted, &part)) {
        if (!next_segment(&path, &segment))
            return false;
        if (part.ptr[0] != '{') {
            if (!slice_equal_nocase(part, segment))
                return false;
        } else if (slice_equal(part, SLICE("{name...}"))) {
            match->name = (struct slice){segment.ptr, (size_t)(end - segment.ptr)};
            return true;
        } else {
            *(slice_equal(part, SLICE("{table}")) ? &match->table : &match->name) = segment;
        }
    }
    return !next_segment(&path, &segment);
}

static const struct route *with_method(const struct route *first, const char *method)
{
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (const struct route *route = first; route->path; route++)
        if (strcmp(route->method, method) == 0 && strcmp(route->path, first->path) == 0)
            return route;
    return NULL;
}

static bool match_alias(struct exchange *exchange, struct slice path)
{
    struct request *request = &exchange->request;
    const struct table *table = catalog_table_at(request->catalog, slice_strip(path, "/"));
    for (const struct route *route = exchange->connection->site->routes; table && route->path; route++) {
        if (route->handle == handle_ingest) {
            request->route = route;
            exchange->table_name = slice_of(arena_text(&request->arena, slice_of(table->name)));
            return true;
        }
    }
    return false;
}

bool router_match(struct exchange *exchange, const struct request_line *line)
{
    struct request *request = &exchange->request;
    struct error err;
    exchange->has_body = true; /* until the framing is known to be sound, the connection cannot go on */
    if (!connection_read_head(exchange->connection, request, &err) || !tidy_headers(request, &err) ||
        !read_framing(exchange, line->is_http_1_0, &err) || !decode_query(request, &err))
        return !reply_error(request, &err);
    /* A proxy may send the whole URL. */
    const char *authority = line->url[0] == '/' ? NULL : strstr(line->url, "://");
    struct slice path = slice_of(authority ? strchrnul(authority + strlen("://"), '/') : line->url);
    struct match match = {0};
    const struct route *first = exchange->connection->site->routes;
    while (first->path && !fits(first->path, path, &match))
        first++;
    /* CloudEvents asks for consent on the URL that it will post to, with the same credential. */
    bool asks_consent =
        strcmp(line->method, "OPTIONS") == 0 && request_header(request, "WebHook-Request-Origin");
    const char *method = asks_consent ? "POST" : line->method;
    request->route = with_method(first, method);
    if (asks_consent && request->route &&
        (request->route->handle != handle_ingest || request->route->access == ACCESS_SIGNED))
        request->route = NULL;
    bool names_a_table = request->route && request->route->access != ACCESS_SIGNED &&
                         catalog_table(request->catalog, match.table);
    if (!names_a_table && strcmp(method, "POST") == 0 && match_alias(exchange, path))
        return true;
    /* An upload may have any name, which does not make every other path under a table a route. */
    if (!first->path || (!request->route && first->handle == handle_ingest &&
                         slice_ends_with(slice_of(first->path), SLICE("{name}"))))
        return !reply_problem(request, PROBLEM_NOT_FOUND,
                              "there is no such route; records go to POST /api/{table}", NULL);
    if (!request->route) {
        const char *allowed = first->method;
        for (const struct route *route = first + 1; route->path; route++)
            if (strcmp(route->path, first->path) == 0)
                allowed = arena_printf(&request->arena, "%s, %s", allowed, route->method);
        reply_header(request, "Allow", allowed);
        reply_problem(request, PROBLEM_WRONG_METHOD,
                      arena_printf(&request->arena, "this path takes %s", allowed), NULL);
        return false;
    }
    const char *table = url_decode(&request->arena, match.table);
    request->name = url_decode(&request->arena, match.name);
    request->ends_in_slash = slice_ends_with(path, SLICE("/"));
    exchange->table_name = slice_of(table);
    if (!table || !request->name)
        reply_problem(request, PROBLEM_BAD_REQUEST, "the path holds a malformed %-escape or a NUL", NULL);
    return table && request->name;
}

/* Sets *found to the path's table in `catalog`, which must be the snapshot that `caller` points into. */
static bool check_rights(const struct exchange *exchange, const struct catalog *catalog,
                         struct caller *caller, const struct table **found, struct error *err)
{
    static const struct {
        enum grant grant;
        const char *name;
    } needs[ACCESS_ADMIN + 1] = {[ACCESS_WRITE] = {GRANT_WRITE, "write"},
                                 [ACCESS_SIGNED] = {GRANT_WRITE, "write"},
                                 [ACCESS_READ] = {GRANT_READ, "read"},
                                 [ACCESS_DOWNLOAD] = {GRANT_DOWNLOAD, "download"}};
    const struct client *client = caller->client;
    enum access access = exchange->request.route->access;
    const struct table *table = catalog_table(catalog, exchange->table_name);
    bool is_unknown = exchange->table_name.len && !table;
    bool granted = access == ACCESS_OPTIONAL || access == ACCESS_CLIENT ||
                   (access == ACCESS_ADMIN && client_is_admin(client)) ||
                   (table && (client_grants(client, slice_of(table->name)) & needs[access].grant));
    /* Which tables exist is told only to those who could use any of them. */
    if (is_unknown && (client_is_admin(client) || (access != ACCESS_ADMIN && client_has_wildcard(client))))
        return fail(err, ERROR_NOT_FOUND, "there is no such table; GET /api lists them");
    *found = table;
    if (granted)
        return true;
    caller->refusal = "not_granted";
    if (!needs[access].name)
        return fail(err, ERROR_DENIED, "only an admin may do this");
    return fail(err, ERROR_DENIED, "this client has no \"%s\" grant on that table", needs[access].name);
}

static bool is_unproven(const struct exchange *exchange)
{
    return exchange->attempt.signer && !exchange->request.caller.client;
}

bool router_check_size(const struct exchange *exchange, uint64_t bytes, struct error *err)
{
    return bytes <= exchange->max_bytes ||
           fail(err, ERROR_TOO_LARGE, "the body is larger than the limit of %llu bytes (%s)",
                (unsigned long long)exchange->max_bytes,
                is_unproven(exchange) ? "webhook_bytes" : "body_bytes");
}

static bool check_declared_size(struct exchange *exchange, struct error *err)
{
    const struct request *request = &exchange->request;
    exchange->max_bytes = is_unproven(exchange)
                              ? (uint64_t)request->app->gateway->settings->limits.webhook_bytes
                          : request->route->handle == handle_ingest ? (uint64_t)request->table->body_bytes
                          : request->caller.client                  ? MAX_OTHER_BODY_BYTES
                                                                    : 0;
    if (!router_check_size(exchange, exchange->declared_bytes, err))
        return false;
    if (exchange->declared_bytes > request->reservation.budget->limit)
        return reservation_fail(&(struct reservation){request->reservation.budget, .could_never_fit = true},
                                err);
    return true;
}

/* Senders and proxies add parameters of their own, so only what was surely meant for the gateway is refused.
 */
static bool check_query(const struct request *request, struct error *err)
{
    const struct route *route = request->route;
    for (size_t i = 0; i < request->query.count; i++) {
        const struct field *given = &request->query.items[i];
        struct slice name = slice_of(given->name);
        if (slice_in_words(name, route->parameters, slice_equal)) {
            if (strcmp(request_query(request, given->name), given->value) != 0)
                return fail(err, ERROR_INVALID, "the query parameter %s is repeated", given->name);
            continue;
        }
        for (struct slice rest = slice_of(route->parameters), known; slice_split(&rest, ' ', &known);)
            if (typo_of(name, known))
                return fail(err, ERROR_INVALID, "there is no query parameter \"%s\"; did you mean \"%.*s\"?",
                            given->name, SLICE_ARG(known));
        if (strcmp(route->method, "GET") != 0 &&
            (slice_equal(name, SLICE("dry_run")) || typo_of(name, SLICE("dry_run"))))
            return fail(err, ERROR_INVALID, "this route has no dry_run; nothing was done");
    }
    return true;
}

struct holdings *router_holdings(const struct exchange *exchange)
{
    static struct holdings strangers;
    const struct caller *caller = &exchange->request.caller;
    return caller->client ? client_holdings(caller->client) : &strangers;
}

/* What is public and answered at once holds nothing, so that a flood of strangers cannot fail /healthz. */
static bool take_share(struct exchange *exchange, struct error *err)
{
    struct request *request = &exchange->request;
    struct seat *seat = &exchange->connection->seat;
    struct holdings *holdings = router_holdings(exchange);
    if (request->caller.client && !seat->is_known)
        seat->is_known = true;
    reservation_assign(&request->reservation, &holdings->memory);
    return (!request->caller.client && request->route->lane == LANE_LOOP) ||
           seat_hold(seat, &holdings->connections, err);
}

/* Nothing here may depend on the path's client or table. The connection is not held, so it gives way as any
 * stranger's does. */
static enum admission await_signature(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    exchange->unproven.budget = &request->app->unproven;
    reservation_assign(&exchange->unproven, guard_note_stranger(request->app->gateway->guard,
                                                                &exchange->attempt, &request->caller));
    struct error err;
    if (check_query(request, &err) && check_declared_size(exchange, &err))
        return ADMITTED;
    reply_error(request, &err);
    return ADMISSION_REFUSED;
}

static enum admission admit_caller(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    enum access access = request->route->access;
    bool anonymous =
        access == ACCESS_PUBLIC || (access == ACCESS_OPTIONAL &&
                                    !attempt_has_credential(&exchange->attempt, request->catalog->policies));
    struct error err;
    enum admission admission = ADMITTED;
    if (!anonymous)
        admission = guard_admit(request->app->gateway->guard, request->catalog->policies, &exchange->attempt,
                                &request->caller, &err);
    else if (request->route->lane == LANE_SLOW) /* its address goes into the audit trail */
        guard_note_stranger(request->app->gateway->guard, &exchange->attempt, &request->caller);
    if (admission == ADMITTED &&
        !((anonymous || check_rights(exchange, request->catalog, &request->caller, &request->table, &err)) &&
          check_query(request, &err) && check_declared_size(exchange, &err) && take_share(exchange, &err)))
        admission = ADMISSION_REFUSED;
    if (admission == ADMISSION_REFUSED)
        reply_error(request, &err);
    return admission;
}

enum admission router_admit(struct exchange *exchange)
{
    return exchange->attempt.signer ? await_signature(exchange) : admit_caller(exchange);
}

enum admission router_verify(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    catalog_release(&request->catalog);
    request->catalog = gateway_catalog(request->app->gateway);
    const char *answer =
        guard_answer_challenge(request->catalog->policies, &exchange->attempt, &request->arena);
    if (answer) {
        reply_header(request, CHALLENGE_HEADER "-response", answer);
        reply_bytes(request, 200, NULL, SLICE(""));
        return ADMISSION_REFUSED;
    }
    exchange->attempt.body = buf_slice(&request->body);
    exchange->declared_bytes = exchange->received_bytes;
    enum admission admission = admit_caller(exchange);
    if (admission != ADMISSION_MUST_WAIT)
        reservation_shrink(&exchange->unproven, exchange->unproven.held);
    return admission;
}

/* A refused request stays with its snapshot, so that the log can say whose it was. */
static bool judge_again(struct exchange *exchange, bool move, struct error *err)
{
    struct request *request = &exchange->request;
    int64_t now_us = clock_steady_us();
    /* Only a move brings the request itself up to date, so its age counts from the start. */
    int64_t age_us = now_us - (move ? exchange->started_us : exchange->judged_us);
    if (!request->caller.client || exchange->attempt.signer ||
        age_us < (move ? READMIT_AFTER_US : CONFIRM_EVERY_US))
        return true;
    exchange->judged_us = now_us;
    struct gateway *gateway = request->app->gateway;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    struct caller caller = request->caller;
    const struct table *table = NULL;
    if (!guard_confirm(gateway->guard, catalog->policies, &exchange->attempt, request->time_ms, &caller,
                       err) ||
        !check_rights(exchange, catalog, &caller, &table, err)) {
        request->caller.refusal = caller.refusal;
        return false;
    }
    if (move) {
        catalog_release(&request->catalog);
        request->catalog = catalog_ref(catalog);
        request->caller = caller;
        request->table = table;
    }
    return true;
}

bool router_confirm(struct exchange *exchange, struct error *err)
{
    return judge_again(exchange, false, err);
}

bool router_readmit(struct exchange *exchange, struct error *err)
{
    return judge_again(exchange, true, err);
}
