sources += files('blocklist.c', 'siphash.c')
