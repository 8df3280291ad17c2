sources += files('alloc.c', 'arena.c', 'budget.c', 'buf.c', 'clock.c', 'digest.c', 'encode.c', 'error.c',
  'file.c', 'log.c', 'map.c', 'metrics.c', 'pool.c', 'slice.c', 'thread.c', 'trouble.c', 'typo.c', 'uuid.c')
