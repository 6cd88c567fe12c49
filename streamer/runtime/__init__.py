"""The engine as a streaming service, with Kafka for input and output and Redis for state."""
