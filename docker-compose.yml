# One machine's deployment. See docs/deployment.md.
#
#   export STREAMER_HTTP_TOKEN=$(openssl rand -hex 24)
#   echo "STREAMER_SECRET=$(openssl rand -hex 32)" >> .env    # Once. Back it up.
#   docker compose up --build --detach
#
# Every port is published on loopback only: Kafka and Redis have no password here.
name: streamer

x-streamer: &streamer
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

# Every streamer service gets these, as a worker whose settings differ from the deployment's is refused.
x-settings: &settings
  STREAMER_KAFKA: kafka:19092
  STREAMER_REDIS: redis://redis:6379
  STREAMER_LOG_FORMAT: json
  STREAMER_SECRET: ${STREAMER_SECRET:?set it in .env to the key under which account ids are hashed. For a new
    deployment, generate one with `openssl rand -hex 32` and back it up}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 20s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --rdbcompression, "no",
              --maxmemory-policy, noeviction, --save, ""]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 120s

  worker:
    <<: *streamer
    command: [worker]
    # The consumer group streamer.workers.shards divides the shards and the leadership among the replicas.
    deploy: {replicas: 2}
    environment:
      <<: *settings
      STREAMER_HEARTBEAT_FILE: /tmp/heartbeat
    healthcheck:
      test: [CMD-SHELL, find /tmp/heartbeat -mmin -1 | grep -q .]
      interval: 15s
      start_period: 180s

  web:
    <<: *streamer
    command: [serve, --http-host, 0.0.0.0]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *settings
      STREAMER_HTTP_TOKEN: ${STREAMER_HTTP_TOKEN:-}
      STREAMER_HTTP_REVIEW_TOKEN: ${STREAMER_HTTP_REVIEW_TOKEN:-}
      STREAMER_HTTP_READ_TOKEN: ${STREAMER_HTTP_READ_TOKEN:-}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 15s
      timeout: 10s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [token]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    secrets: [token]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/token
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamer.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"

secrets:
  token:
    environment: STREAMER_HTTP_TOKEN

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
