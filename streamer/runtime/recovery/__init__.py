"""Creates, validates, migrates and rebuilds a deployment's state, keeping Redis consistent with Kafka."""
