"""Maintains the output tables in Redis, publishes them to Kafka, and verifies the output topics."""
