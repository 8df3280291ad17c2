sources += files('answer.c', 'ingest.c', 'kept.c', 'plan.c', 'screen.c', 'validation.c')
