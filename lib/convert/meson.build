sources += files('convert.c')
