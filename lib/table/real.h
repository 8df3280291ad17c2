/* Doubles to and from text, by the C++ library, which has the shortest spelling that C lacks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { REAL_MAX_BYTES = 32 };

/* The double nearest to a JSON number. False if that would be infinite, or zero for a number that is not. */
bool real_parse(const char *text, size_t length, double *value);

/* Writes the JSON number with the fewest digits that reads back as this finite value. Returns its length. */
size_t real_format(double value, char text[REAL_MAX_BYTES]);

#ifdef __cplusplus
}
#endif
