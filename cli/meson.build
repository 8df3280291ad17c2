sources += files(
  'audit.c', 'backup.c', 'call.c', 'cat.c', 'check.c', 'completion.c', 'convert.c', 'deliveries.c', 'drain.c', 'erase.c', 'fleet.c', 'init.c', 'key.c', 'print.c', 'publish.c', 'pull.c',
  'rejects.c', 'schema.c', 'schema_diff.c', 'schema_export.c', 'schema_flags.c',
  'schema_infer.c', 'send.c',
  'serve.c', 'stats.c', 'upgrade.c', 'validate.c',
)

embedded += files('completion/landfall.bash', 'completion/landfall.fish', 'completion/landfall.zsh')
share = get_option('datadir')
install_data('completion/landfall.bash', rename: 'landfall', install_dir: share / 'bash-completion/completions')
install_data('completion/landfall.zsh', rename: '_landfall', install_dir: share / 'zsh/site-functions')
install_data('completion/landfall.fish', install_dir: share / 'fish/vendor_completions.d')
