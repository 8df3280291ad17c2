sources += files(
  'base/alloc.c', 'base/arena.c', 'base/budget.c', 'base/buf.c', 'base/clock.c', 'base/digest.c',
  'base/encode.c', 'base/error.c', 'base/file.c', 'base/log.c', 'base/map.c', 'base/metrics.c', 'base/pool.c',
  'base/slice.c', 'base/thread.c', 'base/trouble.c', 'base/typo.c', 'base/uuid.c',

  'config/document.c', 'config/options.c', 'config/secrets.c',

  'net/http.c', 'net/transfer.c', 'net/url.c',

  'state/db.c', 'state/folder_format.c', 'state/keybook.c', 'state/lock.c',

  'record/body.c', 'record/edited.c', 'record/inflater.c', 'record/node.c',
  'record/parser.c', 'record/reader.c', 'record/recoder.c',
  'record/simd.cpp', 'record/spelling.c', 'record/tokens.c', 'record/transform.c', 'record/violation.c',

  'schema/bundle.c', 'schema/compile.c', 'schema/compile_types.c', 'schema/components.c', 'schema/decimal.c',
  'schema/diff.c', 'schema/diff_flatten.c', 'schema/diff_types.c', 'schema/ecma.c', 'schema/equal.c',
  'schema/format.c', 'schema/format_host.c', 'schema/format_time.c', 'schema/format_uri.c', 'schema/infer.c',
  'schema/keyword.c', 'schema/link.c', 'schema/loader.c', 'schema/locate.c', 'schema/metaschema.c',
  'schema/names.c', 'schema/pattern.c',
  'schema/resource.c', 'schema/rule.c', 'schema/run.c', 'schema/shape.c', 'schema/uri.c', 'schema/validate.c',
  'schema/validate_container.c', 'schema/validate_logic.c', 'schema/validate_scalar.c',

  'policy/accounts.c', 'policy/address.c', 'policy/admit.c', 'policy/allowance.c', 'policy/changes.c',
  'policy/edit.c', 'policy/grace.c', 'policy/guard.c', 'policy/issuers.c', 'policy/judge_token.c', 'policy/keyring.c',
  'policy/named_files.c', 'policy/policy.c', 'policy/policy_file.c', 'policy/signing_key.c',
  'policy/splice.c', 'policy/token.c', 'policy/token_cache.c', 'policy/token_rule.c',

  'store/azure.c', 'store/azure_credentials.c', 'store/azure_settings.c', 'store/azure_sign.c',
  'store/cloud_call.c', 'store/cloud_files.c', 'store/cloud_list.c', 'store/cloud_settings.c',
  'store/credential.c', 'store/databricks.c', 'store/databricks_credentials.c', 'store/entra.c', 'store/identity.c', 'store/local.c', 'store/local_put.c',
  'store/reply.c', 'store/s3.c', 'store/s3_credentials.c', 'store/sigv4.c', 'store/store.c',

  'sink/files.c', 'sink/layout.c', 'sink/pinot.c', 'sink/sink.c',

  'quarantine/claim.c', 'quarantine/index.c', 'quarantine/quarantine.c', 'quarantine/query.c', 'quarantine/refresh.c',

  'buffer/appender.c', 'buffer/aside.c', 'buffer/backlog.c', 'buffer/buffer.c', 'buffer/bundle.c', 'buffer/checkpoint.c',
  'buffer/drain.c', 'buffer/entry.c', 'buffer/haul.c', 'buffer/recovery.c', 'buffer/relay.c',
  'buffer/reserve.c', 'buffer/scanner.c', 'buffer/seal.c', 'buffer/segment.c',

  'catalog/catalog.c', 'catalog/fit.c', 'catalog/gateway.c', 'catalog/hash_keys.c', 'catalog/health.c',
  'catalog/load.c', 'catalog/refused.c', 'catalog/remote_schema.c',
  'catalog/schema_fetcher.c', 'catalog/settings.c', 'catalog/table_settings.c', 'catalog/watch.c',

  'ingest/answer.c', 'ingest/idempotency.c', 'ingest/ingest.c', 'ingest/plan.c', 'ingest/sift.c', 'ingest/xml_body.c',
  'ingest/xml_element.c', 'ingest/xml_reader.c',

  'source/snowflake.c', 'source/snowflake_token.c', 'source/snowflake_types.c', 'source/source.c',
  'source/value.c',

  'jobs/ckan.c', 'jobs/cron.c', 'jobs/publish.c', 'jobs/publish_admin.c', 'jobs/publish_extract.c',
  'jobs/publish_fields.c', 'jobs/publish_landed.c', 'jobs/publish_link.c', 'jobs/publish_list.c',
  'jobs/publish_metrics.c', 'jobs/publish_origin.c', 'jobs/publish_portal.c', 'jobs/publish_run.c', 'jobs/publish_scope.c',
  'jobs/pull.c', 'jobs/pull_deliver.c', 'jobs/pull_fetch.c', 'jobs/pull_infer.c', 'jobs/pull_job.c',
  'jobs/pull_ledger.c', 'jobs/pull_probe.c', 'jobs/pull_run.c', 'jobs/pull_time.c', 'jobs/rejects.c', 'jobs/replay.c',
  'jobs/retention.c', 'jobs/scheduler.c', 'jobs/send_batch.c', 'jobs/send_client.c', 'jobs/send_file.c',
  'jobs/send_input.c', 'jobs/send_ledger.c',
  'jobs/send_scenario.c', 'jobs/usage.c', 'jobs/usage_figures.c', 'jobs/usage_meters.c',
  'jobs/usage_rollup.c', 'jobs/usage_spool.c', 'jobs/usage_worker.c',
)

if has['kafka']
  sources += files(
    'sink/kafka.c', 'sink/kafka_client.c', 'sink/kafka_producer.c', 'sink/kafka_shipment.c',
    'sink/kafka_topic.c', 'sink/registry.c',
  )
endif

if has['kafka'] and has['avro']
  sources += files(
    'sink/avro.c', 'sink/avro_scalar.c',
  )
endif

if has['odbc']
  sources += files(
    'source/odbc.c', 'source/odbc_mariadb.c', 'source/odbc_postgres.c', 'source/odbc_rows.c',
    'source/odbc_sqlite.c',
  )
endif
