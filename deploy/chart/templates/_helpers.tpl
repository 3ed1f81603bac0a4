{{- define "cubby.selector" -}}
app.kubernetes.io/name: cubby
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "cubby.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "cubby.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cubby.config" -}}
{{- $host := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $names := list .Release.Name $host (printf "%s.svc" $host) (printf "%s.svc.cluster.local" $host) }}
{{- $api := dict "listen" (printf "0.0.0.0:%d" (int .Values.service.apiPort)) }}
{{- $_ := set $api "names" (concat $names (dig "api" "names" (list) .Values.config)) }}
{{- $ingress := dict "listen" (printf "0.0.0.0:%d" (int .Values.service.ingressPort)) }}
{{- if .Values.tls }}
{{- range list $api $ingress }}
{{- $_ := merge . (dict "tls_cert" "/etc/cubby/tls/tls.crt" "tls_key" "/etc/cubby/tls/tls.key") }}
{{- end }}
{{- end }}
{{- $remote := dict "url" (required "bucket.url is required" .Values.bucket.url) "evict_after" .Values.bucket.evictAfter }}
{{- with .Values.bucket.endpoint }}{{ $_ := set $remote "endpoint" . }}{{ end }}
{{- with .Values.bucket.grace }}{{ $_ := set $remote "grace" . }}{{ end }}
{{- $fleet := dict "service" .Release.Name "link" "0.0.0.0:7444" "status" "0.0.0.0:7445" "lease" .Values.lease "capacity" (int .Values.capacity) }}
{{- $own := dict "api" $api "ingress" $ingress "remote" $remote "fleet" $fleet "secrets_key_file" "/etc/cubby/key/key" }}
{{- toYaml (mergeOverwrite (deepCopy .Values.config) $own) }}
{{- end }}
