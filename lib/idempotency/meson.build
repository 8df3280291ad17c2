sources += files('idempotency.c', 'key_filter.c', 'key_group.c', 'key_store.c')
