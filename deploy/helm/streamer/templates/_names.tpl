{{- define "streamer.name" -}}
{{- ternary .Release.Name (printf "%s-streamer" .Release.Name) (contains "streamer" .Release.Name) | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "streamer.secretName" -}}
{{- .Values.existingSecret | default (include "streamer.name" .) -}}
{{- end -}}

{{- define "streamer.keySecretName" -}}
{{- .Values.existingSecret | default (printf "%s-key" (include "streamer.name" .)) -}}
{{- end -}}

{{- define "streamer.selector" -}}
app.kubernetes.io/name: streamer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "streamer.labels" -}}
{{ include "streamer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
