# Prometheus rules for `streamcp kafka`, scraped as the job "streamcp". Fit the thresholds to your feed.
groups:
  - name: streamcp
    rules:
      - alert: StreamcpDown
        expr: up{job="streamcp"} == 0
        for: 5m
        annotations:
          summary: A worker cannot be scraped.
      - alert: StreamcpBehind
        expr: max by (job, topic) (streamcp_lag_seconds) > 300
        for: 5m
        annotations:
          summary: Input has waited for over five minutes.
      - alert: StreamcpRestoring
        expr: streamcp_restoring_partitions > 0
        for: 15m
        annotations:
          summary: Partitions are still being restored, and give no intervals.
      - alert: StreamcpPartitionsUnowned
        expr: >
          sum by (job) (streamcp_partitions)
          < quantile_over_time(0.5, sum by (job) (streamcp_partitions)[1d:10m])
        for: 15m
        annotations:
          summary: The workers hold fewer partitions than they did.
      - alert: StreamcpFailing
        expr: increase(streamcp_failures_total[15m]) > 5
        annotations:
          summary: A worker keeps reconnecting. Its log has the cause.
      - alert: StreamcpInputLost
        expr: increase(streamcp_input_gaps_total[1h]) > 0
        annotations:
          summary: Input was deleted or skipped before it was read.
      - alert: StreamcpDeadLetters
        expr: >
          sum by (job) (rate(streamcp_ledger_total{count="refused"}[15m]))
          / sum by (job) (rate(streamcp_input_messages_total[15m])) > 0.01
        for: 15m
        annotations:
          summary: Over 1% of messages are refused. The dead-letter topic has the causes.
      - alert: StreamcpSplitSeries
        expr: increase(streamcp_split_series_total[1h]) > 0
        annotations:
          summary: A series arrives in several partitions.
      - alert: StreamcpStale
        expr: sum by (job) (streamcp_stale_series) / sum by (job) (streamcp_series) > 0.05
        for: 1h
        annotations:
          summary: Over 5% of series have long had no actuals.
      - alert: StreamcpFallback
        expr: sum by (job) (streamcp_fallback_series) / sum by (job) (streamcp_series) > 0.05
        for: 1h
        annotations:
          summary: Over 5% of series are being sent the plain interval.
      - alert: StreamcpLowCoverage
        expr: streamcp_recent_coverage{level="90"} < 0.8
        for: 6h
        annotations:
          summary: The 90% intervals have covered under 80% of recent actuals.
