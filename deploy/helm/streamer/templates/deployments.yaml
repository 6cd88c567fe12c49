{{- range $component := list "worker" "web" }}
{{- $componentValues := index $.Values $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "streamer.name" $ }}-{{ $component }}
  labels: {{- include "streamer.labels" $ | nindent 4 }}
spec:
  replicas: {{ $componentValues.replicas }}
  {{- if eq $component "worker" }}
  # A worker with other settings or another state format is refused while the old workers are running.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "streamer.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata:
      labels:
        {{- include "streamer.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
      annotations:
        checksum/settings: {{ list $.Values.settings $.Values.secrets | toJson | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      # A Service named `streamer` would otherwise set STREAMER_* variables of its own.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $componentValues.nodeSelector }}
      tolerations: {{ toJson $componentValues.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $component }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          resources: {{ toJson $componentValues.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: {{ include "streamer.name" $ }}}
            - secretRef: {name: {{ include "streamer.secretName" $ }}}
          env:
            # Unlike `envFrom`, this keeps the container from starting if the key is missing.
            - name: STREAMER_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "streamer.keySecretName" $ }}, key: STREAMER_SECRET}
            {{- if eq $component "worker" }}
            - {name: STREAMER_HEARTBEAT_FILE, value: /tmp/heartbeat}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.tlsSecret }}
            - {name: tls, mountPath: /etc/streamer/tls, readOnly: true}
            {{- end }}
          {{- if eq $component "web" }}
          args: [serve, --http-host, 0.0.0.0, --http-port, "8080"]
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 6
          {{- else }}
          args: [worker]
          startupProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]}
            timeoutSeconds: 5
          # A worker retries during an outage of Kafka or Redis, so only ten minutes without a heartbeat restart it.
          livenessProbe:
            exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -10 | grep -q ."]}
            periodSeconds: 30
            timeoutSeconds: 5
          {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $.Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ $.Values.tlsSecret | quote }}}
        {{- end }}
{{- end }}
