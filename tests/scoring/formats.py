"""A model file of each released format.

Before releasing a new format, write its fixture:  python -m tests.scoring.formats
"""

from pathlib import Path

from streamer.scoring.model import MODEL_FORMAT
from tests.engine.harness import EngineHarness, build_pair_with_all_evidence

FIXTURE_EVENTS = build_pair_with_all_evidence()


def get_fixture_path(version):
    """Return the path of the model file with format `version`."""
    return Path(__file__).with_name(f"format-{version}.npz")


if __name__ == "__main__":
    model = EngineHarness(*FIXTURE_EVENTS, with_background=False).engine.model
    get_fixture_path(MODEL_FORMAT).write_bytes(model.encode())
