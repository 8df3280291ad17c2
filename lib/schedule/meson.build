sources += files('cron.c', 'scheduler.c')
