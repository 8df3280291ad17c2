/* simdjson, for C. Its first stage finds every token and checks UTF-8 and strings with vector instructions.
 * Its later stages are not used: they neither say where and why a text is wrong, nor take a batch in parts.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIMD_WINDOW_BYTES = 32 * 1024 };

/* An indexer has a fixed size, and each thread keeps one between uses. Taking gives NULL without memory. */
struct indexer *indexer_take(void);
void indexer_give_back(struct indexer *indexer);

/* Finds the tokens in up to SIMD_WINDOW_BYTES of text. Returns their `*count` offsets followed by `length`,
 * valid until the next call; or NULL if there is no token, or bad UTF-8, or a string that is left open or
 * holds a control character. */
const uint32_t *indexer_run(struct indexer *indexer, const char *text, size_t length, size_t *count);

/* Copies well-formed JSON without the whitespace between its tokens, and returns the new length.
 * `out` needs room for `length` + 64 bytes. */
size_t simd_minify(const char *json, size_t length, char *out);

#ifdef __cplusplus
}
#endif
