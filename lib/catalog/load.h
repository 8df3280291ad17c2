/* Builds a snapshot from the gateway's folder. */
#pragma once

#include "lib/catalog/catalog.h"
#include "lib/catalog/settings.h"

/* What stays as it was at the start, whatever a reload finds. */
struct load_base {
    const struct settings *settings;
    struct sink *const *sinks;
    size_t sink_count;
    struct sink *default_sink; /* may be NULL */
};

struct load {
    struct load_base base;
    const struct settings *settings;  /* the source of "defaults" and "tables" */
    struct catalog *previous;         /* the source of last good versions; may be NULL */
    bool keep_schemas, keep_policies; /* they are known not to have changed since `previous` */
    bool settings_in_use; /* so a table that they give no sink is a new file's fault, and not theirs */
    const struct refused *refused; /* NULL unless newer settings than these were refused */
    struct reporter *reporter;
};

/* Fails only for broken settings. A broken schema or policy is reported, and holds up no other. */
struct catalog *catalog_load(const struct load *load, struct error *err);

/* The previous snapshot's tables, with the policies read afresh. Never fails. */
struct catalog *catalog_with_new_policies(const struct load *load);
