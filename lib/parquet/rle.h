/* The hybrid of run lengths and bit packing, in which levels and dictionary indexes are stored. */
#pragma once

#include "lib/base/buf.h"

enum { RLE_GROUP = 8 };

/* Start from {.bits = ...}; the caller releases `out`. */
struct rle_encoder {
    struct buf out;
    unsigned bits;
    uint32_t last, repeats; /* the run that ends with the last value, counted from a group's start at most */
    uint32_t group[RLE_GROUP];
    unsigned grouped;
    unsigned packed_groups; /* in the open packed run, whose head is at `packed_at` */
    size_t packed_at;
};

void rle_end_run(struct rle_encoder *encoder);
void rle_pack_group(struct rle_encoder *encoder);

static inline void rle_add(struct rle_encoder *encoder, uint32_t value)
{
    if (value != encoder->last) {
        if (encoder->repeats >= RLE_GROUP)
            rle_end_run(encoder);
        encoder->last = value;
        encoder->repeats = 0;
    }
    if (++encoder->repeats >= RLE_GROUP)
        return;
    encoder->group[encoder->grouped++] = value;
    if (encoder->grouped == RLE_GROUP)
        rle_pack_group(encoder);
}

/* Completes `out`. Empty that, and the encoder may be used again. */
void rle_finish(struct rle_encoder *encoder);

/* Start from {bytes, bits}, with at most 32 bits. */
struct rle_decoder {
    struct slice rest;
    unsigned bits;
    uint64_t left;   /* in this run */
    uint32_t value;  /* that it repeats */
    const char *run; /* if it is packed instead */
    uint64_t bit;
};

bool rle_next_run(struct rle_decoder *decoder);

/* False past the end. It reads up to 8 bytes beyond its input, which a buf's padding allows. */
static inline bool rle_next(struct rle_decoder *decoder, uint32_t *value)
{
    if (!decoder->left && !rle_next_run(decoder))
        return false;
    decoder->left--;
    *value = decoder->value;
    if (decoder->run) {
        uint64_t word;
        memcpy(&word, decoder->run + decoder->bit / 8, sizeof word);
        *value = (uint32_t)(word >> decoder->bit % 8 & ((UINT64_C(1) << decoder->bits) - 1));
        decoder->bit += decoder->bits;
    }
    return true;
}
