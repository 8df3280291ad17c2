/* Webhooks that post an HTML form. */
#pragma once

#include "lib/sender/sender.h"

/* A sender's `unwrap`. A form whose only field is "payload" gives that field's JSON, and any other form an
 * object of strings. A body that is no form stays as it is. */
bool form_unwrap(struct message *message, struct buf *room, struct error *err);
