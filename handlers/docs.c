/* GET /docs and its files: Swagger UI, from a pinned release or from the operator's own copy. */
#include "handlers/handlers.h"

#include "lib/base/embed.h"

EMBED(docs_page, "handlers/docs/index.html");
EMBED(docs_script, "handlers/docs/page.js");
EMBED(docs_style, "handlers/docs/page.css");

#define SCRIPT "text/javascript; charset=utf-8"
#define STYLE "text/css; charset=utf-8"

#define RELEASE "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.29.5/"
#define SCRIPT_HASH "sha384-+//OXWv2MI+XGzCNZ1tyxL1lT/whLV95IujjmbHXUgGh80zv+9B0ii6pDIO3URWN"
#define STYLE_HASH "sha384-++DMKo1369T5pxDNqojF1F91bYxYiT1N7b1M15a7oCzEodfljztKlApQoH6eQSKI"

#define TAGS(folder, style_attributes, script_attributes) \
    "<link rel=\"stylesheet\" href=\"" folder "swagger-ui.css\"" style_attributes " />\n" \
    "    <script defer src=\"" folder "swagger-ui-bundle.js\"" script_attributes "></script>"
#define PINNED(hash) " crossorigin=\"anonymous\" integrity=\"" hash "\""

/* The page holds a key, so it may talk to this gateway alone. Swagger UI sets styles inline. */
#define POLICY(source) \
    "default-src 'none'; script-src 'self'" source "; style-src 'self' 'unsafe-inline'" source "; " \
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

bool handle_docs(struct request *request, struct error *err)
{
    (void)err;
    static const char marker[] = "<!-- Swagger UI -->";
    bool is_local = request->app->gateway->settings->swagger_ui;
    const char *page = EMBEDDED(docs_page).ptr, *place = strstr(page, marker);
    const char *tags =
        is_local ? TAGS("./docs/", "", "") : TAGS(RELEASE, PINNED(STYLE_HASH), PINNED(SCRIPT_HASH));
    const char *html =
        arena_printf(&request->arena, "%.*s%s%s", (int)(place - page), page, tags, place + strlen(marker));
    reply_header(request, "Content-Security-Policy", is_local ? POLICY("") : POLICY(" " RELEASE));
    reply_header(request, "Referrer-Policy", "no-referrer");
    return reply_page(request, slice_of(html));
}

static bool serve_local_copy(struct request *request, const char *folder, const char *type, struct error *err)
{
    SCOPED(buf_release) struct buf file = {.reservation = &request->reservation};
    if (!file_read(path_join(&request->arena, folder, request->name), &file, err)) {
        err->kind = ERROR_UNAVAILABLE; /* the operator's fault, and a message with a path in it */
        return false;
    }
    reply_header(request, "Cache-Control", "max-age=3600");
    return reply_bytes(request, 200, type, buf_slice(&file));
}

bool handle_docs_asset(struct request *request, struct error *err)
{
    const char *folder = request->app->gateway->settings->swagger_ui;
    if (strcmp(request->name, "page.js") == 0)
        return reply_bytes(request, 200, SCRIPT, EMBEDDED(docs_script));
    if (strcmp(request->name, "page.css") == 0)
        return reply_bytes(request, 200, STYLE, EMBEDDED(docs_style));
    if (folder && strcmp(request->name, "swagger-ui-bundle.js") == 0)
        return serve_local_copy(request, folder, SCRIPT, err);
    if (folder && strcmp(request->name, "swagger-ui.css") == 0)
        return serve_local_copy(request, folder, STYLE, err);
    return fail(err, ERROR_NOT_FOUND, "the API page has no such file");
}
