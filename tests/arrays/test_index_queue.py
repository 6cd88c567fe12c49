"""The queue of indices, with an ordered dictionary as the reference implementation."""

from itertools import islice

import numpy as np

from streamer.arrays.index_queue import IndexQueue


def test_queue_pops_distinct_indices_oldest_first():
    rng = np.random.default_rng(0)
    queue = IndexQueue()
    reference = {}
    popped_count = 0
    for step in range(300):
        indices = rng.integers(step + 1, size=rng.integers(6))
        queue.push_indices(indices)
        reference |= dict.fromkeys(indices.tolist())
        assert queue.list_indices().tolist() == sorted(reference)

        limit = None if step % 50 == 0 else int(rng.integers(5))
        expected = sorted(islice(reference, limit))
        assert queue.pop_indices(limit).tolist() == expected
        for index in expected:
            del reference[index]
        popped_count += len(expected)
        assert len(queue) == len(reference)
        assert queue.popped_count == popped_count
