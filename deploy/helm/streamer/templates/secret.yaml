{{- if not .Values.existingSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "streamer.name" .) }}
{{- $installedToken := dig "data" "STREAMER_HTTP_TOKEN" "" $installed | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "streamer.name" . }}
  labels: {{- include "streamer.labels" . | nindent 4 }}
stringData:
  STREAMER_REDIS: {{ .Values.secrets.redis | quote }}
  STREAMER_HTTP_TOKEN: {{ coalesce .Values.secrets.http_token $installedToken (randAlphaNum 40) | quote }}
  STREAMER_HTTP_REVIEW_TOKEN: {{ .Values.secrets.http_review_token | quote }}
  STREAMER_HTTP_READ_TOKEN: {{ .Values.secrets.http_read_token | quote }}
  STREAMER_KAFKA_PASSWORD: {{ .Values.secrets.kafka_password | quote }}
  STREAMER_SCHEMA_REGISTRY_PASSWORD: {{ .Values.secrets.schema_registry_password | quote }}
{{- end }}
