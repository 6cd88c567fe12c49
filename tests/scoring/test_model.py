"""Model files, and the conditions for a refit."""

import io
import pickle
import zipfile

import numpy as np
import pytest

from streamer.engine import Engine
from streamer.errors import StreamerError, UsageError
from streamer.scoring.model import MODEL_FORMAT, Model
from streamer.settings import Settings
from tests.engine.harness import CHAT_ACCOUNT, EngineHarness, build_background
from tests.scoring.formats import FIXTURE_EVENTS, get_fixture_path


class UnpicklingProbe:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def encode_pretrained_model(**overrides):
    """Return the pretrained model's file, with the arrays in `overrides` replaced."""
    file = io.BytesIO()
    with np.load(io.BytesIO(Model.load_pretrained().encode())) as arrays:
        np.savez(file, **{**arrays} | overrides)
    return file.getvalue()


def get_likely_candidates(harness):
    """Return probabilities by row key and candidate. The tails of the lists depend on the order of the searches."""
    return {
        (key, candidate.account): candidate.probability
        for key, row in harness.tables["candidates"].items()
        for candidate in row.candidates
        if candidate.probability > 0.05
    }


def test_model_loaded_from_its_file_gives_the_same_id_and_candidates():
    records, _ = build_background()
    trained = EngineHarness(*records, with_background=False)
    loaded = EngineHarness()
    assert {match.model for match in loaded.tables["matches"].values()} == {trained.engine.model.id}
    assert trained.engine.model.id != Model.load_pretrained().id
    assert loaded.tables["matches"].keys() == trained.tables["matches"].keys()
    assert get_likely_candidates(loaded) == pytest.approx(get_likely_candidates(trained), abs=0.01)


@pytest.mark.parametrize("version", range(1, MODEL_FORMAT + 1))
def test_model_of_each_released_format_links_accounts(version):
    harness = EngineHarness(*FIXTURE_EVENTS, with_background=False, model=str(get_fixture_path(version)))
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.get_match().evidence.keys() == {"name", "interests", "friends"}


def test_unknown_format_is_rejected_and_the_file_is_unchanged(tmp_path):
    path = tmp_path / "model.npz"
    data = encode_pretrained_model(format=MODEL_FORMAT + 1)
    path.write_bytes(data)
    with pytest.raises(
        UsageError, match=f"has format {MODEL_FORMAT + 1}, and this release reads format {MODEL_FORMAT}"
    ):
        Engine(Settings(model=str(path)))
    assert path.read_bytes() == data


def test_decode_never_unpickles(tmp_path):
    probe = UnpicklingProbe(tmp_path / "unpickled")
    for data in (pickle.dumps(probe), encode_pretrained_model(**{"nets/name": np.array([probe], object)})):
        with pytest.raises(StreamerError, match="not a model file"):
            Model.decode(data)
    assert not probe.path.exists()


def test_decode_rejects_truncated_files_and_other_file_types():
    zip_file = io.BytesIO()
    with zipfile.ZipFile(zip_file, "w") as archive:
        archive.writestr("readme.txt", "Hello")
    truncated = encode_pretrained_model()[:-100]
    for data in (b"", b"{}", truncated, zip_file.getvalue(), encode_pretrained_model(format="one")):
        with pytest.raises(StreamerError, match="not a model file"):
            Model.decode(data)


def test_model_of_another_method_is_rejected(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(encode_pretrained_model())
    with pytest.raises(UsageError, match="add --method fused"):
        Engine(Settings(model=str(path), method="declared"))


@pytest.mark.parametrize(
    ("training_size", "label_count", "expected"),
    [(100, 8, False), (124, 9, False), (125, 8, True), (100, 10, True), (80, 8, True)],
)
def test_refit_is_due_once_training_size_or_label_count_changes_by_a_quarter(training_size, label_count, expected):
    model = Model("fused", {}, training_size=100, label_count=8)
    assert model.is_refit_due(training_size, label_count) == expected


@pytest.mark.parametrize(
    ("trained_size", "current_size", "expected"), [(100, 103, False), (100, 110, True), (2_000_000, 2_200_000, False)]
)
def test_barrier_refits_a_small_model_after_less_growth(trained_size, current_size, expected):
    model = Model("fused", {}, training_size=trained_size, label_count=8)
    assert model.is_refit_due(current_size, 8, is_barrier=True) == expected
    assert not model.is_refit_due(current_size, 8)
