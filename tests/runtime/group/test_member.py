"""Members of the shard group on a real broker: their assignments, and the messages between them."""

import random
import time
from collections import defaultdict

import pytest

from streamer.errors import StreamerError
from streamer.local.servers import KafkaServer
from streamer.runtime.common.topic_roles import INTERNAL_ROLES
from streamer.runtime.group.departure import remove_member
from streamer.runtime.group.member import GroupMember
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.group_description import describe_shard_group
from streamer.settings import Settings
from tests.kafka_admin import delete_topic, get_topic_config, set_topic_config
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live


class Group:
    """Members in this process, by worker name, and the payloads that each has received, by assignment id."""

    def __init__(self, settings):
        self.settings = settings
        self.members = {}
        self.payloads = defaultdict(list)

    def add_members(self, *names):
        for name in names:
            member = GroupMember(self.settings, name, SharedRoles(self.settings.shards))
            member.set_message_handler(lambda id, payload, name=name: self.payloads[name, id].append(payload))
            self.members[name] = member

    def wait_for_assignment(self, task_count, previous_id=""):
        """Wait until all members have one assignment with a new id, and return that id."""

        def get_common_id():
            assignments = [member.assignment for member in self.members.values()]
            if not all(assignments) or assignments[0].task_count != task_count:
                return None
            ids = {assignment.id for assignment in assignments}
            return len(ids) == 1 and previous_id not in ids and ids.pop()

        return wait_until(get_common_id, SHORT_TIMEOUT_SECONDS)

    def wait_for_payloads(self, name, assignment_id, count):
        wait_until(lambda: len(self.payloads[name, assignment_id]) >= count, SHORT_TIMEOUT_SECONDS)
        return self.payloads[name, assignment_id]

    def check_exchange(self):
        """Assert that a message and a broadcast of each member reach exactly their receivers."""
        for name, member in self.members.items():
            member.broadcast_message(member.assignment, f"{name} to all".encode())
            for other_name, other in self.members.items():
                if other is not member:
                    payload = f"{name} to {other_name}".encode()
                    member.send_message(member.assignment, other.assignment.task_index, payload)
        for name, member in self.members.items():
            senders = self.members.keys() - {name}
            expected = {f"{sender} to {receiver}".encode() for sender in senders for receiver in (name, "all")}
            assert sorted(self.wait_for_payloads(name, member.assignment.id, len(expected))) == sorted(expected)


@pytest.fixture
def group(create_settings):
    group = Group(create_settings(shards=4))
    topics.ensure_topics(group.settings, *INTERNAL_ROLES)
    yield group
    for member in group.members.values():
        member.close()


def test_group_description_names_the_owner_of_each_shard(group):
    group.add_members("ann")
    group.wait_for_assignment(task_count=1)
    assert group.members["ann"].roles.shards == {0, 1, 2, 3}
    group.add_members("bob", "cat")
    group.wait_for_assignment(task_count=3)

    with connect_admin_client(group.settings) as client:
        description = describe_shard_group(client, group.settings)
    owners = {
        (topic.removeprefix(f"{group.settings.prefix}."), partition_index): worker_name
        for worker_name, partitions in description.partitions_by_worker.items()
        for topic, partition_index in partitions
    }
    assert owners.pop(("resolver", 0)) == "ann"
    assert owners.pop(("similarity", 0)) in ("bob", "cat")
    assert len(owners) == 4
    assert owners == {
        ("shard-tasks", shard): name for name, member in group.members.items() for shard in member.roles.shards
    }
    assert [member.roles.is_leader for member in group.members.values()] == [True, False, False]


def test_messages_of_any_size_reach_their_receivers_after_each_rebalance(group):
    group.add_members("ann", "bob", "cat")
    assignment_id = group.wait_for_assignment(task_count=3)
    group.check_exchange()

    ann = group.members["ann"]
    payloads = [b"", random.Random(1).randbytes(40_000_000), b"last"]
    for payload in payloads:
        ann.broadcast_message(ann.assignment, payload)
    is_equal = group.wait_for_payloads("bob", assignment_id, 7)[4:] == payloads
    assert is_equal

    group.members.pop("ann").close()
    group.wait_for_assignment(task_count=2)
    group.check_exchange()


