sources += files('bundle.c', 'compile.c', 'compile_types.c', 'components.c', 'contract.c', 'decimal.c',
  'equal.c', 'format.c', 'format_host.c', 'format_time.c', 'format_uri.c', 'keyword.c', 'link.c', 'loader.c', 'locate.c',
  'metaschema.c', 'names.c', 'outline.c', 'pattern.c', 'resource.c', 'rule.c', 'run.c', 'shape.c', 'uri.c',
  'validate.c', 'validate_container.c', 'validate_logic.c', 'validate_scalar.c', 'diff/diff.c',
  'diff/flatten.c', 'diff/types.c', 'infer/infer.c')
