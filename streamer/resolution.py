"""The answer to "which accounts look like this one?". It is made of plain dicts and lists, as its JSON is."""

from typing import TypedDict


class ResolvedCandidate(TypedDict):
    """An account that may have the same owner. `evidence` is each kind's weight, in log-odds."""

    network: str
    account: str
    probability: float
    evidence: dict[str, float]


class Resolution(TypedDict):
    """The best ten candidates on each network, all together in descending order of probability."""

    candidates: list[ResolvedCandidate]
