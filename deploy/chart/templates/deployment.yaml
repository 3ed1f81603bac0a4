apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cubby.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A new pod is ready, and known to the others, before an old one hands over.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "cubby.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cubby.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "cubby.config" . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "7445"
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.drain.graceSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cubby.selector" . | nindent 14 }}
      containers:
        - name: cubbyd
          image: {{ required "image is required" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command:
            - sh
            - -ec
            - mkdir -p -m 700 "$CUBBY_HOME"; cp /etc/cubby/config/config.yaml "$CUBBY_HOME"; exec cubbyd --own-cgroup
          # Sandboxes are made of namespaces, mounts and cgroups.
          securityContext: {privileged: true}
          env:
            - {name: CUBBY_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: CUBBY_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- with .Values.bucket.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.bucket.credentials }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: api, containerPort: {{ .Values.service.apiPort }}}
            - {name: ingress, containerPort: {{ .Values.service.ingressPort }}}
            - {name: link, containerPort: 7444}
            - {name: status, containerPort: 7445}
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          # A restart ends the sandboxes' processes, so it is for a daemon that hangs, not for one that is busy.
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [cubby, fleet, drain, --wait, {{ quote .Values.drain.wait }}]
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/cubby}
            - {name: config, mountPath: /etc/cubby/config, readOnly: true}
            - {name: key, mountPath: /etc/cubby/key, readOnly: true}
            {{- if .Values.tls }}
            - {name: tls, mountPath: /etc/cubby/tls, readOnly: true}
            {{- end }}
      volumes:
        - {{ toJson (merge (dict "name" "home") (default (dict "emptyDir" (dict)) .Values.home)) }}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: key, secret: {secretName: {{ required "key is required" .Values.key | quote }}, defaultMode: 0400}}
        {{- with .Values.tls }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0400}}
        {{- end }}
