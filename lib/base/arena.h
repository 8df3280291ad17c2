/* Allocations that all end together: with a request, a snapshot, a compiled schema. */
#pragma once

#include "lib/base/budget.h"
#include "lib/base/slice.h"

/* Start from {0} or {.reservation = ...}; end with arena_release(). Threads: one at a time. */
struct arena {
    struct reservation *reservation; /* charged by arena_try() only; may be NULL */
    struct arena_block *blocks;
    struct arena_cleanup *cleanups;
    char *next;
    size_t room, charged;
};

/* Zeroed and aligned, for sizes that a sender chooses. NULL when it cannot: see reservation_fail(). */
void *arena_try(struct arena *arena, size_t size);

/* For small or operator-chosen sizes. Like must_alloc(), these do not fail. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));
char *arena_text(struct arena *arena, struct slice text) __attribute__((returns_nonnull)); /* adds a NUL */
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3)
    __attribute__((returns_nonnull));
char *arena_vprintf(struct arena *arena, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* Has arena_release() call release(object). The last one added runs first, before any memory goes. */
void arena_defer(struct arena *arena, void (*release)(void *object), void *object);

/* The arena keeps its reservation and may be used again. */
void arena_release(struct arena *arena);
