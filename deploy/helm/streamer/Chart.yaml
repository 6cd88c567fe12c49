apiVersion: v2
name: streamer
description: Workers and the web server of streamer, on your own Kafka and Redis.
type: application
version: 0.1.0
appVersion: "0.1.0"
