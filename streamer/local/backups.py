"""Restores a Redis snapshot that the operator has put in the state directory."""

import logging
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

import msgspec

from streamer.errors import StreamerError
from streamer.local.servers import MARKER_FILE, SAVED_SUFFIX, RedisServer
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings

_AOF_DIRECTORY = "appendonlydir"

_log = logging.getLogger(__name__)


def find_backups(redis_directory: Path) -> list[Path]:
    """Return the `*.rdb` files in Redis's directory and in its parent, except Redis's temporary files."""
    return [path for path in _find_files(redis_directory, "*.rdb") if not path.match("temp-[0-9]*.rdb")]


def restore_backup(redis_directory: Path, settings: Settings) -> None:
    """Replace the data of a stopped Redis with the backup in the state directory, if any, and delete the backup."""
    staging_directory = redis_directory / "restore"
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        _exclude_ambiguous_snapshots(redis_directory)
        for path in _find_files(redis_directory, f"*.rdb{SAVED_SUFFIX}"):
            _log.warning(
                "The snapshot %s is not loaded, and may hold erased accounts. Move or delete it. To restore it, "
                "remove %s from its name and start again",
                path,
                SAVED_SUFFIX,
            )
        backups = find_backups(redis_directory)
        if len(backups) > 1:
            raise StreamerError(f"only one backup can be restored, but there are {', '.join(map(str, backups))}")
        if backups:
            _convert_to_aof(backups[0], staging_directory, settings)
            _replace_aof(redis_directory, staging_directory)
            # Deleted last, so that an interrupted restore is repeated before Redis accepts a write.
            backups[0].unlink()
            _log.warning("Restored Redis from %s. That file and the replaced data were deleted", backups[0])
    except OSError as error:
        raise StreamerError(f"cannot prepare Redis's data in {redis_directory}: {error}") from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _find_files(redis_directory: Path, pattern: str) -> list[Path]:
    paths = [*redis_directory.glob(pattern), *redis_directory.parent.glob(pattern)]
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _exclude_ambiguous_snapshots(redis_directory: Path) -> None:
    """Rename the snapshots that Redis may have written itself, so that they cannot roll the state back."""
    if (redis_directory / _AOF_DIRECTORY).exists() and not (redis_directory / MARKER_FILE).exists():
        for path in find_backups(redis_directory):
            path.rename(path.with_name(path.name + SAVED_SUFFIX))


def _convert_to_aof(backup: Path, staging_directory: Path, settings: Settings) -> None:
    """Validate `backup` by loading it into a temporary Redis, which writes it as an append-only directory."""
    staging_directory.mkdir(mode=0o700, parents=True)
    (staging_directory / "backup.rdb").symlink_to(backup.absolute())
    server = RedisServer(staging_directory, arguments=["--appendonly", "no", "--dbfilename", "backup.rdb"])
    staging_settings = msgspec.structs.replace(settings, redis=server.url)
    try:
        with server, closing(StateStore(staging_settings)) as store, translate_errors(staging_settings):
            if "format" not in store.read_metadata():
                raise StreamerError(f"it holds no state with the `prefix` {settings.prefix!r}")
            store.redis.config_set("appendonly", "yes")
            while True:
                persistence = store.redis.info("persistence")
                if persistence["aof_last_bgrewrite_status"] != "ok":
                    raise server.build_error("could not write the append-only file")
                if not persistence["aof_rewrite_in_progress"] and not persistence["aof_rewrite_scheduled"]:
                    return
                time.sleep(0.1)
    except StreamerError as error:
        raise StreamerError(
            f"cannot restore {backup}, so Redis's data is unchanged. Replace or remove that file. Cause: {error}"
        ) from None


def _replace_aof(redis_directory: Path, staging_directory: Path) -> None:
    target = redis_directory / _AOF_DIRECTORY
    if target.exists():
        target.rename(staging_directory / "replaced")
    (staging_directory / _AOF_DIRECTORY).rename(target)
    descriptor = os.open(redis_directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
