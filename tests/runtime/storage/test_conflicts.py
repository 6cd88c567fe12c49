"""Each kind of state conflict raises its own exception, which names the expected and the actual value."""

import pytest

from streamer.runtime.common.errors import (
    FenceLostError,
    FormatChangedError,
    ModelNotFoundError,
    OffsetMovedError,
    PreconditionFailedError,
)
from streamer.runtime.storage import model_registry
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.keys import STATE_FORMAT, StoredOffset
from streamer.runtime.storage.transaction import Transaction

pytestmark = pytest.mark.live


def test_the_first_failed_precondition_determines_the_exception(store):
    offsets_key = store.keys.input_offsets
    store.redis.hset(offsets_key, "posts/0", str(StoredOffset(7, 7, 0)))
    transaction = Transaction()
    transaction.add_precondition("", "GET", store.keys.backlog)
    transaction.add_precondition(StoredOffset(5, 5, 0), "HGET", offsets_key, "posts/0", error_type=OffsetMovedError)
    transaction.add_precondition(1, "SCARD", store.keys.networks)
    with pytest.raises(OffsetMovedError, match="posts/0` returned '7 7 0', expected '5 5 0'"):
        store.commit(transaction)

    transaction = Transaction()
    transaction.add_precondition(1, "SCARD", store.keys.networks)
    with pytest.raises(PreconditionFailedError, match="returned '0', expected '1'"):
        store.commit(transaction)


def test_a_former_owner_gets_fence_lost_error(store):
    former_fence = Fence(store, "match")
    current_fence = Fence(store, "match")
    current_token = store.redis.hget(store.keys.fences, "match").decode()
    current_fence.check_ownership()
    with pytest.raises(FenceLostError, match=current_token):
        former_fence.check_ownership()
    with pytest.raises(FenceLostError, match=current_token):
        former_fence.commit(Transaction())


def test_a_commit_to_deleted_state_raises_format_changed_error(store):
    store.redis.delete(store.keys.metadata)
    with pytest.raises(FormatChangedError, match=f"returned '', expected '{STATE_FORMAT}'"):
        store.commit(Transaction())


def test_loading_an_evicted_model_raises_model_not_found_error(store):
    with pytest.raises(ModelNotFoundError, match="0123abcd"):
        model_registry.load_stored_model(store, "0123abcd")
