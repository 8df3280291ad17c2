/* The sink that makes each record a Kafka message, and each refused body a dead letter. */
#pragma once

#include "lib/sink/sink.h"

extern const struct sink_driver kafka_driver;
