# Every web server reports on the whole deployment, so `max by (job)` counts it once however many there are.
groups:
  - name: streamer
    rules:
      - alert: StreamerWebDown
        expr: max by (job) (up{job="streamer"}) == 0 or absent(up{job="streamer"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web server can be scraped, so no other alert can fire.
          runbook_url: docs/alerts.md#streamerwebdown

      - alert: StreamerServersUnreachable
        expr: max by (job) (streamer_reachable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Kafka or Redis does not answer.
          runbook_url: docs/alerts.md#streamerserversunreachable

      - alert: StreamerNoWorkers
        expr: max by (job) (streamer_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running.
          runbook_url: docs/alerts.md#streamernoworkers

      - alert: StreamerUnassignedRoles
        expr: max by (job, role) (streamer_unassigned_roles) > 0 and on (job) max by (job) (streamer_workers) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Workers are running, but a shard or the leadership has no owner.
          runbook_url: docs/alerts.md#streamerunassignedroles

      - alert: StreamerFrequentRebalances
        expr: max by (job) (increase(streamer_rebalances_total[10m])) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The shard group keeps rebalancing, so the workers keep rebuilding their indexes.
          runbook_url: docs/alerts.md#streamerfrequentrebalances

      - alert: StreamerStalled
        expr: max by (job, stage) (streamer_stall_seconds) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A stage makes no progress.
          runbook_url: docs/alerts.md#streamerstalled

      - alert: StreamerOversizedRecords
        expr: max by (job) (increase(streamer_oversized_records_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An output topic has refused records as too large.
          runbook_url: docs/alerts.md#streameroversizedrecords

      - alert: StreamerFallingBehind
        expr: >-
          max by (job, stage) (streamer_lag{stage!="publish"} > 10000 and deriv(streamer_lag[10m]) >= 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A stage has a backlog that is not shrinking.
          runbook_url: docs/alerts.md#streamerfallingbehind

      # The limit is twice the default `staleness`.
      - alert: StreamerStaleChanges
        expr: max by (job) (streamer_oldest_pending_change_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Accepted events take over a minute to reach the outputs.
          runbook_url: docs/alerts.md#streamerstalechanges

      - alert: StreamerOutputsHeldUp
        expr: max by (job) (min_over_time(streamer_lag{stage="publish"}[2m])) > 10
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Outputs are computed but do not reach Kafka.
          runbook_url: docs/alerts.md#streameroutputsheldup

      - alert: StreamerSlowOutputs
        expr: histogram_quantile(0.95, max by (job, le) (rate(streamer_output_latency_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Profiles, labels and erases take over 10 s to show.
          runbook_url: docs/alerts.md#streamerslowoutputs

      - alert: StreamerRecordsRejected
        expr: >-
          sum by (job) (rate(streamer_events_total{outcome="rejected"}[10m]))
          / sum by (job) (rate(streamer_events_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of input records are rejected.
          runbook_url: docs/alerts.md#streamerrecordsrejected

      - alert: StreamerMatchesWithdrawn
        expr: >-
          max by (job) (increase(streamer_match_changes_total{change="withdrawn"}[15m]))
          > 100 + 0.1 * max by (job) (streamer_table_rows{table="matches"} offset 15m) / 2
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the matches were withdrawn within 15 minutes.
          runbook_url: docs/alerts.md#streamermatcheswithdrawn

      - alert: StreamerModelOutgrown
        expr: >-
          time() - max by (job) (streamer_model_trained_timestamp_seconds) > 7 * 86400
          and sum by (job) (streamer_accounts) > 2 * sum by (job) (streamer_accounts offset 7d)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The accounts have doubled in a week, and the model is older than that.
          runbook_url: docs/alerts.md#streamermodeloutgrown
