sources += files('archive.c', 'backup.c', 'restore.c')
