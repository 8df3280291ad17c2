sources += files('delta.c', 'drivers.c', 'files.c', 'landed.c', 'layout.c', 'pinot.c', 'sink.c')

if has['kafka']
  sources += files('kafka/client.c', 'kafka/kafka.c', 'kafka/message_set.c', 'kafka/producer.c',
    'kafka/registry.c')
endif
if has['kafka'] and has['avro']
  sources += files('kafka/avro.c')
endif
