foreach folder : ['audit', 'backup', 'base', 'block', 'buffer', 'catalog', 'client', 'config', 'convert', 'decode', 'delta', 'erase', 'expiry', 'gateway',
  'idempotency', 'ingest', 'net', 'parquet', 'policy', 'publish', 'pull', 'quarantine', 'receipts', 'record',
  'rejects', 'schedule', 'schema', 'sender', 'sink', 'source', 'state', 'store', 'table', 'usage']
  subdir(folder)
endforeach
