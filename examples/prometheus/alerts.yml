groups:
  - name: hangwatch
    rules:
      - alert: HangwatchDown
        expr: up{job=~"hangwatch-(agent|hub)"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer"

      - alert: HangwatchLoopSlow
        expr: rate(hangwatch_loop_seconds_sum[5m]) / rate(hangwatch_loop_seconds_count[5m]) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} takes over a second for each turn"

      # The hub counts its nodes' stalls too, so adding both would count each twice.
      - alert: HangwatchStallsRecur
        expr: sum by (cause) (increase(hangwatch_stalls_total{job="hangwatch-hub"}[1h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: "jobs keep stalling with the cause {{ $labels.cause }}"

      - alert: HangwatchManyOrphans
        expr: increase(hangwatch_orphans_ended_total{job="hangwatch-agent"}[1h]) > 50
        labels:
          severity: warning
        annotations:
          summary: "jobs on {{ $labels.instance }} leave many workers behind"

      - alert: HangwatchStacksUnreadable
        expr: increase(hangwatch_dump_failures_total{job="hangwatch-agent"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "stacks could not be read on {{ $labels.instance }}; run hangwatch doctor there"

      - alert: HangwatchNodeSilent
        expr: hangwatch_hub_silent_nodes > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "a node of a running job no longer reports to {{ $labels.instance }}"

      - alert: HangwatchHubRefuses
        expr: >-
          increase(hangwatch_hub_refused_keys_total[15m]) > 0
          or increase(hangwatch_hub_dropped_messages_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is sent a wrong key or malformed messages"
