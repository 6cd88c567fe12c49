"""Formats the explanation of a pair as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from streamer.escaping import escape_control_characters

if TYPE_CHECKING:
    from streamer.explanation import Card, Evidence, Explanation

MAX_LISTED_ITEMS = 10
MIN_LISTED_PROBABILITY = 0.001
_DETAIL_INDENT = " " * 13
_OVERRIDE_DESCRIPTIONS = {
    "confirmed": "confirmed by a label",
    "rejected": "rejected by a label",
    "declared": "links declared on both sides",
    "other_partner": "a label or declared links give another partner",
    "undiscoverable": "not discoverable",
    "not_candidate": "not a candidate",
    "not_linked": "these networks are not linked",
}


def format_explanation(explanation: Explanation) -> str:
    """Return the two accounts, the decision and its match weights, with control characters escaped."""
    return "\n".join(escape_control_characters(line).rstrip() for line in _format_lines(explanation))


def _format_lines(explanation: Explanation) -> Iterator[str]:
    yield _format_account(explanation.account)
    yield _format_account(explanation.other)
    yield ""
    is_one_network = explanation.account.network == explanation.other.network
    relation = "duplicates" if is_one_network else "matched"
    decision = relation.capitalize() if explanation.matched else f"Not {relation}"
    yield f"{decision}, with probability {explanation.probability:g}"
    yield explanation.reason[:1].upper() + explanation.reason[1:]
    if explanation.matched and not explanation.corroborated and not is_one_network:
        yield "Not corroborated: it rests on profile fields, which anyone can copy."
    yield ""

    yield f"Weights in log-odds, by model {explanation.model}:"
    yield f"  {explanation.prior:+7.1f}  before evidence"
    for evidence in explanation.evidence:
        yield from _format_evidence(evidence)
    if explanation.override:
        yield f"  {explanation.override.weight:+7.1f}  {_OVERRIDE_DESCRIPTIONS[explanation.override.cause]}"
    elif not is_one_network:
        yield f"  {explanation.competition:+7.1f}  competing candidates and calibration"
    for competitor in explanation.rivals:
        if competitor.probability >= MIN_LISTED_PROBABILITY:
            account = _format_account(competitor.account)
            suffix = ", matched" if competitor.matched else ""
            yield f"{_DETAIL_INDENT}{account}: {competitor.probability:g} for {competitor.of}{suffix}"


def _format_evidence(evidence: Evidence) -> Iterator[str]:
    """Yield the weight of `evidence`, and then its items. Items that are all single words share one line."""
    weight = "no data" if evidence.weight is None else f"{evidence.weight:+.1f}"
    yield f"  {weight:>7}  {evidence.kind}"

    listed_items = evidence.items[:MAX_LISTED_ITEMS]
    item_texts = [" = ".join(map(_format_account, item.accounts)) or item.text for item in listed_items]
    if item_texts and not any(" " in text for text in item_texts):
        item_texts = [", ".join(item_texts)]
    for text in item_texts:
        yield _DETAIL_INDENT + text
    omitted_count = len(evidence.items) - len(listed_items)
    if omitted_count:
        yield f"{_DETAIL_INDENT}and {omitted_count} more"


def _format_account(summary: Card) -> str:
    """Return "network/account", followed by the display name and the handle if the account has them."""
    names = []
    if summary.name:
        names.append(summary.name)
    if summary.handle:
        names.append(f"@{summary.handle.removeprefix('@')}")
    suffix = f" ({', '.join(names)})" if names else ""
    return f"{summary.network}/{summary.account}{suffix}"
