#include "lib/base/uuid.h"

#include <ctype.h>
#include <stdlib.h>

#include "lib/base/digest.h"

enum { UUID_BYTES = 16, TIME_BYTES = 6 };

static bool is_dash_position(size_t at)
{
    return at == 8 || at == 13 || at == 18 || at == 23;
}

struct uuid uuid_from_bytes(const struct uuid_bytes *id)
{
    struct uuid out = {0};
    for (size_t i = 0, at = 0; i < UUID_BYTES; i++) {
        if (is_dash_position(at))
            out.text[at++] = '-';
        out.text[at++] = "0123456789abcdef"[id->bytes[i] >> 4];
        out.text[at++] = "0123456789abcdef"[id->bytes[i] & 15];
    }
    return out;
}

static unsigned digit_value(char digit)
{
    return ((unsigned)digit & 15) + (digit > '9' ? 9 : 0);
}

struct uuid_bytes uuid_to_bytes(const struct uuid *id)
{
    struct uuid_bytes out;
    for (size_t i = 0, at = 0; i < UUID_BYTES; i++, at += 2) {
        at += is_dash_position(at);
        out.bytes[i] = (unsigned char)(digit_value(id->text[at]) << 4 | digit_value(id->text[at + 1]));
    }
    return out;
}

int64_t uuid_bytes_time_ms(const struct uuid_bytes *id)
{
    int64_t time_ms = 0;
    for (int i = 0; i < TIME_BYTES; i++)
        time_ms = time_ms << 8 | id->bytes[i];
    return time_ms;
}

static struct uuid assemble(int64_t time_ms, const unsigned char *noise)
{
    struct uuid_bytes id;
    for (int i = 0; i < TIME_BYTES; i++)
        id.bytes[i] = (unsigned char)((uint64_t)time_ms >> (8 * (TIME_BYTES - 1 - i)));
    memcpy(id.bytes + TIME_BYTES, noise, UUID_BYTES - TIME_BYTES);
    id.bytes[6] = 0x70 | (id.bytes[6] & 0x0f); /* version */
    id.bytes[8] = 0x80 | (id.bytes[8] & 0x3f); /* variant */
    return uuid_from_bytes(&id);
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
    bool is_sound = true;
    for (size_t i = 0; i < UUID_LENGTH; i++) {
        /* With no branches, as digits and letters come at random. */
        unsigned c = (unsigned char)text.ptr[i], lower = c | ' ';
        is_sound &= is_dash_position(i) ? c == '-' : (c - '0' < 10) | (lower - 'a' < 6);
        id.text[i] = (char)lower;
    }
    if (is_sound)
        *out = id;
    return is_sound;
}

bool uuid_has_time(const struct uuid *id)
{
    return id->text[strlen("00000000-0000-")] == '7';
}

int64_t uuid_time_ms(const struct uuid *id)
{
    return (int64_t)(strtoull(id->text, NULL, 16) << 16 | strtoull(id->text + 9, NULL, 16));
}
