sources += files('journal.c', 'note.c', 'packs.c', 'receipts.c')
