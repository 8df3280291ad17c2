/* Errors as RFC 9457 problems. */
#pragma once

#include "handlers/handler.h"

#define PROBLEM_TYPE_PREFIX "urn:landfall:problem:"

#define PROBLEMS(X) \
    X(PARTLY_REFUSED, 207, "partly-refused", "Some records were refused") \
    X(BAD_REQUEST, 400, "bad-request", "The request is malformed") \
    X(UNREADABLE, 400, "unreadable-body", "The body cannot be read") \
    X(UNAUTHENTICATED, 401, "unauthenticated", "A valid credential is needed") \
    X(FORBIDDEN, 403, "forbidden", "This is not allowed") \
    X(NOT_FOUND, 404, "not-found", "There is no such thing") \
    X(WRONG_METHOD, 405, "method-not-allowed", "This method is not served here") \
    X(TOO_SLOW, 408, "too-slow", "The request took too long to arrive") \
    X(CONFLICT, 409, "conflict", "The same is already being done") \
    X(TOO_LARGE, 413, "too-large", "The request is past a limit") \
    X(UNSUPPORTED, 415, "unsupported-media", "This kind of body is not taken") \
    X(INVALID, 422, "invalid-records", "Records were refused") \
    X(KEY_REUSED, 422, "idempotency-key-reused", "This Idempotency-Key came with another body") \
    X(THROTTLED, 429, "throttled", "A rate or quota is used up") \
    X(UNAVAILABLE, 503, "unavailable", "Try again later")

#define AS_PROBLEM_ID(id, status, name, title) PROBLEM_##id,
enum problem { PROBLEMS(AS_PROBLEM_ID) };

/* `extra`, which may be NULL, is an object of further members; this takes the reference. Returns true. */
bool reply_problem(struct request *request, enum problem problem, const char *detail, json_t *extra);

/* The problem for an error's kind. What may name a path or a host goes to the log and to admins only. */
bool reply_error(struct request *request, const struct error *err);
bool reply_error_with(struct request *request, const struct error *err, json_t *extra);
