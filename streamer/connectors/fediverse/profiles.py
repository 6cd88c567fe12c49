"""Profile events for a Mastodon account or an ActivityPub actor, dated so that an opt-out is never lost."""

from datetime import datetime
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from streamer.connectors.fediverse.index import FediverseIndex
from streamer.events import Profile

_FLAGS = ("active", "discoverable")


class Actor(NamedTuple):
    """An account as one record describes it."""

    account: str
    web_domain: str
    username: str | None
    handle_domain: str | None
    """None if the record does not state it."""
    aliases: tuple[str, ...]
    fields: dict[str, Any]
    """The fields of a profile event, other than `handle`."""


class ProfileBuilder:
    """Builds the profile events of one network, and adds each actor's aliases to `index`."""

    def __init__(self, network: str, index: FediverseIndex) -> None:
        self._network = network
        self._index = index

    def build_profile(self, actor: Actor, time: datetime | None) -> list[Profile]:
        """Return the events for a record that was current at `time`.

        A record without `time` may be of any age, and `streamer send` dates it at the time of sending. It therefore
        sets `active` and `discoverable` only to false.
        """
        fields = dict(actor.fields)
        if time is None:
            fields = {name: value for name, value in fields.items() if name not in _FLAGS or value is False}
        return self._build_events(actor, time or UNSET, fields)

    def build_embedded_profile(self, actor: Actor, status_time: datetime | None) -> list[Profile]:
        """Return the events for the account in a status, which was current at an unknown time after `status_time`."""
        if False not in actor.fields.values():
            return self._build_events(actor, status_time, actor.fields)
        fields = {name: value for name, value in actor.fields.items() if value is not False}
        return self._build_events(actor, status_time, fields) + self.build_opt_out(actor)

    def build_opt_out(self, actor: Actor) -> list[Profile]:
        """Return an event without `time` for the flags that are false, if there are any."""
        flags: dict[str, Any] = {name: False for name in _FLAGS if actor.fields.get(name) is False}
        return [Profile(network=self._network, account=actor.account, **flags)] if flags else []

    def index_actor(self, actor: Actor) -> tuple[str | None, bool]:
        """Add the actor's aliases and handle to the index. Return the handle, and whether it is only assumed."""
        self._index.add_aliases(self._network, actor.account, actor.aliases)
        if not actor.username:
            return None, False
        if actor.handle_domain:
            self._index.add_handle_domain(self._network, actor.account, actor.handle_domain)
        stated_domain = actor.handle_domain or self._index.get_handle_domain(self._network, actor.account)
        handle = f"{actor.username}@{stated_domain or actor.web_domain}"
        if handle.lower() != actor.account:
            self._index.add_aliases(self._network, actor.account, (handle.lower(),))
            return handle, False
        # A server on a subdomain often has its handles on the parent domain.
        return handle, not stated_domain and actor.web_domain.count(".") > 1

    def _build_events(self, actor: Actor, time: datetime | UnsetType | None, fields: dict[str, Any]) -> list[Profile]:
        handle, is_handle_assumed = self.index_actor(actor)
        profile = Profile(network=self._network, account=actor.account, time=time, **fields)
        if is_handle_assumed:
            # With a null `time`, an assumed handle cannot overwrite a stated one that an earlier command sent.
            return [profile, Profile(network=self._network, account=actor.account, time=None, handle=handle)]
        profile.handle = handle
        return [profile]
