sources += files('claim.c', 'index.c', 'quarantine.c', 'query.c', 'refresh.c', 'tally.c')
