{{- if .Values.config -}}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ .Release.Name }}-config
  labels:
    {{- include "concertina.selector" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "concertina.config" . | nindent 4 }}
{{- end }}
