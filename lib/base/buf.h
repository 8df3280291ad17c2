/* A growing run of bytes that remembers a failed allocation, so a writer appends freely and checks once. */
#pragma once

#include "lib/base/budget.h"
#include "lib/base/slice.h"

/* This many readable bytes always follow `cap`, which is what the JSON parser needs after its input. */
enum { BUF_PADDING = 64 };

/* Start from {0} or {.reservation = ...}; end with buf_release(). Threads: one at a time. */
struct buf {
    char *ptr;
    size_t len, cap;
    struct reservation *reservation; /* charged for `cap`; may be NULL */
    size_t expected;                 /* if not 0, the final size: spare room is not taken past it */
    bool failed;
};

bool buf_grow(struct buf *buf, size_t extra);

/* Makes room for `extra` more bytes at ptr + len. */
static inline bool buf_reserve(struct buf *buf, size_t extra)
{
    return (buf->ptr && !buf->failed && extra <= buf->cap - buf->len) || buf_grow(buf, extra);
}

static inline void buf_add(struct buf *buf, struct slice bytes)
{
    if (bytes.len && buf_reserve(buf, bytes.len)) {
        memcpy(buf->ptr + buf->len, bytes.ptr, bytes.len);
        buf->len += bytes.len;
    }
}

static inline void buf_add_char(struct buf *buf, char c)
{
    if (buf_reserve(buf, 1))
        buf->ptr[buf->len++] = c;
}

static inline void buf_add_text(struct buf *buf, const char *text)
{
    buf_add(buf, slice_of(text));
}

static inline struct slice buf_slice(const struct buf *buf)
{
    return (struct slice){buf->ptr ? buf->ptr : "", buf->len};
}

void buf_add_int(struct buf *buf, int64_t value);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* The content with a NUL after it; valid until the next change. */
const char *buf_text(struct buf *buf);

/* False, with the reason, if any append was lost. */
bool buf_check(const struct buf *buf, struct error *err);

/* Frees the bytes. The buf keeps its reservation and may be used again. */
void buf_release(struct buf *buf);
