/* Scoped cleanup, and allocation for small bookkeeping. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Calls release(&variable) on leaving the scope. Initialise the variable where it is declared. */
#define SCOPED(release) __attribute__((cleanup(release)))

static inline void heap_release(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

static inline void fd_release(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* These end the process when memory is gone, which loses nothing that was acknowledged. Anything whose
 * size a sender chooses goes through a buf or an arena instead, where the failure becomes a refusal.
 * Ownership: free() the result. */
void *must_alloc(size_t size) __attribute__((malloc, returns_nonnull)); /* zeroed */
void *must_realloc(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *text) __attribute__((returns_nonnull));
char *must_printf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *must_vprintf(const char *format, va_list args) PRINTF_LIKE(1, 0) __attribute__((returns_nonnull));
void *must_have(void *allocated) __attribute__((returns_nonnull)); /* for a library's allocations */
