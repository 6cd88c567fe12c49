{{- $name := include "streamer.keySecretName" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $installedKey := dig "data" "STREAMER_SECRET" "" $installed | b64dec }}
{{- if .Values.settings.secret }}
{{- fail "settings.secret would be stored in a ConfigMap: use secrets.secret or existingSecret" }}
{{- end }}
{{- if .Values.existingSecret }}
{{- if and $installed (not $installedKey) }}
{{- fail (printf "the Secret %s (existingSecret) needs the key STREAMER_SECRET. Generate it with `openssl rand -hex 32`, and back it up" $name) }}
{{- end }}
{{- else }}
{{- /* An installed release may have its key in the Secret that holds the other credentials. */}}
{{- $credentials := lookup "v1" "Secret" .Release.Namespace (include "streamer.name" .) }}
{{- $credentialsKey := dig "data" "STREAMER_SECRET" "" $credentials | b64dec }}
{{- $key := coalesce .Values.secrets.secret $installedKey $credentialsKey (randAlphaNum 48) | toString }}
{{- if and $installedKey (ne $key $installedKey) }}
{{- fail (printf "secrets.secret differs from the key in the Secret %s. To begin a new deployment with another key, delete that Secret and set another settings.prefix" $name) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "streamer.labels" . | nindent 4 }}
  annotations:
    # The state in Redis and Kafka outlives the release, and cannot be used without this key.
    helm.sh/resource-policy: keep
# A render without a cluster generates another key each time. The API server refuses to overwrite this one with it.
immutable: true
data:
  STREAMER_SECRET: {{ b64enc $key | quote }}
{{- end }}
