"""What is kept between processes. A cache that is damaged or cannot be written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

# For each section. Beyond these, the files that were used longest ago go.
_MOST_BYTES, _MOST_FILES = 256 * 2**20, 4096
_SECONDS_BETWEEN_MARKS = 24 * 3600


def read(section: str, key: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(section, key)
        stored = path.read_bytes()
        # Machine code is loaded on trust, so damage must be found here.
        if stored[:32] == _seal(path, stored[32:]):
            _mark_used(path)
            return stored[32:]
    return None


def write(section: str, key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(section, key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            draft.write_bytes(_seal(path, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if path.name.startswith("0"):  # Listing the folder is slow, so one write in 16 does it.
            _trim(path.parent)


def _mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        if time.time() - path.stat().st_mtime > _SECONDS_BETWEEN_MARKS:
            os.utime(path)


def _trim(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.iterdir() if path.is_file()]
    size = 0
    for count, (status, path) in enumerate(sorted(files, key=lambda f: -f[0].st_mtime), 1):
        size += status.st_size
        if size > _MOST_BYTES or count > _MOST_FILES:
            path.unlink(missing_ok=True)


def key_of_files(paths: Iterable[str | Path]) -> str:
    """A key that changes whenever one of these files does."""
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(os.fsencode(os.path.basename(path)) + file.read())
    return digest.hexdigest()


def _seal(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _path(section: str, key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "dmlrt", section, hashlib.sha256(key.encode()).hexdigest())
