sources += files('body.c', 'compression.c', 'recoder.c', 'xml_element.c', 'xml_path.c', 'xml_reader.c')
