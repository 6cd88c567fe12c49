"""Redis backups, taken as docs/operations.md describes."""

import subprocess

import redis

from streamer.local.installer import find_redis_server


def take_snapshot(redis_url, path):
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("repl-diskless-sync-delay", 0)  # The default adds 5 s.
    command = [find_redis_server().with_name("redis-cli"), "-u", redis_url, "--rdb", path]
    subprocess.run(command, check=True, capture_output=True)
    return path
