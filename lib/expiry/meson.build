sources += files('dating.c', 'expiry.c')
