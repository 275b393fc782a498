{{- define "sable.sandboxes" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandboxes.namespace is the release's own, where the server's rights over pods would reach its Secrets; name another" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}

{{- define "sable.image" -}}
{{- required "image is not set; build the Dockerfile, push it, and give --set image=REGISTRY/sable:TAG" .Values.image -}}
{{- end -}}

{{- define "sable.selector" -}}
app.kubernetes.io/name: sable
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sable.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $templates := merge ($config.templates | default dict) (dict "default" dict) -}}
{{- range $name, $template := $templates -}}
{{- $given := dict "backend" "kubernetes" "kubernetes" (dict "namespace" (include "sable.sandboxes" $) "guest_image" (include "sable.image" $)) -}}
{{- $_ := set $templates $name (merge ($template | default dict) $given) -}}
{{- end -}}
{{- toYaml (set $config "templates" $templates) -}}
{{- end -}}
