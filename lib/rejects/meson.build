sources += files('rejects.c', 'replay.c', 'retention.c')
