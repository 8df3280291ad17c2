sources += files('answer.c', 'ingest.c', 'plan.c', 'validation.c')
