/* Every type of sink, by name. */
#pragma once

#include "lib/sink/sink.h"

extern const struct sink_driver kafka_driver, pinot_driver;

/* Opens the sink that a member of "sinks" describes. The scope's arena must outlive it. */
struct sink *sink_open(const char *name, json_t *settings, const struct option_scope *scope,
                       struct error *err);
