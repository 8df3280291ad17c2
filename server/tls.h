/* The server's certificate and key, and its clients' authorities, which may be replaced while it runs. A
 * process has one at a time. */
#pragma once

#include <gnutls/abstract.h>

#include "lib/catalog/settings.h"
#include "lib/policy/guard.h"

/* Loads the pair and checks that they belong together. Errors are ERROR_CONFIG. */
struct tls *tls_open(const struct tls_settings *settings, struct error *err);

/* From now on, new connections get a changed pair. A broken one is logged, and the last good one stays. */
void tls_watch(struct tls *tls);

/* After the daemons have stopped. NULL is fine. */
void tls_close(struct tls *tls);

/* Has a session, before its handshake, ask for a certificate. None is demanded, as others show keys. NULL if
 * there is no "client_ca". Threads: one at a time for a peer. */
struct tls_peer *tls_peer_new(struct tls *tls, gnutls_session_t session);
void tls_peer_free(struct tls_peer *peer); /* NULL is fine */

/* After the handshake: NULL if it showed none. Its trust is judged by the authorities and the time of now. */
const struct client_certificate *tls_peer_certificate(struct tls_peer *peer);

/* TLS 1.2 and later, and only key exchanges with forward secrecy. */
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:%SERVER_PRECEDENCE"

/* Gives a handshake the pair that is in use. */
gnutls_certificate_retrieve_function3 tls_supply_pair;
