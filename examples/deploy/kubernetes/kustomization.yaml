apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac/endpoints.yaml
  - services.yaml
  - statefulset.yaml
configMapGenerator:
  - name: orders-settings
    files: [patroni.yml]
images:
  # The image that you built from the Dockerfile and pushed.
  - name: ha-postgres
    newName: registry.example.com/ha-postgres
    newTag: "0.2.0"
