"""Parses the arguments that name an account."""

from contextlib import suppress

from streamer.errors import UsageError
from streamer.network_names import normalize_network_name


def parse_account_name(name: str) -> tuple[str, str]:
    """Return the normalised network and the id in "network/account". Raises UsageError if either is invalid."""
    # An argument that is not valid UTF-8 contains surrogates, which cannot be encoded.
    network, _, account_id = name.encode(errors="replace").decode().partition("/")
    if account_id:
        with suppress(ValueError):
            return normalize_network_name(network), account_id
    raise UsageError(f"{name!r} is not NETWORK/ACCOUNT, such as forum/41")
