sources += files('db.c', 'folder_format.c', 'lease.c', 'list.c', 'lock.c', 'owner.c', 'snapshot.c',
  'sqlite.c', 'state.c')

if has['postgres']
  sources += files('postgres.c')
endif
