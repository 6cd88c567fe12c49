"""Removes a stopped worker from the group, so that its roles are reassigned before its session times out."""

import threading
from contextlib import suppress

from kafka.admin import MemberToRemove

from streamer.errors import StreamerError
from streamer.runtime.common.errors import KAFKA_ERRORS
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.settings import Settings

LEAVE_TIMEOUT_SECONDS = 2


def remove_member(settings: Settings, member_id: str) -> None:
    """Leave the group on behalf of `member_id`, whose process has ended. It gives up after LEAVE_TIMEOUT_SECONDS."""

    def send_request() -> None:
        with suppress(StreamerError, *KAFKA_ERRORS), connect_admin_client(settings) as client:
            client.remove_group_members(topics.get_shard_group(settings), [MemberToRemove(member_id)])

    if member_id:
        thread = threading.Thread(target=send_request, daemon=True)
        thread.start()
        thread.join(LEAVE_TIMEOUT_SECONDS)
