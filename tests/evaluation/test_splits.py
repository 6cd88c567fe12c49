"""The cross-validation folds of the labels."""

import pytest

from streamer.evaluation.splits import create_folds, create_training_shard
from tests.events import build_label
from tests.similarity.datasets import build_shard


@pytest.mark.parametrize("fields", [{}, {"author": "ann"}, {"reason": "same photo"}, {"sampled": True}])
def test_training_shard_has_only_the_labels_of_the_other_folds(fields):
    shard = build_shard([build_label(f"forum/{owner}", f"chat/{owner}", True, **fields) for owner in range(6)])
    for split in create_folds(shard, 3):
        [all_training_labels] = create_folds(create_training_shard(shard, split), 1)
        assert len(split.labels) == 4
        assert set(all_training_labels.test_pairs) == split.labels
