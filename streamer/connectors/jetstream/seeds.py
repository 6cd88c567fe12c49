"""Parses seeds: the handles and labels of Bluesky accounts, which Jetstream does not deliver."""

from collections.abc import Iterable, Set

import msgspec
from msgspec import UNSET, Raw, Struct

from streamer.connectors.jetstream.messages import DEFAULT_NETWORK, OPT_OUT_LABEL
from streamer.connectors.parse_results import ParseResult, ParseResults, parse_each
from streamer.events import Profile


class _Label(Struct, gc=False):
    val: str
    neg: bool | None = None


class _ProfileView(Struct, gc=False, rename="camel"):
    did: str
    handle: str | None = None
    display_name: str | None = None
    description: str | None = None
    website: str | None = None
    labels: list[_Label | str] | None = None


class _Page(Struct, gc=False):
    profiles: list[Raw] | None = None


_decode_view = msgspec.json.Decoder(_ProfileView).decode
_decode_page = msgspec.json.Decoder(_Page).decode


def is_profile_view(keys: Set[str]) -> bool:
    """Return whether a JSON object with `keys` is a response of `app.bsky.actor.getProfile` or `getProfiles`."""
    return keys == {"profiles"} or ({"did", "labels"} <= keys and "type" not in keys)


def build_visibility_event(network: str, account: str, labels: Iterable[str]) -> Profile:
    """Return the opt-out or the opt-in that an account's `labels` express.

    A seed may be of any age. Its opt-in is therefore undated, and overrules only the default opt-out.
    """
    # A table's cell may hold the labels as JSON objects, so the label is searched for as a substring.
    is_opted_out = any(OPT_OUT_LABEL in label for label in labels)
    return Profile(
        network=network, account=account, time=UNSET if is_opted_out else None, discoverable=not is_opted_out
    )


class ProfileViewParser:
    """Converts the profile views of Bluesky's AppView into events."""

    def __init__(self, network: str | None) -> None:
        self._network = network or DEFAULT_NETWORK
        self.description = f"Bluesky profiles of {self._network}"

    def parse_record(self, record: bytes) -> ParseResults:
        """Parse one profile view, or a page of them."""
        raw_views = _decode_page(record).profiles
        return parse_each(self._parse_view, [Raw(record)] if raw_views is None else raw_views)

    def _parse_view(self, raw_view: Raw) -> ParseResult:
        view = _decode_view(raw_view)
        profile = Profile(
            network=self._network,
            account=view.did,
            handle=None if view.handle == "handle.invalid" else view.handle or UNSET,
            name=view.display_name or UNSET,
            bio=view.description or UNSET,
            links=[view.website] if view.website else UNSET,
        )
        labels = [
            label if isinstance(label, str) else label.val
            for label in view.labels or ()
            if isinstance(label, str) or not label.neg
        ]
        return [profile, build_visibility_event(self._network, view.did, labels)]
