"""A stock Faust agent that does nothing with its events."""

import faust

from benchmarks.peers.timer import KAFKA_ADDRESS, TOPICS, count_record

app = faust.App("idle-faust", broker=f"kafka://{KAFKA_ADDRESS}", web_enabled=False, topic_disable_leader=True)


@app.agent(app.topic(*TOPICS))
async def consume_events(events):
    async for _ in events:
        count_record()


if __name__ == "__main__":
    faust.Worker(app, quiet=True, loglevel="warning", redirect_stdouts=False).execute_from_commandline()
