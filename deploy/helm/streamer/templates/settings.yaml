apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamer.name" . }}
  labels: {{- include "streamer.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.settings }}
  {{- $list := has $name (list "network_pairs" "mappings") | ternary (toJson $value) (join "," $value) }}
  STREAMER_{{ upper $name }}: {{ kindIs "slice" $value | ternary $list (kindIs "map" $value | ternary (toJson $value) $value) | quote }}
  {{- end }}
