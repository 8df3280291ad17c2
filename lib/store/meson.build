sources += files('azure.c', 'cloud.c', 'cloud_list.c', 'credential.c', 'databricks.c', 'entra.c',
  'identity.c', 'local.c', 'local_put.c', 'reply.c', 's3.c', 'sigv4.c', 'store.c')
