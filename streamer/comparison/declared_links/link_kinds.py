"""What a profile says about an address: that it is the owner's, somebody else's, or neither."""

import re
from enum import IntEnum

from streamer.state.attributes import ProfileAttributes


class LinkKind(IntEnum):
    """The kinds of declared link, by increasing support for a common owner."""

    NONE = 0
    """No link, or a mention of another party, as in "editor at" or "married to"."""
    DISCLAIMED = 1
    """The profile denies that it is the linked account's, as a fan page does."""
    MENTION = 2
    """The address is in the bio."""
    CLAIM = 3
    """The address is in the links, the display name or the location."""


_CONTEXT_LENGTH = 48
_NEGATION = r"(?:not |no |non-?|un)(?:officially |in any way )?(?:affiliat|associat|connect|endors)\w* (?:with|to|by)\b"
_DISCLAIMER_BEFORE_ADDRESS = re.compile(rf"\b(?:{_NEGATION}|fans? of|parody of|tribute to)\W*$")
_PROFILE_DISCLAIMER = re.compile(
    rf"\b(?:{_NEGATION}(?! (?:my |any|@|http))|(?:not |un)affiliated\b(?! (?:with|to) )"
    r"|fan[ -]?(?:page|account|club|site|seite)|parod(?:y|ie|ia)\b(?! of (?:@|http))"
    r"|(?:un|not (?:an |the )?)official|inoffiziell|non officiel|n[oã]o? oficial)"
)
_RELATION_BEFORE_ADDRESS = re.compile(
    r"""\b(?:
        (?:editor|chief|founder|ceo|cto|director|president|chair|head|manager|lead|member|staff|intern|engineer
          |developer|designer|reporter|journalist|correspondent|columnist|professor|researcher|student|producer|host
          |maintainer|contributor|volunteer|work|works|working|employed|wife|husband|spouse|partner
          |married|engaged|friend|colleague|thanks|redakteur|redakteurin|gründer|gründerin|arbeite
        )(?:\ (?:of|at|for|with|to|bei|von|für))?
      | (?:writes|writing|writer)\ for
      | by
    )[\s:]*$""",
    re.VERBOSE,
)


def has_disclaimer(profile: ProfileAttributes) -> bool:
    """Return whether a profile says that it is a fan page, a parody or otherwise unofficial."""
    return _PROFILE_DISCLAIMER.search(f"{profile.get('name', '')}\n{profile.get('bio', '')}".lower()) is not None


def classify_context(text: str, address_start: int) -> LinkKind | None:
    """Return the kind that the words before an address in lower-case `text` give it, or None if they give none."""
    context_start = max(address_start - _CONTEXT_LENGTH, 0)
    if _DISCLAIMER_BEFORE_ADDRESS.search(text, context_start, address_start):
        return LinkKind.DISCLAIMED
    if _RELATION_BEFORE_ADDRESS.search(text, context_start, address_start):
        return LinkKind.NONE
    return None
