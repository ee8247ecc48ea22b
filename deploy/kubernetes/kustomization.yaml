# Needs a Secret named `dagexec`, and the image in a registry. See docs/reference/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, storage.yaml, coordinator.yaml, worker.yaml, dashboard.yaml]
images:
  - name: dagexec
    newName: registry.example.com/dagexec
    newTag: 0.2.0
