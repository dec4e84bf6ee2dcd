apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-values
  labels: {role: values}
data:
  json: {{ toJson .Values | b64enc }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-installed
  annotations: {helm.sh/hook: post-install}
{{- if and .Values.stuck (not (lookup "v1" "ConfigMap" .Release.Namespace "unstuck")) }}
---
# It is never bound, so helm waits.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-stuck
spec: {storageClassName: absent, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{- end }}
{{- if .Values.held }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-held
  finalizers: [example.test/held]
{{- end }}
{{- if .Values.extras }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-precious
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
