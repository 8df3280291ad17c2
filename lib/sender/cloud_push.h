/* The senders of the clouds' push protocols. */
#pragma once

#include "lib/sender/sender.h"

extern const struct sender firehose_sender, pubsub_sender, eventgrid_sender, cloudevents_sender;
