sources += files('cloud_push.c', 'form.c', 'sender.c', 'signature.c', 'webhook.c', 'wrapping.c')
