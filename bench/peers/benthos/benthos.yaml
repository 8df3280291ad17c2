# The same job on Benthos, whose file output does not sync. Settings come from the environment: see bench/compare.py.
http:
  enabled: false
logger:
  level: warn
input:
  http_server:
    address: 127.0.0.1:${PORT}
    path: /api/dose_log
    timeout: 60s
pipeline:
  processors:
    - mapping: root = if metadata("X-Api-Key") != "${KEY}" { throw("unknown key") }
    - unarchive:
        format: lines
    - mapping: root = if content().length() == 0 { deleted() }
    - json_schema:
        schema_path: file://${SCHEMA}
output:
  reject_errored:
    broker:
      outputs:
        - file:
            path: records.json
            codec: lines
      batching:
        count: 256
        period: 1ms
        processors:
          - archive:
              format: lines
