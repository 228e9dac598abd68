# A Prometheus rule file. With the Prometheus Operator, it is the `spec` of a PrometheusRule.
groups:
  - name: nth
    rules:
      - alert: NthSourceFailing
        expr: nth_source_up{source=~".+_MONITOR|NODE_RECOVERY|LEADER_ELECTION|WEBHOOK_CERTIFICATE"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot poll {{ $labels.source }}"
          description: Interruptions may go unnoticed. The handler's /readyz has the last error.
      - alert: NthKubernetesApiFailing
        expr: increase(events_error_total{event_error_where="KUBERNETES_API"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Calls from {{ $labels.instance }} to the API server keep failing"
          description: Nodes may not be drained. The handler's /readyz has the last error.
      - alert: NthHandlerAbsent
        expr: absent(nth_drains_in_progress)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No handler serves metrics
          description: Interruptions may go unnoticed. `nth-agent status` says how many handler pods are ready.
      # One agent of many. A node that is reclaimed leaves the targets within minutes.
      - alert: NthHandlerDown
        expr: up == 0 and on (job) count by (job) (last_over_time(nth_drains_in_progress[1h]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The handler at {{ $labels.instance }} does not answer"
          description: An interruption of its node may go unnoticed.
      - alert: NthDrainBlocked
        expr: nth_drains_at_risk > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has a blocked drain, and its instance is about to go"
          description: "`nth-agent status` names each pod and what holds it."
      - alert: NthDrainStalled
        expr: nth_drains_blocked > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had a blocked drain for 10 minutes"
          description: "`nth-agent status` names each pod and what holds it."
      - alert: NthWorkloadOutage
        expr: increase(nth_outages_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: An interruption left a workload with no ready pod
          description: The log line "Interruption report" names it. `nth-agent plan --all` says what would prevent the next.
      - alert: NthDeadlineMissed
        expr: increase(nth_deadlines_missed_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A node was not drained by its deadline
          description: Look for tight disruption budgets and long termination grace periods.
      - alert: NthActionsFailing
        expr: sum by (job, node_action) (increase(actions_total{node_status="error"}[15m])) > 2
        labels:
          severity: warning
        annotations:
          summary: "The action {{ $labels.node_action }} keeps failing"
          description: The handler's log has each error.
      - alert: NthQueueBehind
        expr: nth_queue_age_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Messages are over a minute old when they are read
          description: A spot notice gives two minutes. Look for messages that are delivered again and again.
      - alert: NthUnreadableMessages
        expr: increase(nth_unreadable_messages_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} got messages that it cannot read"
          description: The handler's log says why. Check the rules that feed the queue.
