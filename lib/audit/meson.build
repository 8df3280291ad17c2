sources += files('audit.c', 'chain.c', 'copy.c', 'page.c', 'verify.c', 'waiting.c')
