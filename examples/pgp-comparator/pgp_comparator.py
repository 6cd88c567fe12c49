"""A comparator for the PGP fingerprints in bios, however they are spaced."""

import re

from streamer.plugins import Account, ComparatorPlugin

FINGERPRINT = re.compile(r"\b(?:[0-9A-F]{4} {0,2}){9}[0-9A-F]{4}\b")


class FingerprintComparator(ComparatorPlugin[list[str]]):
    """A shared fingerprint is strong evidence for a pair, and different ones are weak evidence against it."""

    def extract_features(self, account: Account) -> list[str] | None:
        texts = FINGERPRINT.findall(account.profile.get("bio", "").upper())
        return sorted({text.replace(" ", "") for text in texts}) or None

    def list_blocking_keys(self, features: list[str]) -> list[str]:
        return features

    def compute_weight(self, first: list[str], second: list[str]) -> float:
        return -2 if set(first).isdisjoint(second) else 15

    def list_shared_items(self, first: list[str], second: list[str]) -> list[str]:
        return [f"key {fingerprint[-16:]}" for fingerprint in first if fingerprint in second]
