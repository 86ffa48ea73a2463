# Written by make_grafana.py from rules.yml.
apiVersion: 1
groups:
- name: stalldog-workers
  orgId: 1
  folder: Stalldog
  interval: 30s
  rules:
  - uid: stalldog-WorkerStalled
    title: WorkerStalled
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (stalldog_worker_healthy == 0) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 30s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.replica }} of {{ $labels.service }} has stopped taking jobs'
  - uid: stalldog-WorkerSilent
    title: WorkerSilent
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (group by (job, instance, service, replica) (last_over_time(stalldog_worker_healthy[1d])) and on (job, instance) up == 0) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.replica }} of {{ $labels.service }} does not answer'
  - uid: stalldog-WorkerDependencyDown
    title: WorkerDependencyDown
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (max by (dependency) (stalldog_worker_dependency_up) == 0) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: No replica reaches {{ $labels.dependency }}
  - uid: stalldog-WorkerBacklog
    title: WorkerBacklog
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (max by (service, queue) (stalldog_worker_oldest_waiting_age_seconds) > 120) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Jobs in {{ $labels.queue }} wait for over two minutes
- name: stalldog-watchdog
  orgId: 1
  folder: Stalldog
  interval: 30s
  rules:
  - uid: stalldog-WatchdogMissing
    title: WatchdogMissing
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (absent(stalldog_active == 1)) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: No watchdog is watching
  - uid: stalldog-ReplicaFaulty
    title: ReplicaFaulty
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (stalldog_replica_verdict{verdict=~"stalled|frozen|isolated|failing"}) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.replica }} of {{ $labels.service }} is {{ $labels.verdict }}'
  - uid: stalldog-ReplicaHadFault
    title: ReplicaHadFault
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (sum by (service) (increase(stalldog_faults_total[15m])) > 0) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A replica of {{ $labels.service }} had a fault; see watchdog incidents
  - uid: stalldog-WatchdogGaveUp
    title: WatchdogGaveUp
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (stalldog_alerts_firing{kind="gave_up"}) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: The watchdog gave up on {{ $labels.service }}; see watchdog status
  - uid: stalldog-WatchdogAlertsUndelivered
    title: WatchdogAlertsUndelivered
    condition: A
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: (stalldog_alerts_waiting > 0) * 0 + 1
        instant: true
    noDataState: OK
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.receiver }} takes no alerts; try watchdog alerts test'
