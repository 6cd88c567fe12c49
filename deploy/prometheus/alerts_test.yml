# Each alert stays inactive while its condition is false or holds only briefly, and then fires.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="streamer"}'
        values: 1x4 0x10
    alert_rule_test:
      - {alertname: StreamerWebDown, eval_time: 4m, exp_alerts: []}
      - alertname: StreamerWebDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical}
            exp_annotations:
              summary: No web server can be scraped, so no other alert can fire.
              runbook_url: docs/alerts.md#streamerwebdown

  - interval: 1m
    input_series:
      - series: 'streamer_reachable{job="streamer"}'
        values: 1 0 1 1 1 0x10
    alert_rule_test:
      - {alertname: StreamerServersUnreachable, eval_time: 3m, exp_alerts: []}
      - alertname: StreamerServersUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical}
            exp_annotations:
              summary: Kafka or Redis does not answer.
              runbook_url: docs/alerts.md#streamerserversunreachable

  - interval: 1m
    input_series:
      - series: 'streamer_workers{job="streamer"}'
        values: 2 0 2 2 2 0x10
    alert_rule_test:
      - {alertname: StreamerNoWorkers, eval_time: 3m, exp_alerts: []}
      - alertname: StreamerNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical}
            exp_annotations:
              summary: No worker is running.
              runbook_url: docs/alerts.md#streamernoworkers

  - interval: 1m
    input_series:
      - series: 'streamer_workers{job="streamer"}'
        values: 0x4 2x10
      - series: 'streamer_unassigned_roles{job="streamer", role="shard"}'
        values: 8x15
      - series: 'streamer_unassigned_roles{job="streamer", role="leader"}'
        values: 1x4 0x10
    alert_rule_test:
      - {alertname: StreamerUnassignedRoles, eval_time: 4m, exp_alerts: []}
      - alertname: StreamerUnassignedRoles
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical, role: shard}
            exp_annotations:
              summary: Workers are running, but a shard or the leadership has no owner.
              runbook_url: docs/alerts.md#streamerunassignedroles

  - interval: 1m
    input_series:
      - series: 'streamer_rebalances_total{job="streamer"}'
        values: 0+4x4 16x24 16+1x30
    alert_rule_test:
      - {alertname: StreamerFrequentRebalances, eval_time: 12m, exp_alerts: []}
      - {alertname: StreamerFrequentRebalances, eval_time: 20m, exp_alerts: []}
      - alertname: StreamerFrequentRebalances
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: The shard group keeps rebalancing, so the workers keep rebuilding their indexes.
              runbook_url: docs/alerts.md#streamerfrequentrebalances

  - interval: 1m
    input_series:
      - series: 'streamer_stall_seconds{job="streamer", stage="sending"}'
        values: 0 30 0 0 0 30+60x10
      - series: 'streamer_stall_seconds{job="streamer", stage="reading"}'
        values: 0x15
    alert_rule_test:
      - {alertname: StreamerStalled, eval_time: 3m, exp_alerts: []}
      - alertname: StreamerStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical, stage: sending}
            exp_annotations:
              summary: A stage makes no progress.
              runbook_url: docs/alerts.md#streamerstalled

  - interval: 1m
    input_series:
      - series: 'streamer_oversized_records_total{job="streamer"}'
        values: 0x5 1x80
    alert_rule_test:
      - {alertname: StreamerOversizedRecords, eval_time: 5m, exp_alerts: []}
      - alertname: StreamerOversizedRecords
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: An output topic has refused records as too large.
              runbook_url: docs/alerts.md#streameroversizedrecords
      - {alertname: StreamerOversizedRecords, eval_time: 70m, exp_alerts: []}

  - interval: 1m
    input_series:
      - series: 'streamer_lag{job="streamer", stage="ingest"}'
        values: 0+5000x30
      - series: 'streamer_lag{job="streamer", stage="score"}'
        values: 90000-1000x30
    alert_rule_test:
      - {alertname: StreamerFallingBehind, eval_time: 10m, exp_alerts: []}
      - alertname: StreamerFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning, stage: ingest}
            exp_annotations:
              summary: A stage has a backlog that is not shrinking.
              runbook_url: docs/alerts.md#streamerfallingbehind

  - interval: 1m
    input_series:
      - series: 'streamer_oldest_pending_change_seconds{job="streamer"}'
        values: 25x11 90 150 210 0 70+60x15
    alert_rule_test:
      - {alertname: StreamerStaleChanges, eval_time: 11m, exp_alerts: []}
      - {alertname: StreamerStaleChanges, eval_time: 24m, exp_alerts: []}
      - alertname: StreamerStaleChanges
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: Accepted events take over a minute to reach the outputs.
              runbook_url: docs/alerts.md#streamerstalechanges

  - interval: 1m
    input_series:
      - series: 'streamer_lag{job="streamer", stage="publish"}'
        values: 0 50 0 50 0 50 0 50+10x20
    alert_rule_test:
      - {alertname: StreamerOutputsHeldUp, eval_time: 8m, exp_alerts: []}
      - alertname: StreamerOutputsHeldUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical}
            exp_annotations:
              summary: Outputs are computed but do not reach Kafka.
              runbook_url: docs/alerts.md#streameroutputsheldup

  - interval: 1m
    input_series:
      - series: 'streamer_output_latency_seconds_bucket{job="streamer", le="10.0"}'
        values: 0+60x15 900x30
      - series: 'streamer_output_latency_seconds_bucket{job="streamer", le="30.0"}'
        values: 0+60x45
      - series: 'streamer_output_latency_seconds_bucket{job="streamer", le="+Inf"}'
        values: 0+60x45
    alert_rule_test:
      - {alertname: StreamerSlowOutputs, eval_time: 15m, exp_alerts: []}
      - alertname: StreamerSlowOutputs
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: Profiles, labels and erases take over 10 s to show.
              runbook_url: docs/alerts.md#streamerslowoutputs

  - interval: 1m
    input_series:
      - series: 'streamer_events_total{job="streamer", type="post", outcome="accepted"}'
        values: 0+1000x45
      - series: 'streamer_events_total{job="streamer", type="unknown", outcome="rejected"}'
        values: 0+1x15 100+100x30
    alert_rule_test:
      - {alertname: StreamerRecordsRejected, eval_time: 15m, exp_alerts: []}
      - alertname: StreamerRecordsRejected
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: Over 1% of input records are rejected.
              runbook_url: docs/alerts.md#streamerrecordsrejected

  - interval: 1m
    input_series:
      - series: 'streamer_match_changes_total{job="streamer", change="withdrawn"}'
        values: 0+10x20 3000x5
      - series: 'streamer_table_rows{job="streamer", table="matches"}'
        values: 20000x20 14000x5
    alert_rule_test:
      - {alertname: StreamerMatchesWithdrawn, eval_time: 20m, exp_alerts: []}
      - alertname: StreamerMatchesWithdrawn
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: Over a tenth of the matches were withdrawn within 15 minutes.
              runbook_url: docs/alerts.md#streamermatcheswithdrawn

  - interval: 5m
    input_series:
      - series: 'streamer_model_trained_timestamp_seconds{job="streamer"}'
        values: 0x2100
      - series: 'streamer_accounts{job="streamer", network="forum"}'
        values: 1000+1x2100
    alert_rule_test:
      - {alertname: StreamerModelOutgrown, eval_time: 6d, exp_alerts: []}
      - alertname: StreamerModelOutgrown
        eval_time: 7d2h
        exp_alerts:
          - exp_labels: {job: streamer, severity: warning}
            exp_annotations:
              summary: The accounts have doubled in a week, and the model is older than that.
              runbook_url: docs/alerts.md#streamermodeloutgrown
