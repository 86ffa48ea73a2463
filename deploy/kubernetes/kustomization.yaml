apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, watchdog.yaml]
images:
  - name: stalldog
    newName: stalldog # Name it in your registry.
    newTag: local
