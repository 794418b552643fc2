"""What is kept between processes. A cache that is damaged or cannot be written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def read(section: str, key: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(section, key)
        stored = path.read_bytes()
        # The driver trusts what it loads, so damage must be found here.
        if stored[:32] == _seal(path, stored[32:]):
            return stored[32:]
    return None


def write(section: str, key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(section, key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_seal(path, contents) + contents)
            draft.replace(path)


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
