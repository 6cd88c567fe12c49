"""Data sets for benchmarks. Simulated ones are cached in the user's cache directory until the simulator changes."""

import csv
import gzip
import shutil
from collections import Counter
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from platformdirs import user_cache_path

from streamer import simulation
from streamer.simulation import Shape, World

MAX_STREAM_EVENTS = 400_000
"""The maximum number of events that are held back, to be sent after the others as a steady stream."""
_ENTRY_TYPES = (b"post", b"share", b"like", b"comment")


class Dataset(NamedTuple):
    """A directory with `events.jsonl[.gz]`, `labels.jsonl` and `truth.csv`."""

    directory: Path

    @property
    def events_path(self) -> Path:
        return next(self.directory.glob("events.jsonl*"))

    @property
    def labels_path(self) -> Path:
        return self.directory / "labels.jsonl"

    @property
    def input_paths(self) -> list[Path]:
        return [self.events_path, self.labels_path]

    @property
    def truth_path(self) -> Path:
        return self.directory / "truth.csv"

    @property
    def entities_path(self) -> Path:
        """The owner of each account, which a set of duplicates has in place of labels and true pairs."""
        return self.directory / "entities.csv"

    @property
    def stream_path(self) -> Path:
        """The held-back events of a simulated set."""
        return self.directory / "stream.jsonl"

    @property
    def counts(self) -> dict[str, int]:
        """A simulated set's numbers of `accounts`, `records` (labels included), `entries` and `edges`."""
        return msgspec.json.decode((self.directory / "counts.json").read_bytes())


def read_lines(path: Path) -> list[bytes]:
    """Return the lines of a file, which may be gzipped."""
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).splitlines()


def get_simulated_dataset(account_count: int, event_count: int, seed: int = 1, **parameters: float) -> Dataset:
    """Return the cached data set with these `parameters` of Shape, after simulating it if necessary."""
    stream_event_count = min(MAX_STREAM_EVENTS, event_count // 10)
    shape = Shape(accounts=account_count, events=event_count + stream_event_count, seed=seed, **parameters)
    source_paths = [Path(__file__), *sorted(Path(simulation.__file__).parent.glob("*.*"))]
    source_digest = sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()[:12]
    shape_digest = sha256(msgspec.json.encode(shape)).hexdigest()[:12]
    cache_directory = user_cache_path("streamer") / "benchmarks"
    dataset = Dataset(cache_directory / source_digest / f"{account_count}-{event_count}-{shape_digest}")
    if not (dataset.directory / "counts.json").exists():
        for stale_directory in set(cache_directory.glob("*")) - {dataset.directory.parent}:
            shutil.rmtree(stale_directory)
        dataset.directory.mkdir(parents=True, exist_ok=True)
        _write_dataset(World(shape), event_count, dataset)
    return dataset


def _write_dataset(world: World, event_count: int, dataset: Dataset) -> None:
    records = chain.from_iterable(world.batches())
    counts = Counter(accounts=world.shape.accounts)
    with (dataset.directory / "events.jsonl").open("wb") as file:
        initial_records = islice(records, event_count)
        while batch := list(islice(initial_records, 50_000)):
            text = b"\n".join([*batch, b""])
            file.write(text)
            counts["records"] += len(batch)
            counts["edges"] += text.count(b'"type":"follow"') + text.count(b'"mutual":true')
            counts["entries"] += sum(text.count(b'"type":"%b"' % entry_type) for entry_type in _ENTRY_TYPES)
    dataset.stream_path.write_bytes(b"\n".join([*records, b""]))
    dataset.labels_path.write_bytes(b"\n".join([*world.labels(), b""]))
    counts["records"] += len(world.labels())
    with dataset.truth_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("network", "account", "other_network", "other_account"), *world.truth()])
    (dataset.directory / "counts.json").write_bytes(msgspec.json.encode(counts))
