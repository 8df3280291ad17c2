/* The sink that has a Pinot controller build each parcel into one segment of an offline table. */
#pragma once

#include "lib/sink/sink.h"

extern const struct sink_driver pinot_driver;
