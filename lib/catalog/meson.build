sources += files('catalog.c', 'fit.c', 'hash_keys.c', 'load.c', 'refused.c', 'remote_schema.c', 'settings.c',
  'table_settings.c')
