#include "lib/table/real.h"

#include <charconv>
#include <cmath>

bool real_parse(const char *text, size_t length, double *value)
{
    return std::from_chars(text, text + length, *value).ec == std::errc();
}

size_t real_format(double value, char text[REAL_MAX_BYTES])
{
    /* Left to choose, it spells a large value out in full, with more digits than it needs. */
    char *end = text + REAL_MAX_BYTES;
    auto written = std::fabs(value) < 1e15 ? std::to_chars(text, end, value)
                                           : std::to_chars(text, end, value, std::chars_format::scientific);
    return static_cast<size_t>(written.ptr - text);
}
