sources += files('checkpoint.c', 'commit.c', 'data.c', 'delta.c', 'log.c', 'snapshot.c', 'upkeep.c')
