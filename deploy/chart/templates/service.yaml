apiVersion: v1
kind: Service
metadata:
  {{- include "cubby.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "cubby.selector" . | nindent 4 }}
  # The ports of the link and of the probes stay out of it.
  ports:
    - {name: api, port: {{ .Values.service.apiPort }}, targetPort: api}
    - {name: ingress, port: {{ .Values.service.ingressPort }}, targetPort: ingress}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cubby.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "cubby.selector" . | nindent 6 }}
