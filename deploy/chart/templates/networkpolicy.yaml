{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cubby.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cubby.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}, {port: ingress}]
    - ports: [{port: link}]
      from:
        - podSelector:
            matchLabels:
              {{- include "cubby.selector" . | nindent 14 }}
    # Probes come from the pod's own node, which no policy keeps out.
    - ports: [{port: status}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
{{- end }}
