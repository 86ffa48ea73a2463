# In place of worker.yaml: a stock image, with the agent attached. See docs/how-to/many-hosts.md.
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
      volumes:
        - {name: agent, emptyDir: {}}
      initContainers:
        - name: agent
          image: stalldog:local
          command: [watchdog, agent, /stalldog]
          volumeMounts:
            - {name: agent, mountPath: /stalldog}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: your-app:latest # With its own command and variables.
          env:
            # If the image sets PYTHONPATH, add its value after a colon.
            # For Node, set NODE_OPTIONS to: --require /stalldog/node/attach.cjs
            - {name: PYTHONPATH, value: /stalldog/python}
            - {name: WATCHDOG_URL, value: "http://watchdog:4003"}
            - name: WATCHDOG_TOKEN
              valueFrom:
                secretKeyRef: {name: stalldog, key: token, optional: true}
            - {name: WATCHDOG_STOP_GRACE, value: 35s} # The same as terminationGracePeriodSeconds.
          volumeMounts:
            - {name: agent, mountPath: /stalldog, readOnly: true}
          ports:
            - {name: health, containerPort: 4002}
          # The port opens when the app starts its worker, which may follow a long migration.
          startupProbe:
            httpGet: {path: /health/live, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          # The backstop for a frozen process, which cannot exit: two minutes with no answer.
          livenessProbe:
            httpGet: {path: /health/live, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
