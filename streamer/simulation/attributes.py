"""Generates the `attributes` of profiles: identifiers, birth dates and postcodes, with errors."""

from datetime import date, timedelta
from hashlib import sha256

from streamer.simulation.config import Shape
from streamer.simulation.random import ScalarRandom

_FIELD_RATE = 0.7
"""The probability that a profile with attributes has a given one."""
_OWNERS_PER_HOUSEHOLD = 2
_OWNERS_PER_POSTCODE = 6
_POSTCODES_PER_DISTRICT = 20
_MIN_BIRTH_DATE = date(1950, 1, 1)
_BIRTH_DATE_RANGE_DAYS = 20_000


def generate_attributes(config: Shape, account: int, owner: int) -> dict[str, object]:
    """Return the attributes of `account`, which are empty for those that have none.

    Consecutive owners share a device and a postcode, and the postcode implies the district.
    """
    rng = _create_rng(config, "account", account)
    if not rng.sample_bool(config.attributes):
        return {}

    def select_owner() -> int:
        """Return `owner` or, for a value that the owner has changed, a number that no owner has."""
        return config.accounts + _OWNERS_PER_POSTCODE * account if rng.sample_bool(config.attribute_errors) else owner

    birth_offset = _create_rng(config, "birth", owner).randrange(_BIRTH_DATE_RANGE_DAYS)
    birth_date = str(_MIN_BIRTH_DATE + timedelta(birth_offset))
    if rng.sample_bool(config.attribute_errors):
        birth_date = birth_date[:-1] + str(rng.randrange(10))
    postcode_number = select_owner() // _OWNERS_PER_POSTCODE
    district = _compute_digest(config, "district", postcode_number // _POSTCODES_PER_DISTRICT)[:4].upper()
    attributes = {
        "email": _compute_digest(config, "email", select_owner()),
        "device": [
            _compute_digest(config, "phone", select_owner())[:16],
            _compute_digest(config, "computer", select_owner() // _OWNERS_PER_HOUSEHOLD)[:16],
        ][: rng.randint(1, 2)],
        "birth_date": birth_date,
        "postcode": f"{district} {_compute_digest(config, 'postcode', postcode_number)[:3].upper()}",
        "district": district,
    }
    return {name: value for name, value in attributes.items() if rng.sample_bool(_FIELD_RATE)}


def _create_rng(config: Shape, purpose: str, number: int) -> ScalarRandom:
    return ScalarRandom(_compute_digest(config, purpose, number))


def _compute_digest(config: Shape, purpose: str, number: int) -> str:
    return sha256(f"{config.seed}/{purpose}/{number}".encode()).hexdigest()
