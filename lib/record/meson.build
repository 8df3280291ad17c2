sources += files('edited.c', 'envelope.c', 'envelope_walk.c', 'node.c', 'parser.c', 'reader.c',
  'simd.cpp', 'spelling.c', 'subject.c', 'tokens.c', 'transform.c', 'violation.c')
