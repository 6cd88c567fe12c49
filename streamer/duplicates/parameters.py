"""The model parameters with which duplicates are scored."""

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import LogOdds
from streamer.comparison.comparator import Comparator

ATTRIBUTES_GROUP_NAME = "duplicate_attributes"
"""The parameter group with the Fellegi-Sunter tables of the pairs within a network."""
MIN_RATE = 0.1
"""The lowest prior number of duplicates per account, which also applies to a network that is not in the model."""


class DuplicateParameters:
    """A model's parameter group for duplicates. Each array has a row for each of its "networks"."""

    GROUP_NAME = "duplicates"

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.networks: list[str] = arrays["networks"].tolist() if arrays else []

    @staticmethod
    def from_rows(networks: list[str], rows: list[dict[str, Array]]) -> DuplicateParameters:
        """Return the parameters, given for each of `networks` its row of each array. A missing row is zero."""
        default_rows = {name: np.zeros_like(value) for row in rows for name, value in row.items()}
        arrays = {
            name: np.array([row.get(name, default_row) for row in rows], np.float32)
            for name, default_row in default_rows.items()
        }
        return DuplicateParameters({"networks": np.array(networks, str)} | arrays)

    def get_log_rates(self, networks: list[str]) -> LogOdds:
        """Return for each of `networks` the logarithm of an account's mean number of duplicates."""
        return np.log(self._select_rows("rates", networks, np.array(MIN_RATE)))

    def get_competitor_statistics(self, comparator: Comparator, networks: list[str]) -> Array:
        """Return the relative features of an account's typical candidates with another owner.

        The axes are the statistic, which is the best value and then the baseline, the network and the feature.
        """
        default_statistics = np.zeros((2, comparator.relative_feature_count))
        return self._select_rows(format_statistics_name(comparator), networks, default_statistics).swapaxes(0, 1)

    def _select_rows(self, name: str, networks: list[str], default_row: Array) -> Array:
        """Return the row of the array `name` for each of `networks`, or `default_row` where the model has none."""
        rows = np.empty((len(networks), *default_row.shape), np.float32)
        rows[:] = default_row
        if name in self.arrays:
            for network, row in zip(self.networks, self.arrays[name], strict=True):
                if network in networks:
                    rows[networks.index(network)] = row
        return rows


def format_statistics_name(comparator: Comparator) -> str:
    """Return the name of the array with the competitor statistics of one kind of evidence."""
    return f"competitors/{comparator.name}"
