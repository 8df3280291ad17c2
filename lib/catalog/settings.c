#include "lib/catalog/settings.h"

#include "lib/base/clock.h"
#include "lib/config/secrets.h"
#include "lib/record/edited.h"

static const struct option_spec limit_options[] = {
    {OPTION(struct limits, body_bytes, OPTION_BYTES), .fallback = "256MiB", .min = 1, .max = MAX_BODY_BYTES,
     .help = "The largest body, also after decompression. A larger one gets 413."},
    {OPTION(struct limits, webhook_bytes, OPTION_BYTES), .fallback = "1MiB", .min = 1, .max = MAX_BODY_BYTES,
     .help = "The largest body of a signed webhook, which is read before its caller is known."},
    {OPTION(struct limits, depth, OPTION_COUNT), .fallback = "128", .min = 1, .max = 512,
     .help = "The deepest nesting. A deeper body gets 400."},
    {OPTION(struct limits, memory_bytes, OPTION_BYTES), .fallback = "2GiB", .min = 1,
     .help = "Memory for all requests in flight. Allow about twice the largest body."},
    {OPTION(struct limits, connections, OPTION_COUNT), .fallback = "10000", .min = 1, .max = 1000000,
     .help = "How many connections may be open at once."},
    {OPTION_AS("header_timeout", struct limits, header_timeout_ms, OPTION_DURATION), .fallback = "10s",
     .min = 1, .help = "Time to send the headers, before a 408."},
    {OPTION_AS("body_timeout", struct limits, body_timeout_ms, OPTION_DURATION), .fallback = "30s", .min = 1,
     .help = "Time to send a body, and the longest silence, before a 408."},
    {OPTION_AS("idle_timeout", struct limits, idle_timeout_ms, OPTION_DURATION), .fallback = "75s",
     .min = SECOND_MS, .help = "When an idle connection is closed. Keep it above your load balancer's."},
    {OPTION_AS("body_rate", struct limits, min_body_rate, OPTION_BYTES), .fallback = "16KiB", .min = 1,
     .help = "Each time that a client sends this much, its `body_timeout` grows by a second."},
    {OPTION(struct limits, quarantine_bytes, OPTION_BYTES), .fallback = "1GiB",
     .help = "The cap on each client's rejects. 0 is no cap."},
    {0},
};
DESCRIBE_OPTIONS(limit_options, "settings.limits");

static const struct option_spec tls_options[] = {
    {OPTION(struct tls_settings, certificate, OPTION_PATH), .help = "The certificate chain, in PEM."},
    {OPTION(struct tls_settings, key, OPTION_PATH), .help = "Its private key, in PEM and unencrypted."},
    {OPTION(struct tls_settings, client_ca, OPTION_PATH),
     .help = "The authorities that issue [client certificates](security.md#client-certificates), in PEM."},
    {0},
};
DESCRIBE_OPTIONS(tls_options, "settings.tls");

static const struct option_spec fleet_options[] = {
    {OPTION(struct fleet_settings, postgres, OPTION_STRING),
     .help = "A libpq connection string. All replicas name the same database."},
    {OPTION(struct fleet_settings, schema, OPTION_STRING), .fallback = "landfall",
     .help = "The schema in which Landfall makes its tables."},
    {OPTION(struct fleet_settings, password_file, OPTION_FILE),
     .help = "A file with the password, which is read again for each connection."},
    {OPTION(struct fleet_settings, name, OPTION_STRING),
     .help = "What `landfall fleet` calls this replica. By default the host's name."},
    {OPTION_AS("lease", struct fleet_settings, lease_ms, OPTION_DURATION), .fallback = "15s",
     .min = SECOND_MS, .max = MINUTE_MS,
     .help = "How long a replica may be silent before others take over its keys and jobs."},
    {0},
};
DESCRIBE_OPTIONS(fleet_options, "settings.fleet");

static const struct option_spec receipt_options[] = {
    {OPTION_AS("keep", struct receipt_settings, keep_ms, OPTION_DURATION), .fallback = "7d", .min = SECOND_MS,
     .help = "How long a receipt is kept, from the time of its request."},
    {OPTION(struct receipt_settings, max_bytes, OPTION_BYTES), .fallback = "10GiB", .min = 1,
     .help = "Past this size the oldest go early. A receipt takes from 20 to about 350 bytes."},
    {0},
};
DESCRIBE_OPTIONS(receipt_options, "settings.receipts");

