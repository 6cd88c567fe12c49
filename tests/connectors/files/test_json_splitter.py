"""The streaming JSON splitter."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamer.connectors.batches import InputFile, ReadStatistics, Source
from streamer.connectors.files.json_splitter import JsonSplitter

TEXTS = st.text('{}[]",\\a\n', max_size=6)
VALUES = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6
)


@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=3) | TEXTS, max_size=5), st.integers(1, 30))
def test_values_are_independent_of_chunk_boundaries(expected_values, chunk_bytes):
    text = json.dumps(expected_values, indent=1).encode()
    chunks = (text[offset : offset + chunk_bytes] for offset in range(0, len(text), chunk_bytes))
    file = InputFile("e", Source("e"), ReadStatistics())
    batches = JsonSplitter(file).split_values(chunks)
    assert [json.loads(value) for _, values in batches for value in values] == expected_values
    assert not file.errors
