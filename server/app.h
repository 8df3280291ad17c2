/* Wires lib together: opens a gateway and everything that runs beside it. */
#pragma once

#include "handlers/handler.h"

/* Reads and checks every setting, and starts nothing. `own_url` stands in for an unset public_url.
 * Takes the gateway, also on failure. Ownership: app_release() the result. */
struct app *app_open(struct gateway *gateway, const char *own_url, struct error *err);

/* Every database that a gateway can have. */
const struct db_file *const *app_databases(size_t *count);

/* db_examine() for each of them that is under state/. */
void app_examine_state(const struct gateway *gateway, bool reads_it_all, struct reporter *reporter);

/* state_probe() for the same. */
bool app_probe_fleet(const struct gateway *gateway, struct error *err);

/* As expiry_preview(). */
json_t *app_preview_expiry(const struct app *app, bool connects, struct reporter *reporter);

/* Starts the background work. */
bool app_start(struct app *app, struct error *err);

/* Once no request is in flight. For SCOPED(); NULL is fine. */
void app_release(struct app **reference);
