sources += files(
  'audit.c', 'check.c', 'console.c', 'datasets.c', 'deliveries.c', 'docs.c', 'erasures.c', 'files.c', 'fleet.c',
  'handler.c', 'ingest.c', 'openapi.c', 'overview.c', 'problem.c', 'rejects.c', 'statistics.c', 'tables.c',
)

embedded = files(
  'console/api.js', 'console/clients.js', 'console/console.css', 'console/datasets.js', 'console/index.html',
  'console/logo.svg', 'console/main.js', 'console/overview.js', 'console/pulls.js', 'console/records.js',
  'console/rejects.js', 'console/shell.js', 'console/sinks.js', 'console/table.js', 'console/traffic.js',
  'console/try.js', 'console/ui.js', 'docs/index.html', 'docs/page.css', 'docs/page.js', 'openapi/base.json',
)
