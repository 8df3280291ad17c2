sources += files('document.c', 'options.c', 'secrets.c')
