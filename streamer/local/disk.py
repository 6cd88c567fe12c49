"""Detects a state directory that has run out of space."""

import shutil
import tempfile
from pathlib import Path

MIN_FREE_MIB = 8


def find_space_error(directory: Path) -> str:
    """Return why `directory` cannot take more data, or "" if it can."""
    try:
        if shutil.disk_usage(directory).free < MIN_FREE_MIB << 20:
            return f"the state directory {directory} is full: its disk has less than {MIN_FREE_MIB} MiB of space left"
        # A quota or a read-only file system shows only in a write.
        with tempfile.TemporaryFile(dir=directory) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        return f"cannot write to the state directory {directory}: {error.strerror}"
    return ""
