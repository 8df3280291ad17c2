/* Tells the audit trail of edits to the gateway's settings, schemas and policies. */
#pragma once

#include "lib/gateway/gateway.h"

/* Reads the files, and notes those that differ from *seen, which it then replaces. Start from NULL; end with
 * json_decref(). It does not wait for the trail. */
void edits_notice(struct gateway *gateway, json_t **seen);
