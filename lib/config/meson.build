sources += files('document.c', 'options.c', 'secrets.c', 'stand_in.c')
