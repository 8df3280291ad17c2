sources += files(
  'audit.c', 'check.c', 'console.c', 'contract.c', 'datasets.c', 'deliveries.c', 'docs.c', 'erasures.c',
  'files.c', 'fleet.c', 'handler.c', 'ingest.c', 'openapi.c', 'overview.c', 'problem.c', 'rejects.c',
  'statistics.c', 'tables.c',
)

embedded = files(
  'console/action.js', 'console/api.js', 'console/audit.js', 'console/clients.js', 'console/console.css',
  'console/contract.js', 'console/datasets.js', 'console/deliveries.js', 'console/dom.js',
  'console/erasure.js', 'console/fleet.js', 'console/form.js', 'console/index.html', 'console/logo.svg',
  'console/main.js', 'console/overview.js', 'console/places.js', 'console/pulls.js', 'console/records.js',
  'console/reject.js', 'console/rejects.js', 'console/replay.js', 'console/shell.js', 'console/sinks.js',
  'console/table.js', 'console/traffic.js', 'console/try.js', 'console/ui.js', 'console/upload.js',
  'docs/index.html', 'docs/page.css', 'docs/page.js', 'openapi/base.json',
)
