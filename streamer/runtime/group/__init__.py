"""The consumer group that assigns the shards and the leadership to workers, and the messages between its members."""
