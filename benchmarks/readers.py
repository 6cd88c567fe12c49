"""Measure events per CPU second for each file format, on the same simulated posts and follows.

`read` is the reader alone, and `ingested` adds what the engine does with every event before it links.
Each is also given as a share of the rate for the same events in JSON Lines.
"""

import csv
import json
import tempfile
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import Any

import click
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.connectors.batches import ReadStatistics, Source
from streamer.connectors.files.reader import read_source
from streamer.engine import Engine
from streamer.simulation import Shape, World

COLUMNS = ("type", "network", "account", "time", "id", "text", "target")
REPEAT_COUNT = 3
JsonObject = dict[str, Any]


def build_jetstream_message(event: JsonObject) -> JsonObject:
    is_post = event["type"] == "post"
    content = {"text": event["text"]} if is_post else {"subject": f"did:plc:{event['target']}"}
    commit = {
        "operation": "create",
        "collection": "app.bsky.feed.post" if is_post else "app.bsky.graph.follow",
        "rkey": event.get("id") or event["target"],
        "record": {"createdAt": event["time"]} | content,
    }
    time_microseconds = round(datetime.fromisoformat(event["time"]).timestamp() * 1e6)
    return {"did": f"did:plc:{event['account']}", "time_us": time_microseconds, "kind": "commit", "commit": commit}


def build_mastodon_status(post: JsonObject) -> JsonObject:
    url = f"https://a.example/@{post['account']}"
    account = {"id": post["account"], "acct": post["account"], "url": url, "note": "<p>Trees and tea</p>"}
    status = {"uri": f"{url}/{post['id']}", "created_at": post["time"], "visibility": "public"}
    return status | {"content": f"<p>{post['text']}</p>", "account": account}


def build_create_activity(post: JsonObject) -> JsonObject:
    actor = f"https://a.example/users/{post['account']}"
    note = {"type": "Note", "id": f"{actor}/{post['id']}", "published": post["time"], "to": ["as:Public"]}
    return {"type": "Create", "actor": actor, "object": note | {"content": f"<p>{post['text']}</p>"}}


def build_archive_tweet(post: JsonObject) -> JsonObject:
    created_at = f"{datetime.fromisoformat(post['time']):%a %b %d %H:%M:%S %z %Y}"
    return {"tweet": {"id_str": post["id"], "created_at": created_at, "full_text": post["text"]}}


def build_api_tweet(post: JsonObject) -> JsonObject:
    return {"id": post["id"], "author_id": post["account"], "created_at": post["time"], "text": post["text"]}


def write_sample_files(directory: Path, events: list[JsonObject]) -> None:
    """Write `events` in every format. Formats without follows get the posts alone."""

    def write_json_lines(file_name: str, values: Iterable[Any]) -> None:
        (directory / file_name).write_text("\n".join(map(json.dumps, values)))

    posts = [event for event in events if event["type"] == "post"]
    write_json_lines("events.jsonl", events)
    write_json_lines("array.json", [events])
    for file_name, delimiter in (("table.csv", ","), ("table.tsv", "\t")):
        with (directory / file_name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([COLUMNS, *(map(event.get, COLUMNS) for event in events)])
    table = pa.table({column: [event.get(column) for event in events] for column in COLUMNS})
    pq.write_table(table, directory / "table.parquet")
    write_json_lines("jetstream.jsonl", map(build_jetstream_message, events))
    write_json_lines("mastodon.jsonl", map(build_mastodon_status, posts))
    activities = [*map(build_create_activity, posts)]
    write_json_lines("outbox.json", [{"type": "OrderedCollection", "orderedItems": activities}])
    api_pages = batched(map(build_api_tweet, posts), 100, strict=False)
    write_json_lines("x-api.jsonl", ({"data": page} for page in api_pages))
    archive_tweets = json.dumps([*map(build_archive_tweet, posts)])
    (directory / "x-archive.js").write_text(f"window.YTD.tweets.part0 = {archive_tweets}")


def measure_read_rate(path: Path, add_records: Callable[[list[bytes]], Any]) -> float:
    """Return the events per CPU second of reading `path` into `add_records`, which returns its rejections."""
    source = Source(path, account="1" if path.suffix == ".js" else None)
    record_count = 0
    start_time = time.process_time()
    for batch in read_source(source, ReadStatistics()):
        if add_records(batch.records) or batch.errors:
            raise click.ClickException(f"records of {path.name} were rejected")
        record_count += len(batch.records)
    return record_count / (time.process_time() - start_time)


def measure_best_rates(path: Path) -> tuple[float, float]:
    """Return the best rate of reading `path` alone, and of reading it into an engine."""
    read_rate = max(measure_read_rate(path, lambda records: None) for _ in range(REPEAT_COUNT))
    ingest_rate = max(measure_read_rate(path, Engine().add) for _ in range(REPEAT_COUNT))
    return read_rate, ingest_rate


@click.command("readers", help=__doc__)
@click.option("--events", default=200_000, show_default=True)
def main(events: int) -> None:
    world = World(Shape(accounts=max(events // 50, 6), events=events, profiles=0, reactions=0, joins=0, churn=0))
    sample = [{name: event[name] for name in COLUMNS if name in event} for event in map(json.loads, world.records())]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_sample_files(directory, sample)
        click.echo(f"{'file':20}{'read':>12}{'of JSONL':>10}{'ingested':>12}{'of JSONL':>10}")
        for path in sorted(directory.iterdir()):
            records: list[bytes] = []
            measure_read_rate(path, records.extend)
            baseline_path = directory / "baseline.jsonl"
            baseline_path.write_bytes(b"\n".join(records))
            rates = zip(measure_best_rates(path), measure_best_rates(baseline_path), strict=True)
            click.echo(f"{path.name:20}" + "".join(f"{rate:12,.0f}{rate / baseline:10.2f}" for rate, baseline in rates))


if __name__ == "__main__":
    main()
