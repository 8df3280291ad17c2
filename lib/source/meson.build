sources += files('snowflake.c', 'source.c', 'value.c')

if has['odbc']
  sources += files('odbc.c', 'odbc_mariadb.c', 'odbc_postgres.c', 'odbc_rows.c', 'odbc_sqlite.c')
endif
