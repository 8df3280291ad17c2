sources += files('batch.c', 'client.c', 'file.c', 'input.c', 'ledger.c', 'rewrap.c', 'scenario.c')
