sources += files('edits.c', 'gateway.c', 'health.c', 'roster.c', 'schema_fetcher.c', 'watch.c')
