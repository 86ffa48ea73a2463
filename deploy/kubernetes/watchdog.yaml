# One watchdog governs the fleet. It finds the pods by DNS, and has no access to the API.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: watchdog
spec:
  replicas: 1
  serviceName: watchdog
  selector:
    matchLabels: {app.kubernetes.io/name: watchdog}
  template:
    metadata:
      labels: {app.kubernetes.io/name: watchdog}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: watchdog
          image: stalldog:local
          command: [watchdog, run]
          env:
            - {name: WATCHDOG_TARGET, value: "worker=http://worker:4002/health"}
            - {name: WATCHDOG_MODE, value: self-exit}
            - {name: WATCHDOG_LISTEN, value: "0.0.0.0:4003"} # For the workers and the kubelet.
            - name: WATCHDOG_REDIS
              valueFrom:
                secretKeyRef: {name: stalldog, key: redis-url}
            - name: WATCHDOG_POSTGRES
              valueFrom:
                secretKeyRef: {name: stalldog, key: postgres-url}
            - name: WATCHDOG_WEBHOOK
              valueFrom:
                secretKeyRef: {name: stalldog, key: webhook-url, optional: true}
            - name: WATCHDOG_APPRISE
              valueFrom:
                secretKeyRef: {name: stalldog, key: apprise-url, optional: true}
            - name: WATCHDOG_TOKEN
              valueFrom:
                secretKeyRef: {name: stalldog, key: token, optional: true}
          ports:
            - {name: health, containerPort: 4003}
          startupProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 45
          livenessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - {name: state, mountPath: /state}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  # SQLite needs a block device or a local disk, not NFS.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: watchdog
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: watchdog}
  ports:
    - {name: health, port: 4003, targetPort: health}
---
# The watchdog's target. It is headless, so its name resolves to the address of every worker pod.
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
