#include "lib/base/buf.h"

#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { ADDRESSES_AHEAD = 16, HUGE_PAGES_FROM = 4 << 20 };

/* A body that is sure to grow gets addresses well ahead of its room, so that it seldom has to move. They take
 * no memory until they are written. */
static char *make_room(const struct buf *buf, size_t cap)
{
    if (!buf->expected)
        return realloc(buf->ptr, cap + BUF_PADDING);
    if (malloc_usable_size(buf->ptr) >= cap + BUF_PADDING)
        return buf->ptr;
    size_t size = MAX(cap, MIN(buf->expected, ADDRESSES_AHEAD * cap));
    char *moved = realloc(buf->ptr, size + BUF_PADDING);
    /* Faults on small pages would cost a large body half as much as its parse. */
    size_t into_page = (uintptr_t)moved % (size_t)getpagesize();
    if (moved && size >= HUGE_PAGES_FROM)
        madvise(moved - into_page, into_page + malloc_usable_size(moved), MADV_HUGEPAGE);
    return moved;
}

static bool resize(struct buf *buf, size_t cap)
{
    if (!reservation_grow(buf->reservation, cap - buf->cap))
        return false;
    char *moved = make_room(buf, cap);
    if (!moved) {
        reservation_shrink(buf->reservation, cap - buf->cap);
        return false;
    }
    memset(moved + cap, 0, BUF_PADDING);
    buf->ptr = moved;
    buf->cap = cap;
    return true;
}

bool buf_grow(struct buf *buf, size_t extra)
{
    if (!buf->failed && extra <= SIZE_MAX / 4) {
        size_t needed = buf->len + extra;
        /* Each step may copy, so a small body that is sure to grow takes few of them. */
        size_t roomy = buf->cap + (buf->expected && buf->cap < 1 << 20 ? 3 * buf->cap : buf->cap / 2) + 192;
        if (buf->expected && roomy > buf->expected)
            roomy = buf->expected;
        /* Spare room is a luxury: a body that only just fits the budget still gets in. Yet with none at all,
         * every append would move the bytes. */
        for (size_t spare = roomy > needed ? roomy - needed : 0; spare; spare /= 4)
            if (resize(buf, needed + spare))
                return true;
        if (resize(buf, needed > buf->cap ? needed : buf->cap))
            return true;
    }
    buf->failed = true;
    return false;
}

void buf_add_int(struct buf *buf, int64_t value)
{
    char digits[20];
    size_t start = sizeof digits;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        digits[--start] = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        digits[--start] = '-';
    buf_add(buf, (struct slice){digits + start, sizeof digits - start});
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t room = 64; buf_reserve(buf, room);) {
        va_list args;
        va_start(args, format);
        /* The final NUL may fall in the padding. */
        int length = vsnprintf(buf->ptr + buf->len, buf->cap - buf->len + 1, format, args);
        va_end(args);
        room = length < 0 ? SIZE_MAX : (size_t)length;
        if (room <= buf->cap - buf->len) {
            buf->len += room;
            return;
        }
    }
}

const char *buf_text(struct buf *buf)
{
    if (!buf->ptr)
        return "";
    buf->ptr[buf->len] = '\0';
    return buf->ptr;
}

bool buf_check(const struct buf *buf, struct error *err)
{
    return !buf->failed || reservation_fail(buf->reservation, err);
}

void buf_release(struct buf *buf)
{
    reservation_shrink(buf->reservation, buf->cap);
    free(buf->ptr);
    *buf = (struct buf){.reservation = buf->reservation};
}
