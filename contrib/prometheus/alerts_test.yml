# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy pool raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="htmedic"}', values: 1x300}
      - {series: htmedic_last_update_timestamp_seconds, values: 0+60x300}
      - {series: htmedic_breaker_open, values: 0x300}
      - {series: htmedic_problems, values: 0x300}
      - {series: 'htmedic_oldest_due_seconds{schedd="ap",waits_for="rate_limit"}', values: 0+60x300}
      - {series: 'htmedic_oldest_due_seconds{schedd="ap",waits_for="unexplained"}', values: 0x300}
      - {series: 'htmedic_schedd_in_sync{schedd="ap"}', values: 1x300}
      - {series: 'htmedic_mode{mode="paused"}', values: 0x280 1x20}
      - {series: 'htmedic_held_jobs{cause="memory"}', values: 5000x300}
      - {series: 'htmedic_held_jobs{cause="user"}', values: 0+50x300}
      - {series: 'htmedic_decisions_total{rule="memory",outcome="done"}', values: 0+9x300}
      - {series: 'htmedic_decisions_total{rule="memory",outcome="failed"}', values: 40x300}
      - {series: 'htmedic_nodes{state="reporting"}', values: 99x300}
      - {series: 'htmedic_nodes{state="silent"}', values: 1x300}
      - {series: htmedic_suspect_nodes, values: 0x300}
      - {series: htmedic_lost_messages_total, values: 7x300}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5h, exp_samples: []}

  - name: every rule fires in a pool where everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="htmedic"}', values: 0x300}
      - {series: htmedic_last_update_timestamp_seconds, values: 0x300}
      - {series: htmedic_breaker_open, values: 1x300}
      - {series: htmedic_problems, values: 1x300}
      - {series: 'htmedic_oldest_due_seconds{schedd="ap",waits_for="unexplained"}', values: 0+60x300}
      - {series: 'htmedic_schedd_in_sync{schedd="ap"}', values: 0x300}
      - {series: 'htmedic_mode{mode="paused"}', values: 1x300}
      - {series: 'htmedic_held_jobs{cause="memory"}', values: 0+10x300}
      - {series: 'htmedic_decisions_total{rule="memory",outcome="failed"}', values: 0+1x300}
      - {series: 'htmedic_nodes{state="reporting"}', values: 90x300}
      - {series: 'htmedic_nodes{state="silent"}', values: 10x300}
      - {series: htmedic_suspect_nodes, values: 1x300}
      - {series: htmedic_lost_messages_total, values: 0+1x300}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 5h
        exp_samples: [{labels: "{}", value: 12}]
