{{- $name := .Release.Name }}
{{- $config := include "sable.config" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
data:
  sable.yaml: |
    {{- $config | nindent 4 }}
{{- if not .Values.persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sable.selector" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sable.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sable.selector" . | nindent 4 }}
spec:
  # A sandbox lives in the server that made it, and the audit log has one volume.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "sable.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sable.selector" . | nindent 8 }}
      annotations:
        # The server reads its config once.
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sable
          image: {{ include "sable.image" . | quote }}
          args:
            - serve
            - --listen=:7411
            - --config=/etc/sable/sable.yaml
            - --log-format=json
            - --drain-timeout={{ .Values.drainSeconds }}s
            - --hostname={{ $name }}
            {{- range list "" ".svc" ".svc.cluster.local" }}
            - --hostname={{ $name }}.{{ $.Release.Namespace }}{{ . }}
            {{- end }}
            {{- range .Values.hostnames }}
            - {{ print "--hostname=" . | quote }}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/sable-tls/tls.crt
            - --tls-key=/etc/sable-tls/tls.key
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env: {{ prepend .Values.env (dict "name" "SABLE_HOME" "value" "/var/lib/sable/home") | toJson }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: api, containerPort: 7411}
          {{- /* Plain /healthz also fails on a disk that is nearly full, when most tenants can still be served. */}}
          {{- $health := dict "path" "/healthz?live=true" "port" "api" "scheme" (empty .Values.tlsSecret | ternary "HTTP" "HTTPS") | toJson }}
          startupProbe: {httpGet: {{ $health }}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 5}
          # A restart ends every sandbox, so this one is patient.
          livenessProbe: {httpGet: {{ $health }}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sable}
            - {name: config, mountPath: /etc/sable, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/sable-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}}
        - {name: config, configMap: {name: {{ quote $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
