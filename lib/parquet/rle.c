#include "lib/parquet/rle.h"

#include "lib/parquet/thrift.h"

/* So that a packed run's head, which is written before its length is known, is one byte. */
enum { MAX_PACKED_GROUPS = 63 };

void rle_end_run(struct rle_encoder *encoder)
{
    varint_write(&encoder->out, (uint64_t)encoder->repeats << 1);
    buf_add(&encoder->out, (struct slice){(const char *)&encoder->last, (encoder->bits + 7) / 8});
    encoder->repeats = encoder->grouped = encoder->packed_groups = 0;
}

void rle_pack_group(struct rle_encoder *encoder)
{
    struct buf *out = &encoder->out;
    encoder->repeats = encoder->grouped = 0;
    unsigned bits = encoder->bits;
    if (!buf_reserve(out, 1 + bits))
        return;
    if (encoder->packed_groups % MAX_PACKED_GROUPS == 0) {
        encoder->packed_groups = 0;
        encoder->packed_at = out->len++;
    }
    out->ptr[encoder->packed_at] = (char)(++encoder->packed_groups << 1 | 1);
    char *next = out->ptr + out->len;
    uint64_t word = 0;
    for (unsigned i = 0, held = 0; i < RLE_GROUP; i++) {
        word |= (uint64_t)encoder->group[i] << held;
        memcpy(next, &word, sizeof word); /* which may reach into the buf's padding */
        held += bits;
        next += held / 8;
        word >>= held & ~7U;
        held %= 8;
    }
    out->len += bits;
}

void rle_finish(struct rle_encoder *encoder)
{
    if (encoder->repeats && encoder->repeats >= encoder->grouped) {
        rle_end_run(encoder);
    } else if (encoder->grouped) {
        memset(encoder->group + encoder->grouped, 0, (RLE_GROUP - encoder->grouped) * sizeof(uint32_t));
        rle_pack_group(encoder);
    }
    encoder->packed_groups = 0;
}

bool rle_next_run(struct rle_decoder *decoder)
{
    uint64_t head;
    if (!varint_read(&decoder->rest, &head) || head > UINT32_MAX)
        return false;
    size_t bytes = head & 1 ? (head >> 1) * decoder->bits : (decoder->bits + 7) / 8;
    decoder->left = head & 1 ? (head >> 1) * RLE_GROUP : head >> 1;
    decoder->run = head & 1 ? decoder->rest.ptr : NULL;
    decoder->bit = decoder->value = 0;
    if (bytes > decoder->rest.len) {
        /* Some writers leave out the padding of the last group. */
        bytes = decoder->rest.len;
        decoder->left = decoder->run && decoder->bits ? bytes * 8 / decoder->bits : 0;
    } else if (!(head & 1)) {
        memcpy(&decoder->value, decoder->rest.ptr, bytes);
    }
    decoder->rest = slice_after(decoder->rest, bytes);
    return decoder->left > 0;
}
