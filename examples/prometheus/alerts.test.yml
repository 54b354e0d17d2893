# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: each alert fires on its fault, and not on the healthy instance beside it
    interval: 1m
    input_series:
      - { series: 'up{job="hangwatch-agent", instance="ill"}', values: 0x30 }
      - { series: 'up{job="hangwatch-agent", instance="well"}', values: 1x30 }
      - { series: 'hangwatch_loop_seconds_sum{instance="ill"}', values: 0+50x30 }
      - { series: 'hangwatch_loop_seconds_count{instance="ill"}', values: 0+10x30 }
      - { series: 'hangwatch_loop_seconds_sum{instance="well"}', values: 0+1x30 }
      - { series: 'hangwatch_loop_seconds_count{instance="well"}', values: 0+60x30 }
      - { series: 'hangwatch_stalls_total{job="hangwatch-hub", cause="deadlock"}', values: 0x10 4x19 }
      - { series: 'hangwatch_stalls_total{job="hangwatch-hub", cause="stopped"}', values: 0x10 1x19 }
      - { series: 'hangwatch_orphans_ended_total{job="hangwatch-agent", instance="ill"}', values: 0+5x30 }
      - { series: 'hangwatch_orphans_ended_total{job="hangwatch-agent", instance="well"}', values: 0x10 8x19 }
      - { series: 'hangwatch_dump_failures_total{job="hangwatch-agent", instance="ill"}', values: 0x10 1x19 }
      - { series: 'hangwatch_dump_failures_total{job="hangwatch-agent", instance="well"}', values: 7x30 }
      - { series: 'hangwatch_hub_silent_nodes{instance="ill"}', values: 0x10 1x19 }
      - { series: 'hangwatch_hub_silent_nodes{instance="well"}', values: 0x29 1 }
      - { series: 'hangwatch_hub_refused_keys_total{instance="ill"}', values: 0+1x30 }
      - { series: 'hangwatch_hub_dropped_messages_total{instance="old"}', values: 0+1x30 }
      - { series: 'hangwatch_hub_dropped_messages_total{instance="well"}', values: 3x30 }
    promql_expr_test:
      - expr: count by (alertname, instance, cause) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="HangwatchDown", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchLoopSlow", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchStallsRecur", cause="deadlock"}', value: 1 }
          - { labels: '{alertname="HangwatchManyOrphans", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchStacksUnreadable", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchNodeSilent", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchHubRefuses", instance="ill"}', value: 1 }
          - { labels: '{alertname="HangwatchHubRefuses", instance="old"}', value: 1 }
