sources += files('answer.c', 'ingest.c', 'plan.c', 'screen.c', 'validation.c')
