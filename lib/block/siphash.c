#include "lib/block/siphash.h"

#include <endian.h>

static inline uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void mix(uint64_t v[4], int rounds)
{
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

static inline uint64_t squeeze(uint64_t v[4])
{
    mix(v, 4);
    return htole64(v[0] ^ v[1] ^ v[2] ^ v[3]);
}

struct sip_block siphash(const struct sip_block *key, struct slice text)
{
    uint64_t k0 = le64toh(key->halves[0]), k1 = le64toh(key->halves[1]), last = (uint64_t)text.len << 56;
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d ^ 0xee, k0 ^ 0x6c7967656e657261,
                     k1 ^ 0x7465646279746573};
    for (uint64_t word; text.len >= sizeof word; text = slice_after(text, sizeof word)) {
        memcpy(&word, text.ptr, sizeof word);
        absorb(v, le64toh(word));
    }
    for (size_t i = 0; i < text.len; i++)
        last |= (uint64_t)(unsigned char)text.ptr[i] << 8 * i;
    absorb(v, last);
    v[2] ^= 0xee;
    uint64_t first = squeeze(v);
    v[1] ^= 0xdd;
    return (struct sip_block){{first, squeeze(v)}};
}
