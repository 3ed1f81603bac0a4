apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cubby.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "cubby.config" . | nindent 4 }}
