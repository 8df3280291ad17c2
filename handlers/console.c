/* GET /console and its files, which are built into the program. */
#include "handlers/handlers.h"

#include "lib/base/embed.h"

#define SCRIPT "text/javascript; charset=utf-8"

// clang-format off
#define ASSETS(X) \
    X(console, css, "text/css; charset=utf-8") \
    X(logo, svg, "image/svg+xml") \
    X(action, js, SCRIPT) \
    X(api, js, SCRIPT) \
    X(audit, js, SCRIPT) \
    X(clients, js, SCRIPT) \
    X(contract, js, SCRIPT) \
    X(datasets, js, SCRIPT) \
    X(deliveries, js, SCRIPT) \
    X(dom, js, SCRIPT) \
    X(erasure, js, SCRIPT) \
    X(fleet, js, SCRIPT) \
    X(form, js, SCRIPT) \
    X(main, js, SCRIPT) \
    X(overview, js, SCRIPT) \
    X(places, js, SCRIPT) \
    X(pulls, js, SCRIPT) \
    X(records, js, SCRIPT) \
    X(reject, js, SCRIPT) \
    X(rejects, js, SCRIPT) \
    X(replay, js, SCRIPT) \
    X(shell, js, SCRIPT) \
    X(sinks, js, SCRIPT) \
    X(table, js, SCRIPT) \
    X(traffic, js, SCRIPT) \
    X(try, js, SCRIPT) \
    X(ui, js, SCRIPT) \
    X(upload, js, SCRIPT)
// clang-format on

#define AS_EMBED(name, extension, type) EMBED(console_##name, "handlers/console/" #name "." #extension);
ASSETS(AS_EMBED)
EMBED(console_page, "handlers/console/index.html");

/* Nothing inline and nothing from elsewhere. Trusted Types make any use of innerHTML an error. */
static const char content_security_policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

static void protect(struct request *request)
{
    reply_header(request, "Content-Security-Policy", content_security_policy);
    reply_header(request, "Referrer-Policy", "no-referrer");
}

bool handle_console(struct request *request, struct error *err)
{
    (void)err;
    protect(request);
    return reply_page(request, EMBEDDED(console_page));
}

bool handle_console_asset(struct request *request, struct error *err)
{
#define AS_ROW(name, extension, type) {#name "." #extension, type, EMBEDDED(console_##name)},
    const struct {
        const char *name, *type;
        struct slice content;
    } assets[] = {ASSETS(AS_ROW)};
    protect(request);
    for (size_t i = 0; i < COUNT_OF(assets); i++)
        if (strcmp(request->name, assets[i].name) == 0)
            return reply_bytes(request, 200, assets[i].type, assets[i].content);
    return fail(err, ERROR_NOT_FOUND, "the console has no such file");
}
