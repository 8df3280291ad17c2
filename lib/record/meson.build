sources += files('edited.c', 'node.c', 'parser.c', 'reader.c', 'simd.cpp', 'spelling.c', 'subject.c',
  'tokens.c', 'transform.c', 'violation.c')
