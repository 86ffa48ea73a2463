# Prometheus alert rules. grafana/alerts.yml has the same ones for Grafana's own alerting.
groups:
  # These need only the workers' /metrics, and no watchdog.
  - name: stalldog-workers
    rules:
      - alert: WorkerStalled
        # The replica's own fetch loop sets this. It stays 1 through an outage and an empty queue.
        expr: stalldog_worker_healthy == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.service }} has stopped taking jobs"
      - alert: WorkerSilent
        # A frozen process answers no scrape. One that was scaled away has no target left.
        expr: >-
          group by (job, instance, service, replica) (last_over_time(stalldog_worker_healthy[1d]))
          and on (job, instance) up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.service }} does not answer"
      - alert: WorkerDependencyDown
        expr: max by (dependency) (stalldog_worker_dependency_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica reaches {{ $labels.dependency }}"
      - alert: WorkerBacklog
        expr: max by (service, queue) (stalldog_worker_oldest_waiting_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.queue }} wait for over two minutes"

  # These need the watchdog's /metrics.
  - name: stalldog-watchdog
    rules:
      - alert: WatchdogMissing
        expr: absent(stalldog_active == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No watchdog is watching"
      - alert: ReplicaFaulty
        expr: stalldog_replica_verdict{verdict=~"stalled|frozen|isolated|failing"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.service }} is {{ $labels.verdict }}"
      - alert: ReplicaHadFault
        # A stall may begin and be healed between two scrapes.
        expr: sum by (service) (increase(stalldog_faults_total[15m])) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: "A replica of {{ $labels.service }} had a fault; see watchdog incidents"
      - alert: WatchdogGaveUp
        expr: stalldog_alerts_firing{kind="gave_up"}
        for: 0s
        labels: {severity: critical}
        annotations:
          summary: "The watchdog gave up on {{ $labels.service }}; see watchdog status"
      - alert: WatchdogAlertsUndelivered
        expr: stalldog_alerts_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} takes no alerts; try watchdog alerts test"
