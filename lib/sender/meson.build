sources += files('form.c', 'sender.c', 'signature.c', 'webhook.c')
