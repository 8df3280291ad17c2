sources += files('idempotency.c', 'key_group.c', 'key_store.c')
