#include "server/routes.h"

#include "handlers/handlers.h"

/* The first row that fits wins, so /api/check stands before /api/{table}. "_" starts no table's name. */
// clang-format off
const struct route routes[] = {
    {"GET",    "/api",                           ACCESS_CLIENT,   handle_tables,         false, "List the tables that you may use"},
    {"GET",    "/api/check",                     ACCESS_CLIENT,   handle_check,          true,  "Probe every sink"},
    {"GET",    "/api/_overview",                 ACCESS_CLIENT,   handle_overview,       true,  "Get what the console shows"},
    {"GET",    "/api/_pulls",                    ACCESS_ADMIN,    handle_pulls,          true,  "List the pull jobs and their buckets"},
    {"GET",    "/api/_datasets",                 ACCESS_ADMIN,    handle_datasets,       true,  "List published datasets, and what may be published",
               .parameters = "choices"},
    {"PUT",    "/api/_datasets/{name}",          ACCESS_ADMIN,    handle_dataset_put,    true,  "Register or edit a dataset"},
    {"DELETE", "/api/_datasets/{name}",          ACCESS_ADMIN,    handle_dataset_remove, true,  "Remove a dataset and its extracts"},
    {"POST",   "/api/_datasets/{name}/run",      ACCESS_ADMIN,    handle_dataset_run,    true,  "Publish a dataset now"},
    {"GET",    "/api/_datasets/{name}/log",      ACCESS_ADMIN,    handle_dataset_log,    true,  "List a dataset's attempts",
               .parameters = "limit"},
    {"POST",   "/api/{table}",                   ACCESS_WRITE,    handle_ingest,         false, "Send records",
               .parameters = "dry_run schema_version"},
    {"GET",    "/api/{table}/schema",            ACCESS_WRITE,    handle_schema,         true,  "Get the table's JSON Schema",
               .parameters = "schema_version"},
    {"GET",    "/api/{table}/rejects",           ACCESS_WRITE,    handle_rejects,        true,  "List your refused bodies",
               .parameters = "limit cursor client since until"},
    {"DELETE", "/api/{table}/rejects",           ACCESS_ADMIN,    handle_purge,          true,  "Delete refused bodies",
               .parameters = "id client since until replayed all dry_run"},
    {"POST",   "/api/{table}/rejects/replay",    ACCESS_ADMIN,    handle_replay,         true,  "Run refused bodies through today's schema",
               .parameters = "dry_run"},
    {"GET",    "/api/{table}/rejects/{name}",    ACCESS_WRITE,    handle_reject,         true,  "Get one refused body and its reason"},
    {"GET",    "/api/{table}/statistics",        ACCESS_READ,     handle_statistics,     true,  "Get monthly usage"},
    {"GET",    "/api/{table}/files",             ACCESS_DOWNLOAD, handle_files,          true,  "List landed files",
               .parameters = "limit cursor"},
    {"GET",    "/api/{table}/files/{name...}",   ACCESS_DOWNLOAD, handle_file,           true,  "Download a landed file"},
    {"GET",    "/healthz",                       ACCESS_PUBLIC,   handle_alive,          false, "Ask whether the process is alive"},
    {"GET",    "/readyz",                        ACCESS_PUBLIC,   handle_ready,          false, "Ask whether this replica should get traffic"},
    {"GET",    "/metrics",                       ACCESS_ADMIN,    handle_metrics,        true,  "Get Prometheus metrics"},
    {"GET",    "/openapi.json",                  ACCESS_OPTIONAL, handle_openapi,        true,  "Get this API's OpenAPI document"},
    {"GET",    "/docs",                          ACCESS_PUBLIC,   handle_docs,           false, "Open Swagger UI"},
    {"GET",    "/docs/{name}",                   ACCESS_PUBLIC,   handle_docs_asset,     true,  "Get a file of Swagger UI"},
    {"GET",    "/console",                       ACCESS_PUBLIC,   handle_console,        false, "Open the console"},
    {"GET",    "/console/{name}",                ACCESS_PUBLIC,   handle_console_asset,  false, "Get a file of the console"},
    {"GET",    "/published/{name...}",           ACCESS_PUBLIC,   handle_published,      true,  "Download a published extract by its signed link",
               .parameters = "expires signature"},
    {0},
};

const struct route metrics_routes[] = {
    {"GET",    "/metrics",                       ACCESS_PUBLIC,   handle_metrics,        true,  "Get Prometheus metrics"},
    {0},
};
// clang-format on
