apiVersion: 1
providers:
  - name: streamer
    type: file
    options:
      path: /etc/grafana/dashboards
