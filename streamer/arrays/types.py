"""Type aliases that say what an array holds, for the arrays that cross a module boundary."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""Any array. Prefer one of the aliases below where it fits."""

type Indices = NDArray[np.integer[Any]]
"""Positions in another array or list."""
type CountArray = NDArray[np.integer[Any]]
"""Non-negative counts or lengths."""
type Mask = NDArray[np.bool_]
"""One flag for each element of another array."""

type AccountKeys = NDArray[np.integer[Any]]
"""63-bit keyed hashes of "network/account". They are the same in every process."""
type AccountIndices = NDArray[np.integer[Any]]
"""Dense account numbers. They are valid only in the shard or registry that assigned them."""
type NetworkIndices = NDArray[np.integer[Any]]
"""Positions in a registry's list of networks."""
type NetworkMasks = NDArray[np.integer[Any]]
"""Bit sets of network indices."""
type VertexIndices = NDArray[np.integer[Any]]
"""Vertices of the candidate graph. A vertex is an account and a target network."""
type PairIndices = NDArray[np.integer[Any]]
"""Edges of the candidate graph, each a candidate pair."""

type Tokens = NDArray[np.integer[Any]]
"""32-bit hashes of words, with the token's kind in the low bits."""
type TermHashes = NDArray[np.integer[Any]]
"""Hashes of the items that a vocabulary counts, such as words, word pairs and character n-grams."""
type Timestamps = NDArray[np.integer[Any]]
"""Microseconds since 1970."""

type FeatureMatrix = NDArray[Any]
"""A row of features for each account or pair."""
type Scores = NDArray[np.floating[Any]]
"""Similarities or weights, where more is better."""
type LogOdds = NDArray[np.floating[Any]]
"""Natural logarithms of odds, or match weights in that unit."""
type Probabilities = NDArray[np.floating[Any]]
"""Values from 0 to 1."""
