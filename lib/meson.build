sources += files(
  'base/alloc.c', 'base/arena.c', 'base/budget.c', 'base/buf.c', 'base/clock.c', 'base/digest.c',
  'base/encode.c', 'base/error.c', 'base/file.c', 'base/log.c', 'base/map.c', 'base/metrics.c', 'base/pool.c',
  'base/slice.c', 'base/thread.c', 'base/trouble.c', 'base/typo.c', 'base/uuid.c',

  'buffer/appender.c', 'buffer/aside.c', 'buffer/backlog.c', 'buffer/buffer.c', 'buffer/bundle.c',
  'buffer/checkpoint.c', 'buffer/column_files.c', 'buffer/drain.c', 'buffer/entry.c', 'buffer/flush.c',
  'buffer/recovery.c', 'buffer/relay.c', 'buffer/reserve.c', 'buffer/scanner.c', 'buffer/segment.c',

  'catalog/catalog.c', 'catalog/fit.c', 'catalog/hash_keys.c', 'catalog/load.c', 'catalog/refused.c',
  'catalog/remote_schema.c', 'catalog/settings.c', 'catalog/table_settings.c',

  'client/batch.c', 'client/client.c', 'client/file.c', 'client/input.c', 'client/ledger.c',
  'client/scenario.c',

  'config/document.c', 'config/options.c', 'config/secrets.c',

  'convert/convert.c',

  'decode/body.c', 'decode/compression.c', 'decode/recoder.c', 'decode/xml_element.c', 'decode/xml_reader.c',

  'delta/checkpoint.c', 'delta/commit.c', 'delta/data.c', 'delta/delta.c', 'delta/log.c', 'delta/snapshot.c',
  'delta/upkeep.c',

  'gateway/gateway.c', 'gateway/health.c', 'gateway/roster.c', 'gateway/schema_fetcher.c', 'gateway/watch.c',

  'idempotency/idempotency.c', 'idempotency/key_group.c', 'idempotency/key_store.c',

  'ingest/answer.c', 'ingest/ingest.c', 'ingest/plan.c', 'ingest/validation.c',

  'net/http.c', 'net/url.c',

  'parquet/chunk_reader.c', 'parquet/chunk_writer.c', 'parquet/footer.c', 'parquet/reader.c', 'parquet/rle.c',
  'parquet/thrift.c', 'parquet/writer.c',

  'policy/accounts.c', 'policy/address.c', 'policy/admit.c', 'policy/allowance.c', 'policy/auth_jwt.c',
  'policy/auth_key.c', 'policy/edit.c', 'policy/grace.c', 'policy/guard.c', 'policy/keyring.c',
  'policy/policy.c', 'policy/policy_file.c', 'policy/shares.c', 'policy/signing_key.c', 'policy/splice.c',
  'policy/token.c', 'policy/token_cache.c', 'policy/token_rule.c',

  'publish/admin.c', 'publish/ckan.c', 'publish/extract.c', 'publish/fields.c', 'publish/landed.c',
  'publish/link.c', 'publish/list.c', 'publish/metrics.c', 'publish/origin.c', 'publish/portal.c',
  'publish/publish.c', 'publish/run.c', 'publish/scope.c',

  'pull/deliver.c', 'pull/fetch.c', 'pull/infer.c', 'pull/job.c', 'pull/ledger.c', 'pull/probe.c',
  'pull/pull.c', 'pull/run.c', 'pull/time.c',

  'quarantine/claim.c', 'quarantine/index.c', 'quarantine/quarantine.c', 'quarantine/query.c',
  'quarantine/refresh.c', 'quarantine/tally.c',

  'receipts/journal.c', 'receipts/note.c', 'receipts/packs.c', 'receipts/receipts.c',

  'record/edited.c', 'record/node.c', 'record/parser.c', 'record/reader.c', 'record/simd.cpp',
  'record/spelling.c', 'record/tokens.c', 'record/transform.c', 'record/violation.c',

  'rejects/rejects.c', 'rejects/replay.c', 'rejects/retention.c',

  'schedule/cron.c', 'schedule/scheduler.c',

  'schema/bundle.c', 'schema/compile.c', 'schema/compile_types.c', 'schema/components.c', 'schema/decimal.c',
  'schema/equal.c', 'schema/format.c', 'schema/format_host.c', 'schema/format_time.c', 'schema/format_uri.c',
  'schema/keyword.c', 'schema/link.c', 'schema/loader.c', 'schema/locate.c', 'schema/metaschema.c',
  'schema/names.c', 'schema/outline.c', 'schema/pattern.c', 'schema/resource.c', 'schema/rule.c',
  'schema/run.c', 'schema/shape.c', 'schema/uri.c', 'schema/validate.c', 'schema/validate_container.c',
  'schema/validate_logic.c', 'schema/validate_scalar.c',

  'schema/diff/diff.c', 'schema/diff/flatten.c', 'schema/diff/types.c',

  'schema/infer/infer.c',

  'sink/delta.c', 'sink/drivers.c', 'sink/files.c', 'sink/landed.c', 'sink/layout.c', 'sink/pinot.c',
  'sink/sink.c',

  'source/snowflake.c', 'source/source.c', 'source/value.c',

  'state/db.c', 'state/folder_format.c', 'state/lease.c', 'state/list.c', 'state/lock.c', 'state/sqlite.c',
  'state/state.c',

  'store/azure.c', 'store/cloud.c', 'store/cloud_list.c', 'store/credential.c', 'store/databricks.c',
  'store/entra.c', 'store/identity.c', 'store/local.c', 'store/local_put.c', 'store/reply.c', 'store/s3.c',
  'store/sigv4.c', 'store/store.c',

  'table/columns.c', 'table/columns_from_schema.c', 'table/ddl.c', 'table/format.c', 'table/jsonl.c',
  'table/parquet_file.c', 'table/real.cpp', 'table/row_reader.c', 'table/row_writer.c', 'table/scalar.c',

  'usage/figures.c', 'usage/meters.c', 'usage/rollup.c', 'usage/spool.c', 'usage/usage.c', 'usage/worker.c',
)

if has['kafka']
  sources += files(
    'sink/kafka/client.c', 'sink/kafka/kafka.c', 'sink/kafka/message_set.c', 'sink/kafka/producer.c',
    'sink/kafka/registry.c',
  )
endif

if has['kafka'] and has['avro']
  sources += files(
    'sink/kafka/avro.c',
  )
endif

if has['odbc']
  sources += files(
    'source/odbc.c', 'source/odbc_mariadb.c', 'source/odbc_postgres.c', 'source/odbc_rows.c',
    'source/odbc_sqlite.c',
  )
endif

if has['postgres']
  sources += files('state/postgres.c')
endif
