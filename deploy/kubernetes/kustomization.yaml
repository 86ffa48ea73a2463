apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - watchdog.yaml
  - worker.yaml # Or attached-worker.yaml, for an image that has no Stalldog in it.
images:
  - name: stalldog
    newName: stalldog # Name it in your registry.
    newTag: local
