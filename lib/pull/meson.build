sources += files('arrivals.c', 'deliver.c', 'fetch.c', 'infer.c', 'job.c', 'ledger.c', 'probe.c', 'pull.c', 'run.c',
  'time.c')
