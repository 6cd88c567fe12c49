"""Kafka clients, producers and readers, and the management of a deployment's topics."""
