sources += files('sender.c')
