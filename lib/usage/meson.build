sources += files('figures.c', 'meters.c', 'rollup.c', 'spool.c', 'usage.c', 'worker.c')
