# The kubelet restarts a stalled worker by its liveness probe. See docs/how-to/many-hosts.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: worker}
    spec:
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: stalldog:local
          command: [stalldog-worker, "stalldog_example.app:app"]
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: stalldog, key: redis-url}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: stalldog, key: postgres-url}
            - {name: WATCHDOG_STOP_GRACE, value: 35s} # The same as terminationGracePeriodSeconds.
          ports:
            - {name: health, containerPort: 4002}
          # Both probes that can kill ask /health, which follows the process's own state alone.
          # On /health/ready, a start-up probe would kill every pod that starts during an outage.
          startupProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 45
          # Three checks 5 s apart leave the watchdog the time to alert first.
          livenessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # It stops a rollout whose pods cannot reach Redis or Postgres. It restarts nothing.
          readinessProbe:
            httpGet: {path: /health/ready, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
# Headless: its name resolves to the address of every pod.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Or else every pod would vanish from the watchdog in an outage.
  selector: {app.kubernetes.io/name: worker}
  ports:
    - {name: health, port: 4002, targetPort: health}
