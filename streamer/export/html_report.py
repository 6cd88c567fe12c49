"""Renders the matches and the duplicates as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec

from streamer.export.tables import ProfileLookup, TableColumns
from streamer.outputs import DuplicateGroup


def render_match_report(
    match_table: TableColumns, groups: Sequence[DuplicateGroup] | None, get_profile: ProfileLookup
) -> bytes:
    """Return the page, with its script and data inlined. It has no section of duplicates if `groups` is None.

    User-supplied text occurs only in the JSON block, where `<` is escaped so that it cannot close the element. The
    script inserts it as text nodes.
    """
    resources = files(__package__)
    template = resources.joinpath("report.html").read_bytes()
    script = b"".join(resources.joinpath(name).read_bytes() for name in ("report.js", "report_duplicates.js"))
    values = {name: column.values for name, column in match_table.items()}
    if groups is not None:
        values["duplicates"] = [_describe_group(group, get_profile) for group in groups]
    data = msgspec.json.encode(values)

    page = template.replace(b"{{digest}}", b64encode(sha256(script).digest()))
    page = page.replace(b"{{script}}", script)
    # The data is substituted last, because it may contain the text of a placeholder.
    return page.replace(b"{{data}}", data.replace(b"<", b"\\u003c"))


def _describe_group(group: DuplicateGroup, get_profile: ProfileLookup) -> dict[str, Any]:
    accounts = []
    for account in group.accounts:
        profile = get_profile(group.network, account)
        accounts.append((account, profile.get("handle"), profile.get("name")))
    return {"network": group.network, "probability": group.probability, "accounts": accounts}
