sources += files('admin.c', 'ckan.c', 'extract.c', 'fields.c', 'landed.c', 'link.c', 'list.c', 'metrics.c',
  'origin.c', 'portal.c', 'publish.c', 'run.c', 'scope.c')
