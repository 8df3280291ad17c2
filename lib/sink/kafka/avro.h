/* Plain JSON records as Avro's binary encoding. */
#pragma once

#include "lib/record/transform.h"
#include "lib/schema/schema.h"

/* A compiled Avro schema. Errors are ERROR_CONFIG. Threads: any. */
struct avro_codec *avro_codec_new(struct slice schema, struct error *err);
void avro_codec_free(struct avro_codec *codec); /* NULL is fine */

/* ERROR_INVALID names a property that the JSON Schema declares, the transform leaves, and Avro would lose. */
bool avro_has_fields_for(const struct avro_codec *codec, const struct schema *schema,
                         const struct transform *transform, struct error *err);

/* Scratch space for a run of records. The codec must outlive it. Threads: one at a time. */
struct avro_encoder *avro_encoder_new(const struct avro_codec *codec);
void avro_encoder_release(struct avro_encoder **encoder); /* for SCOPED(); NULL is fine */

/* Valid until the encoder's next call. The message quotes no value. */
struct avro_misfit {
    struct slice pointer;
    const char *message;
};

/* Appends the record, or is false if it does not fit. A lack of memory shows in buf_check(out). */
bool avro_encode(struct avro_encoder *encoder, const struct node *record, struct buf *out,
                 struct avro_misfit *misfit);
