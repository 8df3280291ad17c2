sources += files('columns.c', 'columns_from_schema.c', 'ddl.c', 'format.c', 'jsonl.c', 'parquet_file.c',
  'real.cpp', 'row_reader.c', 'row_writer.c', 'scalar.c')
