# Alert rules for Landfall. They expect a scrape job named "landfall". docs/operating.md says what to do for each.
groups:
  - name: landfall
    rules:
      - alert: LandfallDown
        expr: up{job="landfall"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: LandfallServerErrors
        expr: |
          sum by (job) (rate(landfall_requests_total{route="/api/{table}", status=~"5.."}[5m]))
            / sum by (job) (rate(landfall_requests_total{route="/api/{table}"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of uploads are answered with a 5xx."

      - alert: LandfallSlowUploads
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(landfall_request_duration_seconds_bucket{route="/api/{table}"}[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of uploads take longer than 2.5 seconds."

      - alert: LandfallUnhealthy
        expr: landfall_failing == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.part }} {{ $labels.name }} is failing. /api/check has the cause."

      - alert: LandfallSinkFailing
        expr: rate(landfall_sink_errors_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The sink {{ $labels.sink }} keeps failing. Run `landfall check --connect`."

      - alert: LandfallBacklogOld
        expr: landfall_buffer_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Data has waited over 15 minutes in the buffer of {{ $labels.sink }}."

      # A counter may first appear at 1, which increase() does not see. Hence the `unless` in several rules.
      - alert: LandfallBufferSetAside
        expr: |
          increase(landfall_buffer_set_aside_bytes_total[1h]) > 0
            or (landfall_buffer_set_aside_bytes_total > 0 unless landfall_buffer_set_aside_bytes_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "The buffer of {{ $labels.sink }} has set aside data that it cannot deliver."

      - alert: LandfallFleetDatabaseAway
        expr: landfall_fleet_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the fleet's database. /api/check has the cause."

      - alert: LandfallReplicasDiffer
        expr: max by (job) (landfall_fleet_digests) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas use different settings, schemas or policies. Run `landfall fleet`."

      - alert: LandfallBacklogStranded
        expr: max by (job) (landfall_fleet_stranded_bytes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica that is not up holds data that has not landed. Run `landfall fleet`."

      - alert: LandfallReloadFailed
        expr: |
          increase(landfall_reload_failures_total[15m]) > 0
            or (landfall_reload_failures_total > 0 unless landfall_reload_failures_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A schema, a policy or the settings are broken. Run `landfall check`."

      - alert: LandfallUsageEventsLost
        expr: |
          increase(landfall_usage_events_lost_total[1h]) > 0
            or (landfall_usage_events_lost_total > 0 unless landfall_usage_events_lost_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "Usage events were dropped, so the statistics are too low."

      - alert: LandfallRejectsNotKept
        expr: |
          increase(landfall_rejects_not_kept_total[1h]) > 0
            or (landfall_rejects_not_kept_total > 0 unless landfall_rejects_not_kept_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "Refused bodies were not kept, as the quarantine met its {{ $labels.limit }} limit."

      - alert: LandfallStateReplaced
        expr: |
          increase(landfall_state_files_replaced_total[1h]) > 0
            or (landfall_state_files_replaced_total > 0 unless landfall_state_files_replaced_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "The database {{ $labels.file }} was damaged, and has been replaced."

      - alert: LandfallUsageStalled
        expr: increase(landfall_usage_failures_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Usage events cannot be stored or rolled up."

      - alert: LandfallAuditFailing
        expr: increase(landfall_audit_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The audit trail's {{ $labels.step }} keeps failing."

      # The least over the replicas, since one that has seen a delivery knows best.
      - alert: LandfallDeliveryOverdue
        expr: min by (job, table) (landfall_table_overdue) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nothing has come for {{ $labels.table }} within its expect_every."

      - alert: LandfallClientOverdue
        expr: min by (job, client, table) (landfall_client_overdue) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.client }} has sent nothing to {{ $labels.table }} within its expect_every."

      - alert: LandfallManyRejects
        expr: |
          sum by (job, table) (rate(landfall_uploads_total{outcome=~"invalid|unreadable|split"}[15m]))
            / sum by (job, table) (rate(landfall_uploads_total[15m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the uploads to {{ $labels.table }} hold refused data."

      - alert: LandfallRecordsRescued
        expr: |
          sum by (job, table) (increase(landfall_records_rescued_total[1h]) > 0
            or (landfall_records_rescued_total > 0 unless landfall_records_rescued_total offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "Values sent to {{ $labels.table }} fit no column, and are in _rescued."

      - alert: LandfallDeltaUpkeepFailing
        expr: sum by (job, sink) (increase(landfall_delta_upkeep_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A Delta table of the sink {{ $labels.sink }} is not being looked after."

      # Passes may be an hour apart.
      - alert: LandfallExpiryFailing
        expr: |
          increase(landfall_expiry_failures_total[2h]) > 0
            or (landfall_expiry_failures_total > 0 unless landfall_expiry_failures_total offset 2h)
        labels: {severity: warning}
        annotations:
          summary: "Data of {{ $labels.table }} that is past its retention could not be deleted."

      - alert: LandfallKeyExpiring
        expr: min by (job, client, key_id) (landfall_key_expiry_timestamp_seconds) - time() > 0 < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The key {{ $labels.key_id }} of {{ $labels.client }} expires within 14 days."

      - alert: LandfallPublishFailing
        expr: max by (job, dataset) (landfall_publish_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last attempt to publish {{ $labels.dataset }} failed."

      - alert: LandfallPullFailing
        expr: max by (job, pull) (landfall_pull_last_run_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last run of the pull job {{ $labels.pull }} failed."
