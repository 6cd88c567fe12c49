"""The size and density of each network at training time, and the prior log-odds that follow from them."""

from functools import cmp_to_key

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import CountArray
from streamer.limits import MAX_NETWORKS
from streamer.state.evidence_level import EvidenceLevel

ACCOUNT_COUNT_NAMES = ("described_accounts", "non_bare_accounts", "accounts")
"""By evidence level, the parameter with each network's number of accounts of that level or a lower one."""
BIAS_NAMES = ("bias", "follows_only_bias", "bare_bias")
"""By evidence level, the parameter with the bias. A level that a model lacks has "bias" and "accounts"."""

# The defaults apply to a network that is not in the model.
_DEFAULT_ACCOUNT_COUNT = 1000.0
_DEFAULT_DEGREE_SUM = 20_000.0
_DEFAULT_EDGE_OVERLAP = 0.5
_MIN_DEGREE_SUM = 200

_LOG_DEGREE_TOLERANCE = 0.05
_SIZE_TOLERANCE = 5


class NetworkStatistics:
    """The model's "population" parameters, in arrays that are indexed by the registry's network indices.

    Attributes:
        account_counts: The number of accounts on each network.
        degree_sums: The sum of the degrees on each network, which is twice its number of edges.
        network_order: The rank of each network, sparsest first. It orders the two accounts of a compared pair.
        log_population_sizes: For an evidence level and two networks, the logarithm of the number of accounts that a
            match is chosen from. Accounts of a greater level are not counted.
        bias: For an evidence level and two networks, the log-odds offset that follows from the fraction of accounts
            with a match.
        edge_overlap: For two networks, the probability that an edge of the first also exists on the second.
    """

    def __init__(self, parameters: dict[str, Array]) -> None:
        self._parameters = parameters
        self._network_count = 0
        self.account_counts = np.full(MAX_NETWORKS, _DEFAULT_ACCOUNT_COUNT)
        self._level_counts = np.tile(self.account_counts, (len(EvidenceLevel), 1))
        self.log_population_sizes = np.zeros((len(EvidenceLevel), 0, 0), np.float32)
        self.degree_sums = np.full(MAX_NETWORKS, _DEFAULT_DEGREE_SUM)
        self.network_order = np.arange(MAX_NETWORKS)
        self.bias = np.zeros((len(EvidenceLevel), MAX_NETWORKS, MAX_NETWORKS), np.float32)
        self.edge_overlap = np.full((MAX_NETWORKS, MAX_NETWORKS), _DEFAULT_EDGE_OVERLAP, np.float32)

    def load_parameters(self, parameters: dict[str, Array], networks: list[str]) -> None:
        """Replace the parameters, and reload the statistics of the registry's `networks` from them."""
        self._parameters = parameters
        self._network_count = 0
        self.register_networks(networks)

    def register_networks(self, networks: list[str]) -> None:
        """Load the statistics of the registry's `networks`, if that list has grown since the last call."""
        network_count = len(networks)
        if network_count <= self._network_count:
            return
        self._network_count = network_count

        parameters = self._parameters
        row_by_network = {name: row for row, name in enumerate(parameters.get("networks", np.zeros(0)).tolist())}
        indices = [index for index, name in enumerate(networks) if name in row_by_network]
        if indices:
            rows = [row_by_network[networks[index]] for index in indices]
            self.account_counts[indices] = np.maximum(parameters["accounts"][rows], 1)
            self.degree_sums[indices] = np.maximum(parameters["ties"][rows], _MIN_DEGREE_SUM)
            for level, bias_name in enumerate(BIAS_NAMES):
                self._level_counts[level, indices] = np.maximum(get_account_counts(parameters, level)[rows], 1)
                self.bias[level][np.ix_(indices, indices)] = parameters.get(bias_name, parameters["bias"])[
                    np.ix_(rows, rows)
                ]
            self.edge_overlap[np.ix_(indices, indices)] = parameters["kept"][np.ix_(rows, rows)]

        level_counts = self._level_counts[:, :network_count]
        population_sizes = np.maximum(level_counts[:, :, None], level_counts[:, None, :])
        self.log_population_sizes = np.log(population_sizes + 2).astype(np.float32)

        indices_by_name = sorted(range(network_count), key=networks.__getitem__)
        sorted_indices = sorted(indices_by_name, key=cmp_to_key(self._compare_networks))
        self.network_order[sorted_indices] = np.arange(network_count)

    def _compare_networks(self, first: int, second: int) -> int:
        """Order two networks: the sparser first, or else the larger. Returns 0 if they are about equal in both.

        The MLPs are not symmetric, so one more account or edge must not swap two equal networks.
        """
        degree_sums = self.degree_sums[[first, second]]
        mean_degrees = np.where(degree_sums > _MIN_DEGREE_SUM, degree_sums / self.account_counts[[first, second]], 0)
        density_difference = np.log1p(mean_degrees[0]) - np.log1p(mean_degrees[1])
        if abs(density_difference) > _LOG_DEGREE_TOLERANCE:
            return int(np.sign(density_difference))
        sizes = self._level_counts[EvidenceLevel.DESCRIBED]
        size_difference = int(sizes[second] - sizes[first])
        return size_difference if abs(size_difference) > _SIZE_TOLERANCE else 0

    def build_parameters_with(self, matrices: dict[str, Array], networks: list[str]) -> dict[str, Array]:
        """Return the parameters with `matrices` replaced, whose rows and columns follow `networks`.

        Each name is one of BIAS_NAMES, or "kept" for the edge overlap. A network of the parameters that is not in
        `networks` keeps its values: its accounts were erased after they were counted.
        """
        model_networks = self._parameters["networks"].tolist()
        rows = np.flatnonzero([network in networks for network in model_networks])
        indices = np.array([networks.index(model_networks[row]) for row in rows], np.int64)
        parameters = dict(self._parameters)
        for name, matrix in matrices.items():
            parameters[name] = parameters.get(name, parameters["bias"]).astype(np.float32)
            parameters[name][np.ix_(rows, rows)] = matrix[np.ix_(indices, indices)]
        return parameters


def get_account_counts(parameters: dict[str, Array], max_level: int) -> CountArray:
    """Return each network's number of accounts whose evidence level is at most `max_level`."""
    return parameters.get(ACCOUNT_COUNT_NAMES[max_level], parameters.get("accounts", np.zeros(0, np.int64)))
