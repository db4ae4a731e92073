apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "filetide.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
# filetide never calls the Kubernetes API. Workload identity brings its own token.
automountServiceAccountToken: false
