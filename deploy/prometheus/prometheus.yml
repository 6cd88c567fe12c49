global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The web server reports on the whole deployment, also while no worker runs.
  - job_name: streamer
    authorization:
      credentials_file: /run/secrets/token
    static_configs:
      - targets: [web:8080]
