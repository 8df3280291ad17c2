sources += files('appender.c', 'aside.c', 'backed_up.c', 'backlog.c', 'buffer.c', 'bundle.c', 'checkpoint.c',
  'column_files.c', 'drain.c', 'entry.c', 'flush.c', 'recovery.c', 'relay.c', 'reserve.c', 'scanner.c',
  'segment.c')
