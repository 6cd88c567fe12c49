"""Burst detection, with a `staleness` of 30 s and so a window of 10 s."""

from streamer.engine.burst_detector import BurstDetector


def test_a_backfill_is_one_burst_that_ends_a_window_after_its_last_batch():
    detector = BurstDetector(30)
    for second in range(68):
        event_count = 1000 * min(second // 3 + 1, 20)
        assert detector.detect_burst(second, event_count, training_size=event_count)
    assert detector.detect_pause(67)
    assert not detector.detect_burst(68, 20_000, 20_000)


def test_a_burst_lasts_until_its_model_is_live_and_a_later_model_starts_none():
    detector = BurstDetector(30)
    detector.detect_burst(0, 1000, 0)
    assert detector.detect_burst(50, 1000, 0)
    assert detector.detect_pause(50)
    assert detector.detect_burst(100, 1000, 1000, is_model_pending=True)
    assert not detector.detect_burst(101, 1000, 1000)
    assert not detector.detect_burst(102, 1000, 1000, is_model_pending=True)


def test_a_pending_model_extends_a_burst_by_at_most_ten_minutes():
    detector = BurstDetector(30)
    detector.detect_burst(0, 1000, 0)
    assert detector.detect_burst(600, 1000, 1000, is_model_pending=True)
    assert not detector.detect_burst(601, 1000, 1000, is_model_pending=True)


def test_a_pause_is_reported_once_after_half_a_window():
    detector = BurstDetector(30)
    assert not detector.detect_pause(0)
    detector.detect_burst(0, 1000, 0)
    assert [detector.detect_pause(second) for second in (4, 5, 6)] == [False, True, False]


def test_a_steady_stream_on_a_large_data_set_is_no_burst():
    detector = BurstDetector(30)
    detector.end_burst(0, 5_000_000)
    for second in range(100):
        event_count = 5_000_000 + 5000 * second
        assert not detector.detect_burst(second, event_count, training_size=event_count)


def test_events_that_do_not_change_the_training_size_sustain_a_burst_for_two_windows():
    detector = BurstDetector(30)
    burst_seconds = [second for second in range(100) if detector.detect_burst(second, 500 * (second + 1), 1000)]
    assert burst_seconds == list(range(21))


def test_only_later_events_start_a_burst_after_a_barrier():
    detector = BurstDetector(30)
    assert detector.detect_burst(0, 1000, 0)
    detector.end_burst(1, 1000)
    assert not detector.detect_burst(2, 1010, 1000)
    assert detector.detect_burst(3, 1100, 1000)
