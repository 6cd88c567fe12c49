"""Builds zip archives for tests."""

import io
import zipfile


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    """Return an archive of `members`, which maps paths to contents."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
