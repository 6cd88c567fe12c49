"""`doctor`'s checks of a Redis server. A managed service may refuse CONFIG, and omit any field of INFO."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from streamer.runtime.admin.check_result import CheckLevel, CheckResult

MIN_REDIS_VERSION = (6, 2)
MEMORY_WARNING_RATIO = 0.8
_PROVIDER_PERSISTENCE = "turn on the provider's persistence, or add a replica with automatic failover and backups"


def check_server(info: Mapping[str, Any], config: Mapping[str, str]) -> Iterator[CheckResult]:
    """Yield the problems with a Redis server's version, role, persistence and memory.

    `info` is the result of INFO, and `config` that of `CONFIG GET appendfsync`, or empty if it was refused.
    """
    version = tuple(map(int, re.findall(r"\d+", str(info.get("redis_version", "")))[:2]))
    if version and version < MIN_REDIS_VERSION:
        yield CheckResult("fault", "Redis is too old", "Upgrade to {}.{} or later".format(*MIN_REDIS_VERSION))
    if info.get("cluster_enabled"):
        yield CheckResult("fault", "Redis runs as a cluster, where a commit cannot be atomic", "Use a single primary")
    if info.get("role", "master") != "master":
        suggested_fix = "Give the primary's address, or a redis+sentinel:// URL"
        yield CheckResult("fault", "Redis is a replica, and takes no writes", suggested_fix)
    yield from _check_persistence(info, config)
    yield from _check_memory(info, config)


def _check_persistence(info: Mapping[str, Any], config: Mapping[str, str]) -> Iterator[CheckResult]:
    if "aof_enabled" not in info:
        message = "Redis does not report its persistence, so whether its state survives a restart cannot be checked"
        yield CheckResult("warning", message, f"In the service's settings, {_PROVIDER_PERSISTENCE}")
    elif not info["aof_enabled"] and not config and info.get("connected_slaves"):
        message = "Redis has no append-only file, so its state survives a restart only by a failover to its replica"
        yield CheckResult("warning", message, "Check that the service fails over automatically and takes backups")
    elif not info["aof_enabled"]:
        message = "Redis has no append-only file, so a restart loses all state since its last snapshot"
        suggested_fix = "Set `appendonly yes` in redis.conf"
        if not config:
            suggested_fix = (
                f"On a managed service, {_PROVIDER_PERSISTENCE}. On a server of your own, set `appendonly yes`"
            )
        yield CheckResult("fault", message, suggested_fix)
    elif info.get("aof_last_write_status", "ok") != "ok":
        yield CheckResult("fault", "Redis cannot write its append-only file", "Free some of its disk")
    elif config.get("appendfsync") == "no":
        yield CheckResult(
            "warning", "Redis never syncs to disk", "Set `appendfsync everysec` or `always` in redis.conf"
        )


def _check_memory(info: Mapping[str, Any], config: Mapping[str, str]) -> Iterator[CheckResult]:
    location = "redis.conf" if config else "redis.conf or the service's settings"
    suggested_fix = f"Set `maxmemory-policy noeviction` in {location}"
    policy = info.get("maxmemory_policy")
    if policy is None:
        yield CheckResult("warning", "Redis does not report whether it evicts keys when full", suggested_fix)
    elif policy != "noeviction":
        # No state has an expiry, so only the allkeys policies can evict any.
        level: CheckLevel = "fault" if policy.startswith("allkeys") else "warning"
        yield CheckResult(level, f"Redis evicts keys when full ({policy})", suggested_fix)
    used_ratio = info.get("used_memory", 0) / info["maxmemory"] if info.get("maxmemory") else 0
    if used_ratio > MEMORY_WARNING_RATIO:
        message = f"Redis is {used_ratio:.0%} full, and input stops at 100%"
        yield CheckResult("fault" if used_ratio >= 1 else "warning", message, "Raise `maxmemory`")
