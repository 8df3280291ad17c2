sources += files(
  'app.c', 'exchange.c', 'listener.c', 'loop.c',
  'respond.c', 'router.c', 'routes.c', 'seats.c', 'tls.c',
)
