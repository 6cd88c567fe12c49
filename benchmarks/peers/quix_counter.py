"""Quix Streams, counting events per key."""

from tempfile import mkdtemp

from quixstreams import Application

from benchmarks.peers.timer import KAFKA_ADDRESS, TOPICS, count_record


def increment_key_count(event, state):
    state.set("events", state.get("events", 0) + 1)
    count_record()


if __name__ == "__main__":
    app = Application(
        KAFKA_ADDRESS,
        consumer_group="quix-counter",
        auto_offset_reset="earliest",
        state_dir=mkdtemp(),
        loglevel="ERROR",
    )
    for topic in TOPICS:
        app.dataframe(app.topic(topic)).update(increment_key_count, stateful=True)
    app.run()
