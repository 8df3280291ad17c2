#include "lib/base/uuid.h"

#include <ctype.h>
#include <stdlib.h>

#include "lib/base/digest.h"

enum { UUID_BYTES = 16, TIME_BYTES = 6 };

static bool is_dash_position(size_t at)
{
    return at == 8 || at == 13 || at == 18 || at == 23;
}

static struct uuid assemble(int64_t time_ms, const unsigned char *noise)
{
    unsigned char bytes[UUID_BYTES];
    for (int i = 0; i < TIME_BYTES; i++)
        bytes[i] = (unsigned char)((uint64_t)time_ms >> (8 * (TIME_BYTES - 1 - i)));
    memcpy(bytes + TIME_BYTES, noise, UUID_BYTES - TIME_BYTES);
    bytes[6] = 0x70 | (bytes[6] & 0x0f); /* version */
    bytes[8] = 0x80 | (bytes[8] & 0x3f); /* variant */

    struct uuid id = {0};
    for (size_t i = 0, at = 0; i < UUID_BYTES; i++) {
        if (is_dash_position(at))
            id.text[at++] = '-';
        id.text[at++] = "0123456789abcdef"[bytes[i] >> 4];
        id.text[at++] = "0123456789abcdef"[bytes[i] & 15];
    }
    return id;
}

struct uuid uuid_new(int64_t time_ms)
{
    /* Randomness costs a system call, so each thread fetches enough for many ids. */
    static _Thread_local unsigned char noise[64][UUID_BYTES - TIME_BYTES];
    static _Thread_local size_t left;
    if (!left) {
        arc4random_buf(noise, sizeof noise);
        left = sizeof noise / sizeof noise[0];
    }
    return assemble(time_ms, noise[--left]);
}

struct uuid uuid_derive(int64_t time_ms, struct slice seed)
{
    struct digest noise = sha256(seed);
    return assemble(time_ms, noise.bytes);
}

bool uuid_parse(struct slice text, struct uuid *out)
{
    if (text.len != UUID_LENGTH)
        return false;
    struct uuid id = {0};
    for (size_t i = 0; i < UUID_LENGTH; i++) {
        unsigned char c = (unsigned char)text.ptr[i];
        if (is_dash_position(i) ? c != '-' : !isxdigit(c))
            return false;
        id.text[i] = (char)tolower(c);
    }
    *out = id;
    return true;
}

int64_t uuid_time_ms(const struct uuid *id)
{
    return (int64_t)(strtoull(id->text, NULL, 16) << 16 | strtoull(id->text + 9, NULL, 16));
}
