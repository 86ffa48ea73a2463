# A stalled worker exits when the watchdog lets it, and the kubelet starts it again.
# See docs/how-to/many-hosts.md.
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
            - {name: WATCHDOG_URL, value: "http://watchdog:4003"}
            - name: WATCHDOG_TOKEN
              valueFrom:
                secretKeyRef: {name: stalldog, key: token, optional: true}
            - {name: WATCHDOG_STOP_GRACE, value: 35s} # The same as terminationGracePeriodSeconds.
          ports:
            - {name: health, containerPort: 4002}
          # The backstop for a frozen process, which cannot exit: two minutes with no answer.
          # On /health, the kubelet would restart stalled pods with no budget and no trial.
          livenessProbe:
            httpGet: {path: /health/live, port: health}
            initialDelaySeconds: 45
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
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
