"""Fencing tokens, which keep the former owner of a role from writing."""

import secrets
from collections.abc import Iterable
from typing import Any

from streamer.runtime.common.errors import FenceLostError
from streamer.runtime.storage.shard_count import require_current_count
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction


class Fence:
    """Exclusive write access for a set of roles. Acquiring a role revokes it from its previous owner.

    Each commit replaces the fencing token, so an owner also detects when Redis has lost one of its own commits.
    """

    def __init__(self, store: StateStore, *roles: str) -> None:
        self._store = store
        self._roles: set[str] = set()
        self._token = ""
        self.set_roles(set(roles))

    def set_roles(self, roles: set[str]) -> None:
        """Acquire `roles`, and release all others. A worker whose shard count is retired acquires none."""
        self._roles &= roles
        transaction = Transaction()
        if roles:
            require_current_count(self._store, transaction)
        self.commit(transaction, roles)

    def commit(self, transaction: Transaction, acquired_roles: Iterable[str] = ()) -> Any:
        """Commit `transaction`, acquire `acquired_roles` with it, and return the reply to its last command.

        Raises FenceLostError if the stored token of an owned role has changed.
        """
        fences_key = self._store.keys.fences
        for role in self._roles:
            transaction.add_precondition(self._token, "HGET", fences_key, role, error_type=FenceLostError)

        new_token = secrets.token_hex(8)
        new_roles = self._roles.union(acquired_roles)
        # The tokens are written first, so that the reply is that to the caller's last command.
        caller_commands = transaction.commands
        transaction.commands = []
        transaction.set_hash_fields(fences_key, ((role, new_token) for role in new_roles))
        transaction.commands += caller_commands

        reply = self._store.commit(transaction)
        self._roles = new_roles
        self._token = new_token
        return reply

    def check_ownership(self) -> None:
        """Raise FenceLostError if the stored token of an owned role has changed."""
        if not self._roles:
            return
        roles = list(self._roles)
        stored_values = self._store.redis.hmget(self._store.keys.fences, roles)
        for role, stored_value in zip(roles, stored_values, strict=True):
            stored_token = (stored_value or b"").decode(errors="replace")
            if stored_token != self._token:
                raise FenceLostError(f"the role {role!r} has the token {stored_token!r}, expected {self._token!r}")
