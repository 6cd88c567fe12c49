"""The trained model: every learned parameter, as named plain arrays."""

import io
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from xxhash import xxh3_64

from streamer.arrays import Array
from streamer.errors import StreamerError

MODEL_FORMAT = 1
REFIT_GROWTH_FACTOR = 1.25
"""A refit is due once the training size or the label count has grown, or shrunk, by this factor."""
OVERDUE_GROWTH_FACTOR = 2
SMALL_TRAINING_SIZE = 1_000_000
BARRIER_GROWTH_FACTOR = 1.04
"""Below SMALL_TRAINING_SIZE training takes seconds, so a barrier refits after this growth, and agrees with `link`."""

_ID_LENGTH = 12

ModelParameters = dict[str, dict[str, Array]]
"""Arrays by parameter group and name."""


@dataclass(frozen=True, eq=False)
class Model:
    """A linking method's parameters, and the amount of data on which they were trained."""

    method: str
    parameters: ModelParameters
    training_size: int = 0
    label_count: int = 0
    original_id: str = ""  # The id before scrubbing, if scrubbing has changed the arrays.

    @cached_property
    def id(self) -> str:
        """A hash of the arrays as they were trained."""
        if self.original_id:
            return self.original_id
        digest = xxh3_64()
        for name, array in sorted(self._flatten_arrays().items()):
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:_ID_LENGTH]

    def is_refit_due(self, training_size: int, label_count: int, is_barrier: bool = False) -> bool:
        """Return whether the current `training_size` or `label_count` differs enough from the model's."""
        if is_barrier and BARRIER_GROWTH_FACTOR * self.training_size < training_size < SMALL_TRAINING_SIZE:
            return True
        return self._has_data_changed(training_size, label_count, REFIT_GROWTH_FACTOR)

    def is_refit_overdue(self, training_size: int, label_count: int) -> bool:
        """Return whether either value differs so much from the model's that a refit must not wait for a lower load."""
        return self._has_data_changed(training_size, label_count, OVERDUE_GROWTH_FACTOR)

    def with_parameters(self, parameters: ModelParameters) -> Model:
        """Return a copy in which the groups in `parameters` are added or replaced."""
        return replace(self, parameters=self.parameters | parameters, original_id="")

    def encode(self) -> bytes:
        """Return the model as a NumPy .npz file."""
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **self._flatten_arrays())
        return file.getvalue()

    @staticmethod
    def decode(data: bytes) -> Model:
        """Return the model in a .npz file. Raises StreamerError if `data` is not a model of the supported format."""
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as arrays:
                version = int(arrays["format"])
                if version != MODEL_FORMAT:
                    raise StreamerError(f"the model has format {version}, and this release reads format {MODEL_FORMAT}")
                parameters: ModelParameters = {}
                for path in arrays:
                    group, _, name = path.partition("/")
                    if name:
                        parameters.setdefault(group, {})[name] = arrays[path]
                return Model(
                    method=str(arrays["method"]),
                    parameters=parameters,
                    training_size=int(arrays["volume"]),
                    label_count=int(arrays["labels"]),
                    original_id=str(arrays.get("original_id", "")),
                )
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError) as error:
            raise StreamerError(f"this is not a model file: {error}") from None

    @staticmethod
    @cache
    def load_pretrained(method: str = "fused") -> Model:
        """Return the model to use until the first training. `scripts/train_prior.py` builds it from simulated data."""
        if method != "fused":
            return Model(method, {})
        return Model.decode(files(__package__).joinpath("prior.npz").read_bytes())

    def _has_data_changed(self, training_size: int, label_count: int, factor: float) -> bool:
        sizes = ((training_size, self.training_size), (label_count, self.label_count))
        return any(_differs_by_factor(current, trained, factor) for current, trained in sizes)

    def _flatten_arrays(self) -> dict[str, Array]:
        """Return the arrays of the model file, by their names in it."""
        header = {
            "format": MODEL_FORMAT,
            "method": self.method,
            "volume": self.training_size,
            "labels": self.label_count,
        }
        if self.original_id:
            header["original_id"] = self.original_id
        body = {f"{group}/{name}": array for group, arrays in self.parameters.items() for name, array in arrays.items()}
        return {path: np.asarray(value) for path, value in (header | body).items()}


def _differs_by_factor(current: int, trained: int, factor: float) -> bool:
    return current != trained and max(current, trained) >= factor * min(current, trained)
