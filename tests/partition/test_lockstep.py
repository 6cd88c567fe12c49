from types import SimpleNamespace

import numpy as np
import pytest

from streamer.partition import communicator
from streamer.partition.channel import Channel, ChannelClosedError, Mailbox
from streamer.partition.lockstep import SYNCHRONIZE, collective, collective_generator, run_steps
from streamer.partition.threads import start_tasks

THREE_TASKS = (0, 1, 2)


class Recorder:
    """Records the collective calls that reach one task."""

    def __init__(self, task):
        self.task = task
        task.register_instance(self)
        self.calls = []

    @collective
    def record_call(self, name):
        self.calls.append(name)

    @collective
    def gather_calls(self):
        self.record_call("nested")
        return self.task.gather(self.calls)

    @collective
    def exchange_values(self, *, scattered_values=()):
        task = self.task
        rows = task.all_to_all([np.array([task.task_index, index]) for index in range(task.task_count)])
        return task.all_gather((task.scatter(scattered_values), np.array(rows)))

    @collective
    def fail_on_task(self, task_index):
        if self.task.task_index == task_index:
            raise MemoryError
        return self.task.all_gather(None)

    @collective
    def skip_exchange_on_other_tasks(self):
        if self.task.is_resolver:
            self.task.gather(None)

    @collective_generator
    def sum_indices_twice(self):
        total = 0
        for _ in range(2):
            for _ in range(3 - self.task.task_index):
                yield None
            yield SYNCHRONIZE
            self.calls.append("sum")
            total += sum(self.task.all_gather(self.task.task_index))
        return total


def test_each_task_gets_its_own_part_of_an_exchange():
    with start_tasks(THREE_TASKS, Recorder) as (resolver, *_):
        results = resolver.exchange_values(scattered_values=["a", "b", "c"])
    assert [value for value, _ in results] == ["a", "b", "c"]
    assert [rows.tolist() for _, rows in results] == [[[0, index], [1, index], [2, index]] for index in THREE_TASKS]


def test_calls_between_the_steps_of_a_generator_have_the_same_order_on_every_task():
    with start_tasks(THREE_TASKS, Recorder) as (resolver, *_):
        assert run_steps(resolver.sum_indices_twice()) == 6
        for step_number, _ in enumerate(resolver.sum_indices_twice()):
            resolver.record_call(step_number)
        other_calls = resolver.gather_calls()
    assert resolver.calls == ["sum", "sum", 0, 1, 2, 3, "sum", 4, 5, 6, 7, "sum", "nested"]
    assert other_calls == [resolver.calls] * 2


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_failure_of_a_task_reaches_the_resolver():
    with start_tasks(THREE_TASKS, Recorder) as (resolver, *_):
        with pytest.raises(ChannelClosedError, match="task 2 failed: MemoryError"):
            resolver.fail_on_task(2)
        with pytest.raises(ChannelClosedError):
            resolver.record_call("later")


def test_a_mailbox_accepts_messages_in_any_order_and_drops_repeats():
    messages = []
    channel = Channel(1, SimpleNamespace(broadcast_message=messages.append), Mailbox())
    channel.send_body(1, b"first")
    channel.send_body(2, b"second")
    mailbox = Mailbox()
    for message in (messages[1], *messages):
        mailbox.deliver_message(message)
    assert mailbox.pop_bodies(1, [1], timeout_seconds=0) == {1: b"first"}
    assert mailbox.pop_bodies(2, [1], timeout_seconds=0) == {1: b"second"}
    mailbox.deliver_message(messages[0])
    with pytest.raises(ChannelClosedError, match="sent no message"):
        mailbox.pop_bodies(1, [1], timeout_seconds=0)


def test_a_missing_reply_times_out(monkeypatch):
    monkeypatch.setattr(communicator, "EXCHANGE_TIMEOUT_SECONDS", 0.05)
    with start_tasks(THREE_TASKS, Recorder) as (resolver, *_), pytest.raises(ChannelClosedError, match=r"\[1, 2\]"):
        resolver.skip_exchange_on_other_tasks()
