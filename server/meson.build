sources += files(
  'app.c', 'credential.c', 'routes.c', 'tls.c',

  'commands/call.c', 'commands/check.c', 'commands/dispatch.c', 'commands/drain.c', 'commands/init.c',
  'commands/key.c', 'commands/print.c', 'commands/publish.c', 'commands/pull.c', 'commands/rejects.c',
  'commands/schema.c', 'commands/schema_diff.c', 'commands/schema_flags.c', 'commands/schema_infer.c',
  'commands/send.c', 'commands/send_simulate.c', 'commands/serve.c', 'commands/stats.c',
  'commands/validate.c',

  'http/access_log.c', 'http/crowd.c', 'http/exchange.c', 'http/head.c', 'http/listener.c', 'http/loop.c',
  'http/respond.c', 'http/router.c',
)
