/* Web addresses, taken apart and put together. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buf.h"

struct url {
    const char *scheme; /* "http" or "https" */
    const char *host;   /* as in a Host header: with the port, unless that is the scheme's own */
    const char *path;   /* still encoded, and with no final slash, so perhaps empty */
    const char *query;  /* NULL if there is none */
    bool has_user;
};

/* An address with no scheme is https. The parts live in the arena. */
bool url_parse(const char *text, struct arena *arena, struct url *out);

/* Appends "name=value" to a query or a form, with the value encoded. A NULL value adds nothing. */
void query_add(struct buf *query, const char *name, const char *value);
