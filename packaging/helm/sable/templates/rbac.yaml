{{- $namespace := include "sable.sandboxes" . }}
{{- $unique := printf "sable:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $unique }}
  namespace: {{ $namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, watch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # To see that they deny all.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  # To say why a pod did not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $unique }}
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $unique }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
---
# A class's handler decides the level of isolation.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}
rules:
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $unique }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $unique }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
