sources += files('buffers.c', 'erase.c', 'job.c', 'kept_body.c', 'landed.c', 'ledger.c', 'mention.c', 'order.c',
  'rejects.c', 'replicas.c', 'sieve.c', 'spools.c', 'state.c', 'subjects.c', 'walk.c')
