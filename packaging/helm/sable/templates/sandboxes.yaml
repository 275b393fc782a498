{{- $namespace := include "sable.sandboxes" . }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: {{ .Values.sandboxes.podSecurity | default "restricted" }}
{{- end }}
{{- if .Values.sandboxes.networkPolicy }}
{{- range .Files.Get "files/network-policy.yaml" | splitList "\n---\n" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "namespace" $namespace)) | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sable
  namespace: {{ $namespace }}
spec:
  hard: {{- toYaml . | nindent 4 }}
{{- end }}
