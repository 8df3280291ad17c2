sources += files('answer.c', 'batch.c', 'example.c', 'ingest.c', 'kept.c', 'plan.c', 'preview.c', 'screen.c',
  'validation.c')
