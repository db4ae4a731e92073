{{/* A StatefulSet's pods get a label of its name and 11 more characters, and a label holds 63. */}}
{{- define "filetide.name" -}}
{{- contains "filetide" .Release.Name | ternary .Release.Name (printf "%s-filetide" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "filetide.selector" -}}
app.kubernetes.io/name: filetide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "filetide.metadata" -}}
name: {{ include "filetide.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "filetide.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "filetide.scheme" -}}
{{- empty .Values.tlsSecret | ternary "http" "https" -}}
{{- end -}}

{{- define "filetide.config" -}}
{{ required "config is required: --set-file config=filetide.toml" .Values.config }}
{{- if .Values.tlsSecret }}

[tls]
certificate = "/etc/filetide-tls/tls.crt"
key = "/etc/filetide-tls/tls.key"
{{- end }}
{{- end -}}

{{- define "filetide.monitoringMetadata" -}}
{{ include "filetide.metadata" . }}
  {{- range $name, $value := .Values.monitoring.labels }}
  {{ $name }}: {{ quote $value }}
  {{- end }}
{{- end -}}