def test_message_reaches_a_task_that_has_yet_to_learn_the_assignment(group):
    group.add_members("ann", "bob")
    assignment_id = group.wait_for_assignment(task_count=2)
    ann = group.members["ann"]
    for _ in range(3):
        remove_member(group.settings, ann.roles.member_id)
        # The loop does not sleep, so that the message is sent before the other member has rejoined.
        deadline = time.monotonic() + SHORT_TIMEOUT_SECONDS
        while not (assignment := ann.assignment) or assignment.id == assignment_id:
            assert time.monotonic() < deadline, "the removed member got no new assignment"
        ann.broadcast_message(assignment, b"first")
        assignment_id = assignment.id
        assert group.wait_for_payloads("bob", assignment_id, 1) == [b"first"]


def test_standby_members_interrupt_no_exchange(create_settings, group):
    group.settings = create_settings(shards=1)
    topics.ensure_topics(group.settings, *INTERNAL_ROLES)
    group.add_members("ann", "bob", "cat")
    assignment_id = group.wait_for_assignment(task_count=3)
    ann = group.members["ann"]
    sent_payloads = []

    def send_until_joined():
        sent_payloads.append(str(len(sent_payloads)).encode())
        ann.broadcast_message(ann.assignment, sent_payloads[-1])
        ann.send_message(ann.assignment, group.members["bob"].assignment.task_index, sent_payloads[-1])
        return group.members["dan"].assignment

    group.add_members("dan")
    standby_assignment = wait_until(send_until_joined, SHORT_TIMEOUT_SECONDS)
    assert (standby_assignment.id, standby_assignment.task_index) == (assignment_id, None)
    assert group.wait_for_payloads("cat", assignment_id, len(sent_payloads)) == sent_payloads
    assert sorted(group.wait_for_payloads("bob", assignment_id, 2 * len(sent_payloads))) == sorted(2 * sent_payloads)


def test_removed_member_rejoins_under_a_new_assignment(group):
    group.add_members("ann", "bob")
    assignment_id = group.wait_for_assignment(task_count=2)
    remove_member(group.settings, group.members["ann"].roles.member_id)
    group.wait_for_assignment(task_count=2, previous_id=assignment_id)
    group.check_exchange()


def test_undeliverable_message_raises_later_and_ends_the_assignment(group):
    set_topic_config(group.settings, f"{group.settings.prefix}.resolver", {"max.message.bytes": "1000"})
    group.add_members("ann", "bob")
    assignment_id = group.wait_for_assignment(task_count=2)
    follower = next(member for member in group.members.values() if not member.assignment.is_leader)
    assignment = follower.assignment
    follower.send_message(assignment, 0, bytes(2000))
    group.wait_for_assignment(task_count=2, previous_id=assignment_id)
    with pytest.raises(StreamerError, match=r"cannot send to partition 0 of .*resolver.*MessageSizeTooLarge"):
        follower.send_message(assignment, 0, b"")
    group.check_exchange()


def test_deleted_topic_is_recreated(group):
    group.add_members("ann", "bob")
    assignment_id = group.wait_for_assignment(task_count=2)
    group.check_exchange()
    delete_topic(group.settings, f"{group.settings.prefix}.resolver")
    group.wait_for_assignment(task_count=2, previous_id=assignment_id)

    def is_broadcast_delivered():
        for member in group.members.values():
            if assignment := member.assignment:
                member.broadcast_message(assignment, b"again")
        return all(b"again" in group.payloads[name, assignment and assignment.id] for name in group.members)

    wait_until(is_broadcast_delivered, SHORT_TIMEOUT_SECONDS)


def test_messages_expire_from_the_disk_without_a_running_worker(tmp_path):
    def is_on_disk(payload):
        try:
            return any(payload in path.read_bytes() for path in tmp_path.glob("data/streamer.*/*.log*"))
        except FileNotFoundError:  # The broker has just deleted a segment.
            return True

    properties = {"log.retention.check.interval.ms": 200, "log.initial.task.delay.ms": 0}
    with KafkaServer(tmp_path, properties=properties) as broker:
        group = Group(Settings(kafka=broker.address, shards=4))
        topic_names = topics.ensure_topics(group.settings, *INTERNAL_ROLES)
        group.add_members("ann", "bob", "cat")
        group.wait_for_assignment(task_count=3)
        group.check_exchange()
        for member in group.members.values():
            member.close()
        assert is_on_disk(b"ann to ")

        for name in topic_names:
            config = get_topic_config(group.settings, name)
            total_ms = sum(int(config[entry]) for entry in ("segment.ms", "retention.ms", "file.delete.delay.ms"))
            assert total_ms == 7 * 60_000  # With the default check interval, the 12 minutes of docs/privacy.md.
            set_topic_config(group.settings, name, {"retention.ms": "1", "file.delete.delay.ms": "0"})
        wait_until(lambda: not is_on_disk(b" to "), SHORT_TIMEOUT_SECONDS)
