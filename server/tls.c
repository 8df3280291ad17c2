#include "server/tls.h"

#include <gnutls/abstract.h>
#include <gnutls/x509.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"

enum { WATCH_PERIOD_MS = 500, TRUST_LASTS_MS = 1000, MAX_CHAIN = 8 };

struct tls {
    char *certificate_path, *key_path;
    char *ca_path; /* may be NULL */
    struct ticker *watcher;
    struct digest version; /* of the files in use */
    unsigned failures;     /* in a row */

    pthread_mutex_t mutex;
    gnutls_certificate_credentials_t pair;
    gnutls_x509_trust_list_t authorities;
};

struct tls_peer {
    struct tls *tls;
    gnutls_session_t session;
    struct client_certificate certificate;
    gnutls_datum_t subject;
    int64_t judge_again_ms; /* on the steady clock */
};

/* The library's certificate callback takes no context. */
static struct tls *serving;

static gnutls_datum_t datum_of(const struct buf *bytes)
{
    return (gnutls_datum_t){(unsigned char *)bytes->ptr, (unsigned)bytes->len};
}

static bool install_pair(struct tls *tls, gnutls_datum_t certificate, gnutls_datum_t key, struct error *err)
{
    gnutls_certificate_credentials_t pair = NULL;
    int status = gnutls_certificate_allocate_credentials(&pair);
    if (status >= 0)
        status = gnutls_certificate_set_x509_key_mem(pair, &certificate, &key, GNUTLS_X509_FMT_PEM);
    if (status >= 0) {
        LOCKED(&tls->mutex);
        gnutls_certificate_credentials_t replaced = tls->pair;
        tls->pair = pair;
        pair = replaced;
    }
    if (pair)
        gnutls_certificate_free_credentials(pair);
    return status >= 0 ||
           fail(err, ERROR_CONFIG, "tls: %s and %s must be a PEM certificate and its unencrypted key: %s",
                tls->certificate_path, tls->key_path, gnutls_strerror(status));
}

static bool install_authorities(struct tls *tls, gnutls_datum_t pem, struct error *err)
{
    gnutls_x509_trust_list_t list;
    must_have(gnutls_x509_trust_list_init(&list, 0) == 0 ? &list : NULL);
    bool ok = gnutls_x509_trust_list_add_trust_mem(list, &pem, NULL, GNUTLS_X509_FMT_PEM, 0, 0) > 0;
    if (ok) {
        LOCKED(&tls->mutex);
        gnutls_x509_trust_list_t replaced = tls->authorities;
        tls->authorities = list;
        list = replaced;
    }
    gnutls_x509_trust_list_deinit(list, true);
    return ok || fail(err, ERROR_CONFIG, "tls: %s must hold one or more PEM certificates", tls->ca_path);
}

static bool load_if_changed(struct tls *tls, bool *changed, struct error *err)
{
    SCOPED(buf_release) struct buf certificate = {0};
    SCOPED(buf_release) struct buf key = {0};
    SCOPED(buf_release) struct buf ca = {0};
    if (!file_read(tls->certificate_path, &certificate, err) || !file_read(tls->key_path, &key, err) ||
        (tls->ca_path && !file_read(tls->ca_path, &ca, err)))
        return fail(err, ERROR_CONFIG, "tls: %s", err->message);
    struct digest of_pair = hmac_sha256(buf_slice(&key), buf_slice(&certificate));
    struct digest version = hmac_sha256(digest_slice(&of_pair), buf_slice(&ca));
    *changed = !digest_equal(&version, &tls->version);
    if (*changed && !((!tls->ca_path || install_authorities(tls, datum_of(&ca), err)) &&
                      install_pair(tls, datum_of(&certificate), datum_of(&key), err)))
        return false;
    tls->version = version;
    return true;
}

static int copy_chain(gnutls_certificate_credentials_t pair, gnutls_pcert_st **chain, unsigned *length)
{
    gnutls_x509_crt_t *certificates;
    unsigned count;
    int status = gnutls_certificate_get_x509_crt(pair, 0, &certificates, &count);
    if (status < 0)
        return status;
    *chain = must_have(gnutls_calloc(count, sizeof **chain));
    *length = count;
    status = gnutls_pcert_import_x509_list(*chain, certificates, length, 0);
    for (unsigned i = 0; i < count; i++)
        gnutls_x509_crt_deinit(certificates[i]);
    gnutls_free(certificates);
    if (status < 0)
        gnutls_free(*chain);
    return status;
}

static int copy_key(gnutls_certificate_credentials_t pair, gnutls_privkey_t *key)
{
    gnutls_x509_privkey_t copy;
    int status = gnutls_certificate_get_x509_key(pair, 0, &copy);
    if (status < 0)
        return status;
    must_have(gnutls_privkey_init(key) == 0 ? key : NULL);
    status = gnutls_privkey_import_x509(*key, copy, GNUTLS_PRIVKEY_IMPORT_AUTO_RELEASE);
    if (status < 0) {
        gnutls_x509_privkey_deinit(copy);
        gnutls_privkey_deinit(*key);
    }
    return status;
}

