"""How much is known of an account. Each level has its own prior, so that poorly known accounts dilute no other."""

from enum import IntEnum


class EvidenceLevel(IntEnum):
    """The levels, best known first. The level of a pair is the greater of its accounts' levels."""

    DESCRIBED = 0
    """The account has a profile, a group or an entry."""
    FOLLOWS_ONLY = 1
    """It has none of those, and follows some account."""
    BARE = 2
    """It is only an id in other accounts' events, or in labels."""
