# For `promtool test rules`. Each value is one scrape, a minute after the last.
rule_files: [../../monitoring/rules.yml]
evaluation_interval: 30s
tests:
  - name: the workers' own metrics name the stalled replica, and no other
    interval: 1m
    input_series:
      - {series: 'stalldog_worker_healthy{service="w", replica="w-1"}', values: 1 0 0 0 1}
      - {series: 'stalldog_worker_healthy{service="w", replica="w-2"}', values: 1 1 1 1 1}
      - {series: 'stalldog_worker_dependency_up{replica="w-1", dependency="redis"}', values: 0x4}
      - {series: 'stalldog_worker_dependency_up{replica="w-2", dependency="redis"}', values: 1 1 1 0 0}
      - {series: 'stalldog_worker_oldest_waiting_age_seconds{service="w", queue="q"}', values: 0+100x9}
    alert_rule_test:
      - eval_time: 2m
        alertname: WorkerStalled
        exp_alerts:
          - exp_labels: {service: w, replica: w-1, severity: critical}
            exp_annotations: {summary: w-1 of w has stopped taking jobs}
      - {eval_time: 4m, alertname: WorkerStalled}
      - {eval_time: 2m, alertname: WorkerDependencyDown}
      - eval_time: 4m
        alertname: WorkerDependencyDown
        exp_alerts:
          - exp_labels: {dependency: redis, severity: critical}
            exp_annotations: {summary: No replica reaches redis}
      - {eval_time: 6m, alertname: WorkerBacklog}
      - eval_time: 8m
        alertname: WorkerBacklog
        exp_alerts:
          - exp_labels: {service: w, queue: q, severity: warning}
            exp_annotations: {summary: Jobs in q wait for over two minutes}

  - name: a frozen replica fires, and one that was scaled away does not
    interval: 1m
    input_series:
      - {series: 'stalldog_worker_healthy{job="j", instance="a", service="w", replica="w-1"}', values: 1 stale}
      - {series: 'up{job="j", instance="a"}', values: 1 0x9}
      - {series: 'stalldog_worker_healthy{job="j", instance="b", service="w", replica="w-2"}', values: 1 stale}
      - {series: 'up{job="j", instance="b"}', values: 1 0 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: WorkerSilent
        exp_alerts:
          - exp_labels: {job: j, instance: a, service: w, replica: w-1, severity: critical}
            exp_annotations: {summary: w-1 of w does not answer}

  - name: a stall that no scrape saw is still counted
    interval: 1m
    input_series:
      - {series: 'stalldog_replica_verdict{service="w", replica="w-1", verdict="idle"}', values: 1x5}
      - {series: 'stalldog_faults_total{service="w", verdict="stalled"}', values: 0 0 1 1 1 1}
      - {series: 'stalldog_active{instance="standby"}', values: 0x9}
      - {series: 'stalldog_active{instance="active"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: ReplicaHadFault}
      - {eval_time: 5m, alertname: ReplicaFaulty}
      - eval_time: 3m
        alertname: ReplicaHadFault
        exp_alerts:
          - exp_labels: {service: w, severity: warning}
            exp_annotations: {summary: A replica of w had a fault; see watchdog incidents}
      - {eval_time: 5m, alertname: WatchdogMissing}
      - eval_time: 9m
        alertname: WatchdogMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No watchdog is watching}

  - name: a fault that the watchdog cannot heal, or cannot tell of
    interval: 1m
    input_series:
      - {series: 'stalldog_replica_verdict{service="w", replica="w-1", verdict="frozen"}', values: 1x6}
      - {series: 'stalldog_alerts_firing{service="w", kind="gave_up", severity="critical"}', values: 1x6}
      - {series: 'stalldog_alerts_waiting{receiver="webhook-1"}', values: 2x6}
    alert_rule_test:
      - eval_time: 3m
        alertname: ReplicaFaulty
        exp_alerts:
          - exp_labels: {service: w, replica: w-1, verdict: frozen, severity: critical}
            exp_annotations: {summary: w-1 of w is frozen}
      - eval_time: 1m
        alertname: WatchdogGaveUp
        exp_alerts:
          - exp_labels: {service: w, kind: gave_up, severity: critical}
            exp_annotations: {summary: The watchdog gave up on w; see watchdog status}
      - eval_time: 6m
        alertname: WatchdogAlertsUndelivered
        exp_alerts:
          - exp_labels: {receiver: webhook-1, severity: warning}
            exp_annotations: {summary: webhook-1 takes no alerts; try watchdog alerts test}
