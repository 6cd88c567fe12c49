"""Topic roles, which identify topics whatever their configured names. An output table's role is the table's name."""

INPUT_ROLE = "input"
DEAD_LETTERS_ROLE = "dead-letters"
ERASURES_ROLE = "erasures"
SHARD_TASKS_ROLE = "shard-tasks"
RESOLVER_ROLE = "resolver"
SIMILARITY_ROLE = "similarity"
BROADCAST_ROLE = "broadcast"
INTERNAL_ROLES = (SHARD_TASKS_ROLE, RESOLVER_ROLE, SIMILARITY_ROLE, BROADCAST_ROLE)
"""The topics that only the workers use: to assign their roles, and to exchange messages."""