/* Each handshake owns a copy, so a reload can free the pair while handshakes are under way. */
int tls_supply_pair(gnutls_session_t session, const struct gnutls_cert_retr_st *request,
                    gnutls_pcert_st **chain, unsigned *chain_length, gnutls_ocsp_data_st **ocsp,
                    unsigned *ocsp_length, gnutls_privkey_t *key, unsigned *flags)
{
    (void)session, (void)request;
    *ocsp = NULL;
    *ocsp_length = 0;
    *flags = GNUTLS_CERT_RETR_DEINIT_ALL;
    LOCKED(&serving->mutex);
    if (copy_key(serving->pair, key) < 0)
        return -1;
    if (copy_chain(serving->pair, chain, chain_length) >= 0)
        return 0;
    gnutls_privkey_deinit(*key);
    return -1;
}

struct tls_peer *tls_peer_new(struct tls *tls, gnutls_session_t session)
{
    if (!tls->ca_path)
        return NULL;
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUEST);
    struct tls_peer *peer = must_alloc(sizeof *peer);
    *peer = (struct tls_peer){tls, session};
    return peer;
}

void tls_peer_free(struct tls_peer *peer)
{
    if (peer)
        gnutls_free(peer->subject.data);
    free(peer);
}

static bool is_trusted(struct tls *tls, gnutls_x509_crt_t *chain, unsigned length)
{
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID, (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    unsigned faults = 0;
    LOCKED(&tls->mutex);
    return gnutls_x509_trust_list_verify_crt2(tls->authorities, chain, length, &purpose, 1, 0, &faults,
                                              NULL) == 0 &&
           !faults;
}

static bool judge_chain(struct tls_peer *peer, const gnutls_datum_t *shown, unsigned length)
{
    gnutls_x509_crt_t chain[MAX_CHAIN] = {0};
    bool ok = length <= MAX_CHAIN;
    for (unsigned i = 0; ok && i < length; i++)
        ok = gnutls_x509_crt_init(&chain[i]) == 0 &&
             gnutls_x509_crt_import(chain[i], &shown[i], GNUTLS_X509_FMT_DER) == 0;
    ok = ok && is_trusted(peer->tls, chain, length);
    gnutls_free(peer->subject.data);
    if (!ok || gnutls_x509_crt_get_dn3(chain[0], &peer->subject, 0) < 0) /* it may have no subject */
        peer->subject.data = NULL;
    for (unsigned i = 0; i < MAX_CHAIN; i++)
        gnutls_x509_crt_deinit(chain[i]);
    return ok;
}

const struct client_certificate *tls_peer_certificate(struct tls_peer *peer)
{
    unsigned length = 0;
    const gnutls_datum_t *shown = gnutls_certificate_get_peers(peer->session, &length);
    if (!shown || !length)
        return NULL;
    if (clock_steady_ms() >= peer->judge_again_ms) {
        peer->certificate.sha256 = sha256((struct slice){(const char *)shown->data, shown->size});
        peer->certificate.is_trusted = judge_chain(peer, shown, length);
        peer->certificate.subject = (const char *)peer->subject.data;
        peer->judge_again_ms = clock_steady_ms() + TRUST_LASTS_MS;
    }
    return &peer->certificate;
}

struct tls *tls_open(const struct tls_settings *settings, struct error *err)
{
    struct tls *tls = must_alloc(sizeof *tls);
    *tls = (struct tls){
        .certificate_path = must_strdup(settings->certificate),
        .key_path = must_strdup(settings->key),
        .ca_path = settings->client_ca ? must_strdup(settings->client_ca) : NULL,
    };
    bool changed;
    if (load_if_changed(tls, &changed, err))
        return serving = tls;
    tls_close(tls);
    return NULL;
}

static void look_for_change(void *context)
{
    struct tls *tls = context;
    struct error err;
    bool changed;
    if (load_if_changed(tls, &changed, &err)) {
        tls->failures = 0;
        if (changed)
            log_event(LOG_INFO, "tls_reloaded", LOG_TEXT("certificate", tls->certificate_path));
    } else if (++tls->failures == 2) { /* the first may fall between the writes of the two files */
        log_event(LOG_ERROR, "tls_reload_failed", LOG_TEXT("message", err.message));
    }
}

void tls_watch(struct tls *tls)
{
    tls->watcher = ticker_start("tls", WATCH_PERIOD_MS, look_for_change, tls);
}

void tls_close(struct tls *tls)
{
    if (!tls)
        return;
    ticker_stop(tls->watcher);
    if (tls->pair)
        gnutls_certificate_free_credentials(tls->pair);
    gnutls_x509_trust_list_deinit(tls->authorities, true);
    free(tls->certificate_path);
    free(tls->key_path);
    free(tls->ca_path);
    free(tls);
}
