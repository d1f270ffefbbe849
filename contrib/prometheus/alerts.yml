# Example alert rules. They expect a scrape job named "htmedic". Change the thresholds to suit the size of the pool.
groups:
  - name: htmedic
    rules:
      - alert: HtmedicDown
        expr: up{job="htmedic"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: htmedic does not answer, so no job is being repaired.

      - alert: HtmedicStuck
        expr: time() - htmedic_last_update_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller has stopped writing its store. Check its log and its disk.

      - alert: HtmedicBreakerOpen
        expr: htmedic_breaker_open == 1
        labels: {severity: critical}
        annotations:
          summary: Much of the pool is sick at once. The console's Holds page shows why.

      - alert: HtmedicProblem
        expr: htmedic_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller reports a fault. htmedic status names it.

      - alert: HtmedicRepairsStalled
        expr: htmedic_oldest_due_seconds{waits_for="unexplained"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work that is due on {{ $labels.schedd }} waits, and nothing explains it. Check the controller's log."

      - alert: HtmedicScheddOutOfSync
        expr: htmedic_schedd_in_sync == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.schedd }} get no repairs. htmedic status says why."

      - alert: HtmedicLeftPaused
        expr: htmedic_mode{mode="paused"} == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Automatic actions are still paused. htmedic resume ends that.

      - alert: HtmedicHoldsPilingUp
        expr: delta(htmedic_held_jobs{cause!~"user|spooling"}[30m]) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Holds with the cause {{ $labels.cause }} are piling up."

      - alert: HtmedicActionsFailing
        expr: sum without (rule, outcome) (increase(htmedic_decisions_total{outcome="failed"}[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Actions fail. htmedic doctor checks the controller's rights on each schedd.

      - alert: HtmedicAgentsSilent
        expr: >-
          sum without (state) (htmedic_nodes{state="silent"})
          > 0.05 * sum without (state) (htmedic_nodes{state=~"silent|reporting"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a twentieth of the agents are silent. htmedic nodes lists them.

      - alert: HtmedicSuspectNode
        expr: htmedic_suspect_nodes > 0
        labels: {severity: warning}
        annotations:
          summary: A node fails jobs that do well elsewhere. htmedic suspects names it.

      - alert: HtmedicSamplesLost
        expr: increase(htmedic_lost_messages_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: An agent's spool overflowed, so some jobs have gaps in their samples.
