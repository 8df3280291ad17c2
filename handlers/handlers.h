/* Every handler. The route table in server/routes.c says who reaches each. */
#pragma once

#include "handlers/handler.h"

handler_fn handle_ingest, handle_tables, handle_schema, handle_contract, handle_check, handle_alive,
    handle_ready;
handler_fn handle_deliveries, handle_delivery;
handler_fn handle_rejects, handle_reject, handle_reject_body, handle_reject_errors, handle_replay,
    handle_purge;
handler_fn handle_openapi, handle_docs, handle_docs_asset;
handler_fn handle_files, handle_file, handle_statistics, handle_metrics;
handler_fn handle_console, handle_console_asset, handle_overview;
handler_fn handle_audit, handle_fleet, handle_pulls;
handler_fn handle_datasets, handle_dataset_put, handle_dataset_remove, handle_dataset_run, handle_dataset_log;
handler_fn handle_published;
handler_fn handle_erase, handle_erasure, handle_erasures;
