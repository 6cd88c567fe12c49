"""The review queue, the list of labels, and the precision that labels of random matches measure."""

import pytest
from scipy.stats import binomtest

from streamer.explanation import LabelQuery
from streamer.precision import estimate_precision
from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, EngineHarness, build_duplicates
from tests.events import build_event, build_label, build_profile


def get_names(question):
    return tuple(f"{card.network}/{card.account}" for card in (question.account, question.other))


def test_queue_is_ordered_by_uncertainty_and_every_fifth_pair_is_a_random_match():
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT))
    questions = harness.engine.linker.review(10)
    names = [name for question in questions for name in get_names(question)]
    margins = [abs(question.probability - 0.5) for question in questions if not question.sampled]
    assert FORUM_ACCOUNT in names
    assert len(set(names)) == 20
    assert margins == pytest.approx(sorted(margins), abs=1e-4)
    assert [index for index, question in enumerate(questions) if question.sampled] == [4, 9]

    samples = {frozenset(get_names(harness.engine.linker.review(5)[-1])) for _ in range(500)}
    inferred_matches = {
        frozenset((f"{match.network}/{match.account}", f"{match.other_network}/{match.other_account}"))
        for match in harness.tables["matches"].values()
        if match.evidence and match.probability != 0.999
    }
    assert samples <= inferred_matches
    assert len(samples) > 0.9 * len(inferred_matches)


def test_precision_counts_the_current_labels_of_random_matches():
    harness = EngineHarness(build_label("forum/0", "chat/0", False), with_background=False)
    assert harness.engine.linker.measure_precision() is None
    harness.apply_events(*(build_label(f"forum/{i}", f"chat/{i}", i > 1, sampled=True) for i in range(1, 7)))
    assert harness.engine.linker.measure_precision() == estimate_precision(5, 6)
    harness.apply_events(
        build_label("forum/2", "chat/2", None, 1),
        build_label("forum/3", "chat/3", False, 1, sampled=True),
        build_event("erase", "chat/4", 1),
    )
    assert harness.engine.linker.measure_precision() == estimate_precision(2, 4)


@pytest.mark.parametrize(("confirmed_count", "labelled_count"), [(0, 3), (1, 1), (47, 50), (500, 500)])
def test_interval_equals_that_of_scipy(confirmed_count, labelled_count):
    precision = estimate_precision(confirmed_count, labelled_count)
    interval = binomtest(confirmed_count, labelled_count).proportion_ci(method="wilson")
    assert (precision.lower, precision.upper) == pytest.approx(interval, abs=1e-4)


def test_labels_are_filtered_and_paged_newest_first_without_removed_accounts():
    def list_labels(**filters):
        labels = []
        cursor = ""
        while cursor is not None:
            page = harness.engine.linker.list_labels(LabelQuery(**filters, cursor=cursor, limit=2))
            labels += page.items
            cursor = page.next
        assert page.total == len(labels)
        return [f"{label.network}/{label.account} {label.other_network}/{label.other_account}" for label in labels]

    harness = EngineHarness(with_background=False)
    assert list_labels(network="forum") == []
    harness.apply_events(
        build_label("forum/1", "chat/a", True, None, author="Ana Ruiz"),
        build_label("forum/1", "chat/b", False, 1, author="Bo"),
        build_label("photos/1", "forum/2", True, 2),
        *(build_label(f"forum/tied{i}", f"chat/tied{i}", True, 3) for i in range(3)),
    )
    assert len(set(list_labels()[:3])) == 3
    assert list_labels()[3:] == ["forum/2 photos/1", "chat/b forum/1", "chat/a forum/1"]
    assert list_labels(network="forum", account="1") == ["forum/1 chat/b", "forum/1 chat/a"]
    assert list_labels(account="1", same=True) == ["photos/1 forum/2", "forum/1 chat/a"]
    assert list_labels(network="chat", author="ruiz") == ["chat/a forum/1"]

    harness.apply_events(build_event("erase", "chat/a", 4), build_profile("chat/b", 4, active=False))
    assert list_labels(network="forum", account="1") == []
