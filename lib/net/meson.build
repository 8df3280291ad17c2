sources += files('http.c', 'url.c')
