/* Files that are built into the program. */
#pragma once

#include <embedded_stamp.h>

#include "lib/base/slice.h"

/* At file scope, EMBED(page, "handlers/console/index.html") makes EMBEDDED(page) that file's bytes, with a
 * NUL after them. The path is from the root of the source tree. The names are global, as link-time
 * optimisation may part them from their users. */
#define EMBED(name, path) \
    __asm__(".pushsection .rodata\n.globl " #name "_start, " #name "_end\n" #name \
            "_start: .incbin \"" SOURCE_ROOT "/" path "\"\n" #name "_end: .byte 0\n.popsection"); \
    extern const char name##_start[] __attribute__((visibility("hidden"))), \
        name##_end[] __attribute__((visibility("hidden")))

#define EMBEDDED(name) ((struct slice){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start})
