sources += files('body.c', 'compression.c', 'csv_layout.c', 'csv_names.c', 'csv_options.c', 'csv_reader.c',
  'csv_record.c', 'csv_value.c', 'multipart.c', 'recoder.c', 'unpack.c',
  'xml_element.c', 'xml_path.c', 'xml_reader.c')
