/* A Schema Registry that speaks Confluent's API, with what it has said kept in memory. Threads: any. */
#pragma once

#include "lib/sink/sink.h"

struct registry_options {
    bool avro;                /* otherwise JSON Schema */
    const char *avro_schemas; /* a folder of <table>.avsc; NULL takes each subject's latest version */
    int64_t timeout_ms;
};

/* One version of a subject. It never changes. */
struct subject {
    uint32_t id;
    struct avro_codec *avro; /* NULL for JSON Schema */
    char *text;
    _Atomic size_t references;
};

/* Reads a sink's "registry" setting, and touches no file or network. */
struct registry *registry_open(json_t *settings, const struct option_scope *scope,
                               const struct registry_options *options, struct error *err);
void registry_close(struct registry *registry); /* NULL is fine */

/* The schema under which a delivery's records go to `topic`. Blocks only if the delivery may wait.
 * Ownership: subject_release() *out. */
enum preparation registry_subject(struct registry *registry, const char *topic, struct delivery *delivery,
                                  struct subject **out);
void subject_release(struct subject **subject); /* for SCOPED(); NULL is fine */

/* Appends what starts each message in Confluent's wire format. */
void subject_add_frame(const struct subject *subject, struct buf *out);

bool registry_probe(struct registry *registry, struct error *err);

/* As a sink's would_take(), for a parcel that has only its names and the proposed schema. */
bool registry_would_take(struct registry *registry, const char *topic, const struct parcel *parcel,
                         const struct transform *transform, struct error *err);