static const struct option_spec options[] = {
    {OPTION(struct settings, listen, OPTION_STRING), .fallback = "127.0.0.1:8080",
     .help = "The address to serve, such as `[::]:8080`. Port 0 takes a free one."},
    {OPTION(struct settings, public_url, OPTION_STRING),
     .help = "How others reach this gateway, for links. By default the listen address."},
    {OPTION(struct settings, schemas, OPTION_PATH), .fallback = "schemas",
     .help = "The folder with a JSON Schema for each table."},
    {OPTION(struct settings, policies, OPTION_PATH), .fallback = "policies",
     .help = "The folder with a policy for each client."},
    {OPTION(struct settings, state, OPTION_PATH), .fallback = "state",
     .help = "The folder for this replica's buffers and databases."},
    {OPTION(struct settings, loops, OPTION_COUNT), .max = 256,
     .help = "Threads that serve HTTP. By default one a core; set it under a container's CPU limit."},
    {OPTION(struct settings, limits, OPTION_GROUP), .group = limit_options,
     .help = "Bounds on size, time and memory."},
    {OPTION(struct settings, tls, OPTION_GROUP), .group = tls_options, .help = "Serves HTTPS."},
    {OPTION(struct settings, fleet, OPTION_GROUP), .group = fleet_options,
     .help = "Makes several replicas one gateway, through PostgreSQL."},
    {OPTION(struct settings, receipts, OPTION_GROUP), .group = receipt_options,
     .help = "How long [receipts](receipts.md) are kept."},
    {OPTION(struct settings, trusted_proxies, OPTION_STRINGS),
     .help = "Addresses and ranges whose `X-Forwarded-For` is believed."},
    {OPTION_AS("jwt_leeway", struct settings, jwt_leeway_ms, OPTION_DURATION), .fallback = "60s",
     .help = "How far off a token's `exp`, `nbf` and `iat` may be."},
    {OPTION_AS("idempotency_ttl", struct settings, idempotency_ttl_ms, OPTION_DURATION), .fallback = "24h",
     .min = 1, .help = "How long an `Idempotency-Key` is kept from its first use."},
    {OPTION(struct settings, metrics_listen, OPTION_STRING),
     .help = "A second address, which serves `/metrics` with no credential."},
    {OPTION(struct settings, swagger_ui, OPTION_PATH),
     .help = "A folder with a copy of Swagger UI. By default a pinned release on a CDN is used."},
    {OPTION(struct settings, quarantine, OPTION_STRING),
     .help = "The sink for refused data. By default `landing`, or the only sink if it keeps files."},
    {OPTION(struct settings, sinks, OPTION_OBJECT),
     .help = "Where records go, by name. By default one `local` sink, `landing`."},
    {OPTION(struct settings, refs, OPTION_OBJECT), .help = "Maps URI prefixes to folders, for `$ref`."},
    {OPTION(struct settings, defaults, OPTION_OBJECT),
     .help = "Settings for every table, with the keys of an entry in `tables`."},
    {OPTION(struct settings, tables, OPTION_OBJECT),
     .help = "Settings by table, which override `defaults` key by key."},
    {OPTION(struct settings, usage, OPTION_JSON), .help = "How usage events are kept."},
    {OPTION(struct settings, audit, OPTION_JSON), .help = "Where the [audit trail](audit.md) is copied."},
    {OPTION(struct settings, sources, OPTION_OBJECT), .help = "SQL databases, by name."},
    {OPTION(struct settings, pulls, OPTION_OBJECT), .help = "Jobs that pull rows from a source, by name."},
    {OPTION(struct settings, publish, OPTION_OBJECT), .help = "Publishing to a CKAN portal."},
    {OPTION_EDITOR_SCHEMA},
    {0},
};
DESCRIBE_OPTIONS(options, "settings");

static bool read_refs(struct settings *settings, struct error *err)
{
    struct option_scope scope = option_scope_enter(&settings->scope, "refs");
    struct schema_mapping *mappings =
        arena_alloc(scope.arena, json_object_size(settings->refs) * sizeof *mappings);
    settings->mappings = mappings;
    const char *prefix;
    json_t *folder;
    json_object_foreach (settings->refs, prefix, folder) {
        if (!json_string_length(folder))
            return option_fail(&scope, prefix, err, "must name a folder");
        mappings[settings->mapping_count++] =
            (struct schema_mapping){prefix, path_join(scope.arena, scope.folder, json_string_value(folder))};
    }
    return true;
}

static bool check_fleet(const struct settings *settings, struct error *err)
{
    struct option_scope scope = option_scope_enter(&settings->scope, "fleet");
    if (!settings->fleet.postgres)
        return !json_object_get(settings->document, "fleet") ||
               option_fail(&scope, "postgres", err, "is required");
#if HAVE_POSTGRES
    return postgres_check_settings(&settings->fleet, &scope, err);
#else
    return option_fail(&scope, NULL, err, "this build of Landfall has no PostgreSQL");
#endif
}

static bool read_settings(struct settings *settings, const char *path, struct error *err)
{
    struct arena *arena = &settings->arena;
    settings->scope =
        (struct option_scope){arena, arena_text(arena, slice_of(path)), path_parent(arena, path)};
    const struct option_scope *scope = &settings->scope;
    SCOPED(buf_release) struct buf text = {0};
    if (!file_read(path, &text, err)) {
        if (err->kind != ERROR_NOT_FOUND)
            return false;
        if (access(arena_printf(arena, "%s.txt", path), F_OK) == 0)
            return fail(err, ERROR_CONFIG, "there is no %s, but there is %s.txt: rename it", path, path);
        return fail(err, ERROR_CONFIG, "there is no %s: run `landfall init`, or name one with --config",
                    path);
    }
    settings->text = (struct slice){arena_text(arena, buf_slice(&text)), text.len};
    settings->document = document_keep(arena, edited_parse(settings->text, path, err));
    if (!settings->document || !secrets_expand(scope, settings->document, err) ||
        !options_read(scope, settings->document, options, settings, err))
        return false;
    if (!settings->tls.certificate != !settings->tls.key || (settings->tls.client_ca && !settings->tls.key))
        return option_fail(scope, "tls", err, "needs both \"certificate\" and \"key\"");
    const char *url = settings->public_url;
    if (url && strncmp(url, "http://", strlen("http://")) != 0 &&
        strncmp(url, "https://", strlen("https://")) != 0)
        return option_fail(scope, "public_url", err, "must start with http:// or https://");
    if (!settings->sinks)
        settings->sinks = document_keep(arena, json_pack("{s:{s:s}}", DEFAULT_SINK, "type", "local"));
    return check_fleet(settings, err) && read_refs(settings, err);
}

struct settings *settings_load(const char *path, struct error *err)
{
    struct settings *settings = must_alloc(sizeof *settings);
    if (read_settings(settings, path, err))
        return settings;
    err->kind = ERROR_CONFIG;
    settings_free(settings);
    return NULL;
}

void settings_free(struct settings *settings)
{
    if (settings)
        arena_release(&settings->arena);
    free(settings);
}
