# All that a cluster on Endpoints (`use_endpoints: true`) needs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ha-postgres
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ha-postgres
rules:
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ha-postgres
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ha-postgres
subjects:
  - kind: ServiceAccount
    name: ha-postgres
