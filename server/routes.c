#include "server/routes.h"

#include "handlers/handlers.h"

/* The first row that fits wins, so /api/check stands before /api/{table}. "_" starts no table's name. */
// clang-format off
const struct route routes[] = {
    {"GET",    "/api",                           ACCESS_CLIENT,   handle_tables,         LANE_LOOP,  "List the tables that you may use"},
    {"GET",    "/api/check",                     ACCESS_CLIENT,   handle_check,          LANE_SLOW,  "Probe every sink"},
    {"GET",    "/api/_overview",                 ACCESS_CLIENT,   handle_overview,       LANE_QUICK, "Get what the console shows"},
    {"GET",    "/api/_fleet",                    ACCESS_ADMIN,    handle_fleet,          LANE_SLOW,  "List the replicas of the fleet"},
    {"GET",    "/api/_audit",                    ACCESS_ADMIN,    handle_audit,          LANE_SLOW,  "Read the audit trail",
               .parameters = "limit cursor since until actor action object"},
    {"POST",   "/api/_erasures",                 ACCESS_ADMIN,    handle_erase,          LANE_SLOW,  "Erase people, or count what that would remove",
               .parameters = "dry_run"},
    {"GET",    "/api/_erasures",                 ACCESS_ADMIN,    handle_erasures,       LANE_SLOW,  "List the erasures",
               .parameters = "limit"},
    {"GET",    "/api/_erasures/{name}",          ACCESS_ADMIN,    handle_erasure,        LANE_SLOW,  "Ask how far an erasure has come"},
    {"GET",    "/api/_pulls",                    ACCESS_ADMIN,    handle_pulls,          LANE_QUICK, "List the pull jobs and their buckets"},
    {"GET",    "/api/_datasets",                 ACCESS_ADMIN,    handle_datasets,       LANE_QUICK, "List published datasets, and what may be published",
               .parameters = "choices"},
    {"PUT",    "/api/_datasets/{name}",          ACCESS_ADMIN,    handle_dataset_put,    LANE_SLOW,  "Register or edit a dataset"},
    {"DELETE", "/api/_datasets/{name}",          ACCESS_ADMIN,    handle_dataset_remove, LANE_SLOW,  "Remove a dataset and its extracts"},
    {"POST",   "/api/_datasets/{name}/run",      ACCESS_ADMIN,    handle_dataset_run,    LANE_SLOW,  "Publish a dataset now"},
    {"GET",    "/api/_datasets/{name}/log",      ACCESS_ADMIN,    handle_dataset_log,    LANE_QUICK, "List a dataset's attempts",
               .parameters = "limit"},
    {"POST",   "/api/{table}",                   ACCESS_WRITE,    handle_ingest,         LANE_LOOP,  "Send records",
               .parameters = "dry_run schema_version"},
    {"GET",    "/api/{table}/schema",            ACCESS_WRITE,    handle_schema,         LANE_QUICK, "Get the table's JSON Schema",
               .parameters = "schema_version"},
    {"GET",    "/api/{table}/deliveries",        ACCESS_WRITE,    handle_deliveries,     LANE_SLOW,  "List your receipts",
               .parameters = "limit cursor client since until"},
    {"GET",    "/api/{table}/deliveries/{name}", ACCESS_WRITE,    handle_delivery,       LANE_SLOW,  "Ask what became of a request"},
    {"GET",    "/api/{table}/rejects",           ACCESS_WRITE,    handle_rejects,        LANE_SLOW,  "List your refused bodies",
               .parameters = "limit cursor client since until"},
    {"DELETE", "/api/{table}/rejects",           ACCESS_ADMIN,    handle_purge,          LANE_SLOW,  "Delete refused bodies",
               .parameters = "id client since until replayed all dry_run"},
    {"POST",   "/api/{table}/rejects/replay",    ACCESS_ADMIN,    handle_replay,         LANE_SLOW,  "Run refused bodies through today's schema",
               .parameters = "dry_run"},
    {"GET",    "/api/{table}/rejects/{name}",    ACCESS_WRITE,    handle_reject,         LANE_SLOW,  "Get one refused body and its reason"},
    {"GET",    "/api/{table}/statistics",        ACCESS_READ,     handle_statistics,     LANE_SLOW,  "Get monthly usage"},
    {"GET",    "/api/{table}/files",             ACCESS_DOWNLOAD, handle_files,          LANE_SLOW,  "List landed files",
               .parameters = "limit cursor"},
    {"GET",    "/api/{table}/files/{name...}",   ACCESS_DOWNLOAD, handle_file,           LANE_SLOW,  "Download a landed file"},
    {"POST",   "/hooks/{client}/{table}",        ACCESS_SIGNED,   handle_ingest,         LANE_LOOP,  "Take a signed webhook",
               .parameters = "dry_run schema_version"},
    {"GET",    "/healthz",                       ACCESS_PUBLIC,   handle_alive,          LANE_LOOP,  "Ask whether the process is alive"},
    {"GET",    "/readyz",                        ACCESS_PUBLIC,   handle_ready,          LANE_LOOP,  "Ask whether this replica should get traffic"},
    {"GET",    "/metrics",                       ACCESS_ADMIN,    handle_metrics,        LANE_QUICK, "Get Prometheus metrics"},
    {"GET",    "/openapi.json",                  ACCESS_OPTIONAL, handle_openapi,        LANE_QUICK, "Get this API's OpenAPI document"},
    {"GET",    "/docs",                          ACCESS_PUBLIC,   handle_docs,           LANE_LOOP,  "Open Swagger UI"},
    {"GET",    "/docs/{name}",                   ACCESS_PUBLIC,   handle_docs_asset,     LANE_QUICK, "Get a file of Swagger UI"},
    {"GET",    "/console",                       ACCESS_PUBLIC,   handle_console,        LANE_LOOP,  "Open the console"},
    {"GET",    "/console/{name}",                ACCESS_PUBLIC,   handle_console_asset,  LANE_LOOP,  "Get a file of the console"},
    {"GET",    "/published/{name...}",           ACCESS_PUBLIC,   handle_published,      LANE_SLOW,  "Download a published extract by its signed link",
               .parameters = "expires signature"},
    {0},
};

const struct route metrics_routes[] = {
    {"GET",    "/metrics",                       ACCESS_PUBLIC,   handle_metrics,        LANE_QUICK, "Get Prometheus metrics"},
    {0},
};
// clang-format on
