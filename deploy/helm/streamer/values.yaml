image:
  # Build it from deploy/Dockerfile and push it to your own registry.
  repository: streamer
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any setting of docs/configuration.md that is not a secret. `max_age` becomes STREAMER_MAX_AGE.
settings:
  kafka: kafka:9092
  log_format: json

# The name of a Secret of your own, with the keys STREAMER_REDIS, STREAMER_HTTP_TOKEN and STREAMER_SECRET, and
# STREAMER_KAFKA_PASSWORD and STREAMER_SCHEMA_REGISTRY_PASSWORD if you use them. With it, `secrets` is ignored.
existingSecret: ""

secrets:
  redis: redis://redis:6379
  # With none, one is generated at installation and kept across upgrades. Tools that render the chart without
  # a cluster, such as Argo CD, would change it at each run: give them one.
  http_token: ""
  # Optional: a token that can read and label but not erase, and one that can only read.
  http_review_token: ""
  http_read_token: ""
  # The key under which account ids are hashed. It cannot be changed. With none, one is generated at installation, and
  # kept across upgrades and after `helm uninstall`. Tools that render the chart without a cluster must be given one.
  secret: ""
  kafka_password: ""
  schema_registry_password: ""

# A Secret of PEM files, mounted at /etc/streamer/tls for `kafka_ca`, `kafka_cert` and the Redis URL.
tlsSecret: ""

worker:
  # A consumer group divides the shards (`settings.shards`, 8 by default) and the leadership among the replicas.
  # Each change of their number rebuilds the indexes, so do not autoscale them.
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []

web:
  replicas: 1
  port: 8080
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
