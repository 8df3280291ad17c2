sources += files('checkpoint.c', 'commit.c', 'data.c', 'delta.c', 'log.c', 'names.c', 'removal.c', 'scrub.c',
  'snapshot.c', 'upkeep.c')
