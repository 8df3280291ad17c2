sources += files(
  'audit.c', 'backup.c', 'call.c', 'cat.c', 'check.c', 'convert.c', 'deliveries.c', 'drain.c', 'erase.c', 'fleet.c', 'init.c', 'key.c', 'print.c', 'publish.c', 'pull.c',
  'rejects.c', 'schema.c', 'schema_diff.c', 'schema_export.c', 'schema_flags.c',
  'schema_infer.c', 'send.c',
  'serve.c', 'stats.c', 'upgrade.c', 'validate.c',
)
