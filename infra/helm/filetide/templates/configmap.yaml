apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "filetide.metadata" . | nindent 2 }}
data:
  filetide.toml: {{ include "filetide.config" . | toJson }}
