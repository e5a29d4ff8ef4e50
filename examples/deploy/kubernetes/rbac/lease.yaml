# All that a lock on a Lease needs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leader-election
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-election
rules:
  # Add `resourceNames: [my-lock]` to this rule to confine it to your locks.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, watch, patch]
  # Kubernetes cannot confine `create` by name. Drop this rule if you create the Lease yourself.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leader-election
subjects:
  - kind: ServiceAccount
    name: leader-election
