/* The server's certificate and key, which may be replaced while it runs. A process has one at a time. */
#pragma once

#include <gnutls/abstract.h>

#include "lib/catalog/settings.h"

/* Loads the pair and checks that they belong together. Errors are ERROR_CONFIG. */
struct tls *tls_open(const struct tls_settings *settings, struct error *err);

/* From now on, new connections get a changed pair. A broken one is logged, and the last good one stays. */
void tls_watch(struct tls *tls);

/* After the daemons have stopped. NULL is fine. */
void tls_close(struct tls *tls);

/* TLS 1.2 and later, and only key exchanges with forward secrecy. */
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:%SERVER_PRECEDENCE"

/* Gives a handshake the pair that is in use. */
gnutls_certificate_retrieve_function3 tls_supply_pair;
