sources += files(
  'access_log.c', 'app.c', 'credential.c', 'crowd.c', 'exchange.c', 'head.c', 'listener.c', 'loop.c',
  'respond.c', 'router.c', 'routes.c', 'tls.c',
)
