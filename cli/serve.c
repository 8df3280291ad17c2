/* landfall serve */
#include <malloc.h>
#include <sched.h>
#include <signal.h>

#include "cli/drain.h"
#include "lib/base/log.h"
#include "lib/gateway/watch.h"
#include "server/app.h"
#include "server/listener.h"
#include "server/routes.h"
#include "server/tls.h"

/* Everything that a running server holds, in the order of its making. */
struct server {
    struct tls *tls;
    struct listener *listener, *metrics_listener;
    char *url;
    struct app *app;
    struct site site, metrics_site;
};

static void server_release(struct server *server)
{
    listener_release(&server->listener);
    listener_release(&server->metrics_listener);
    app_release(&server->app);
    tls_close(server->tls);
    free(server->url);
}

static bool open_sockets(struct server *server, const struct settings *settings, const char *address,
                         struct error *err)
{
    if ((settings->tls.certificate && !(server->tls = tls_open(&settings->tls, err))) ||
        !(server->listener = listener_open(address ? address : settings->listen, err)) ||
        (settings->metrics_listen &&
         !(server->metrics_listener = listener_open(settings->metrics_listen, err))))
        return false;
    server->url = must_printf("%s://%s", server->tls ? "https" : "http", listener_address(server->listener));
    if (!server->tls && !listener_is_loopback(server->listener))
        log_event(LOG_WARNING, "no_tls",
                  LOG_TEXT("message",
                           "listening on a public address without TLS: credentials and records travel in "
                           "the clear unless a proxy in front encrypts them"));
    return true;
}

static bool start(struct server *server, const struct call *call, struct error *err)
{
    struct reporter reporter = watch_reporter();
    struct gateway *gateway = gateway_open(call->config, &reporter, err);
    if (!gateway || !open_sockets(server, gateway->settings, call_value(call, "listen"), err)) {
        gateway_release(&gateway);
        return false;
    }
    if (!(server->app = app_open(gateway, server->url, err)) || !app_start(server->app, err))
        return false;
    if (server->tls)
        tls_watch(server->tls);
    server->site = (struct site){server->app, routes, server->tls};
    server->metrics_site = (struct site){server->app, metrics_routes};
    size_t loops = gateway->settings->loops ? (size_t)gateway->settings->loops : core_count();
    if (!listener_start(server->listener, &server->site, loops, err) ||
        (server->metrics_listener &&
         !listener_start(server->metrics_listener, &server->metrics_site, 1, err)))
        return false;
    malloc_trim(0);
    SCOPED(heap_release)
    char *metrics_url = server->metrics_listener
                            ? must_printf("http://%s/metrics", listener_address(server->metrics_listener))
                            : NULL;
    log_event(LOG_INFO, "listening", LOG_TEXT("url", server->url), LOG_TEXT("metrics_url", metrics_url),
              LOG_TEXT("version", LANDFALL_VERSION), LOG_NUMBER("loops", loops));
    return true;
}

/* On busy cores, a thread that is woken then waits its turn and finds more to do, so that one sync serves
 * many requests. On idle ones nothing changes. Threads inherit it, and an operator's own choice stands. */
static void wake_without_preempting(void)
{
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static bool serve(const struct call *call, struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    wake_without_preempting();

    SCOPED(server_release) struct server server = {0};
    int64_t drain_ms = 0;
    if (!call_duration(call, "drain", &drain_ms, err) || !start(&server, call, err))
        return false;
    for (int received; sigwait(&signals, &received) == 0 && received == SIGHUP;)
        gateway_reload(server.app->gateway);
    latch_set(&server.app->stopping);
    log_event(LOG_INFO, "stopping", LOG_TEXT("message", "finishing the requests in flight"));
    if (!drain_ms)
        return true;
    listener_release(&server.listener);
    log_event(LOG_INFO, "draining", LOG_TEXT("message", "delivering what the buffers hold"));
    return drain_own_buffers(server.app->gateway, drain_ms, err);
}

static enum exit_code run(struct call *call)
{
    /* Batches of a few megabytes are the usual work, and fresh pages for each would cost more than parsing.
     */
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    signal(SIGPIPE, SIG_IGN);
    log_start();
    struct error err;
    bool served = serve(call, &err);
    log_stop();
    return served ? EXIT_OK : call_failed(&err);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Run the gateway.",
    .description =
        "The log goes to standard error, as JSON Lines. SIGHUP reloads schemas and policies at once.\n"
        "SIGTERM stops accepting, finishes what is in flight (but cuts a replay or a purge short), and exits "
        "0.",
    .example = "landfall serve --listen 0.0.0.0:8080",
    .flags = (const struct flag[]){{"listen", "ADDRESS", "Listen here, whatever the settings say."},
                                   {"drain", "DURATION",
                                    "On stopping, empty the buffers. Exit 1 if that takes longer than this."},
                                   {0}},
    .run = run,
};
