/* The server's certificate and key, which may be replaced while it runs. A process has one at a time. */
#pragma once

#include <microhttpd.h>

#include "lib/catalog/settings.h"

/* Loads the pair and checks that they belong together. Errors are ERROR_CONFIG. */
struct tls *tls_open(const struct tls_settings *settings, struct error *err);

/* From now on, new connections get a changed pair. A broken one is logged, and the last good one stays. */
void tls_watch(struct tls *tls);

/* After the daemons have stopped. NULL is fine. */
void tls_close(struct tls *tls);

/* For MHD_OPTION_ARRAY, with MHD_USE_TLS. */
const struct MHD_OptionItem *tls_daemon_options(struct tls *tls);
