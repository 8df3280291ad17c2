#include "lib/base/arena.h"

#include <stdio.h>

/* Under AddressSanitizer each allocation gets its own block, so that overruns stay visible. */
#ifdef __SANITIZE_ADDRESS__
enum { SHARED_BLOCK_BYTES = 0, ALIGNMENT = 1 };
#else
enum { SHARED_BLOCK_BYTES = 4000, ALIGNMENT = _Alignof(max_align_t) };
#endif

struct arena_block {
    struct arena_block *next;
    _Alignas(max_align_t) char bytes[];
};

struct arena_cleanup {
    struct arena_cleanup *next;
    void (*release)(void *object);
    void *object;
};

static void *take(struct arena *arena, size_t size)
{
    if (size > SIZE_MAX / 4)
        return NULL;
    size = ((size ? size : 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > arena->room) {
        bool alone = size > SHARED_BLOCK_BYTES / 2;
        struct arena_block *block =
            alone ? calloc(1, sizeof *block + size) : malloc(sizeof *block + SHARED_BLOCK_BYTES);
        if (!block)
            return NULL;
        block->next = arena->blocks;
        arena->blocks = block;
        if (alone)
            return block->bytes;
        arena->next = block->bytes;
        arena->room = SHARED_BLOCK_BYTES;
    }
    char *taken = arena->next;
    arena->next += size;
    arena->room -= size;
    return memset(taken, 0, size);
}

void *arena_try(struct arena *arena, size_t size)
{
    if (!reservation_grow(arena->reservation, size))
        return NULL;
    arena->charged += size;
    return take(arena, size);
}

void *arena_alloc(struct arena *arena, size_t size)
{
    return must_have(take(arena, size));
}

char *arena_text(struct arena *arena, struct slice text)
{
    char *copy = arena_alloc(arena, text.len + 1);
    return text.len ? memcpy(copy, text.ptr, text.len) : copy;
}

char *arena_vprintf(struct arena *arena, const char *format, va_list args)
{
    SCOPED(heap_release) char *text = must_vprintf(format, args);
    return arena_text(arena, slice_of(text));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void arena_defer(struct arena *arena, void (*release)(void *object), void *object)
{
    struct arena_cleanup *cleanup = arena_alloc(arena, sizeof *cleanup);
    *cleanup = (struct arena_cleanup){arena->cleanups, release, object};
    arena->cleanups = cleanup;
}

void arena_release(struct arena *arena)
{
    for (struct arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->object);
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    reservation_shrink(arena->reservation, arena->charged);
    *arena = (struct arena){.reservation = arena->reservation};
}
