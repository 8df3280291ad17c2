/* Small JSON documents through jansson: settings, policies, claims, replies. Never records, whose numbers
 * jansson would respell. */
#pragma once

#include <jansson.h>

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/base/fields.h"

/* Refuses a repeated key and takes a byte-order mark. Errors are ERROR_CONFIG, with `name`, line and
 * column, and quote nothing, as the text may hold secrets. Ownership: json_decref() the result. */
json_t *document_parse(struct slice text, const char *name, struct error *err);

/* The same from a file, which must hold an object. A missing file is ERROR_NOT_FOUND. */
json_t *document_load(const char *path, struct error *err);

/* Passes the caller's reference to the arena. Returns `json`, which may be NULL. */
json_t *document_keep(struct arena *arena, json_t *json);

/* A member that is a string, or "". Borrowed from `object`, which may be NULL. */
const char *document_string(const json_t *object, const char *key);

/* Appends compact JSON. */
void document_write(struct buf *out, const json_t *json);

/* A JSON string from any bytes; those that are not UTF-8 become U+FFFD. NULL gives null. */
json_t *document_text(const char *text);

/* Headers as an object, or NULL if there are none; and back, pointing into that object and the arena. */
json_t *document_of_fields(struct fields fields);
struct fields document_fields(json_t *object, struct arena *arena);

/* A time as a JSON string, to the second. 0 gives null. */
json_t *document_time(int64_t time_ms);
