apiVersion: v1
kind: Service
metadata:
  name: {{ include "streamer.name" . }}
  labels: {{- include "streamer.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "streamer.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - name: http
      port: {{ .Values.web.port }}
      targetPort: http
