/* What will behave differently in a gateway that the last release has served. */
#pragma once

#include "lib/gateway/gateway.h"

/* Warns of each such thing, until this release has served the gateway. It writes nothing. Blocks. */
void upgrade_advise(struct gateway *gateway, struct reporter *reporter);
