{{- if .Values.monitoring.tokenSecret }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "filetide.monitoringMetadata" . | nindent 2 }}
spec:
  # Names the job filetide, as the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "filetide.selector" . | nindent 6 }}
  endpoints:
    - port: api
      scheme: {{ include "filetide.scheme" . }}
      {{- with .Values.monitoring.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      authorization:
        credentials:
          name: {{ quote .Values.monitoring.tokenSecret }}
          key: token
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "filetide.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Values.monitoring.rules | nindent 2 }}
{{- end }}
