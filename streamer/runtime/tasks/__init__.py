"""The stages that follow ingestion: shard processing, matching and training."""
