sources += files('chunk_reader.c', 'chunk_writer.c', 'footer.c', 'reader.c', 'rle.c', 'thrift.c', 'writer.c')
