apiVersion: v1
kind: Service
metadata:
  {{- include "filetide.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "filetide.selector" . | nindent 4 }}
  ports:
    - name: api
      port: 7480
      targetPort: api
