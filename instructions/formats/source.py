"""A file, or a folder of parts, that is being read."""

from __future__ import annotations

import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from ...lang.errors import Fault, count_of, did_you_mean
from ..session import Session
from .options import SIDECAR_SUFFIX, Options

_GZIP = b"\x1f\x8b"
# Text shrinks to about a quarter. No result depends on this.
_GZIP_RATIO = 4


def local_path(path: str) -> str:
    """The name of a file on this machine, from what a script calls it."""
    if path.startswith("file:/"):
        path = "/" + path.removeprefix("file:").lstrip("/")
    scheme, found, _ = path.partition("://")
    if found and scheme.isalnum():
        raise Fault(f"{path} is not a local file", "copy it to this machine, or mount its folder")
    if not path or "\0" in path:
        raise Fault(f"{path!r} cannot be the name of a file")
    return path.rstrip("/") or "/"


def extension_of(path: str) -> str:
    """In lower case, and without that of gzip."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


@dataclass(frozen=True)
class Part:
    """One file. A pipe can be read only once, so its `content` is held."""

    path: str
    content: bytes | None = None

    def fault(self, what: str, help: str | None = None, *, line: int | None = None) -> Fault:
        return Fault(f"{self.place(line)}: {what}", help)

    def place(self, line: int | None) -> str:
        return self.path if line is None else f"{self.path}, line {line}"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Its bytes, unpacked if they are gzip. Failures while they are read become faults."""
        try:
            with io.BytesIO(self.content) if self.content else open(self.path, "rb") as stream:
                is_packed = stream.read(2) == _GZIP
                stream.seek(0)
                yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if is_packed else stream
        except EOFError:
            raise self.fault("the file is cut short: its gzip data is truncated") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self.fault(f"the gzip data is damaged: {error}") from None
        except OSError as error:
            raise Fault(f"cannot read {self.path}: {error.strerror or error}") from None

    def start(self, size: int) -> bytes:
        """The first bytes, or all of them for -1."""
        with self.open() as stream:
            return stream.read(size)

    @property
    def is_plain(self) -> bool:
        """Whether it is a file that can be read from any byte on."""
        with self.open() as stream:
            return not self.content and not isinstance(stream, gzip.GzipFile)

    @property
    def rough_size(self) -> int:
        size = len(self.content) if self.content else os.path.getsize(self.path)
        return size * _GZIP_RATIO if self.path.lower().endswith(".gz") else size


def find_parts(path: str) -> list[Part]:
    """The file itself, or the files of a folder in the order of their names."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            return [Part(path)]
        if stat.S_ISDIR(mode):
            names = sorted(name for name in os.listdir(path) if _holds_data(name))
            if not names:
                raise Fault(f"{path}: the folder is empty")
            return [Part(os.path.join(path, name)) for name in names]
        if not stat.S_ISFIFO(mode):
            raise Fault(f"cannot read {path}: it is not a file, a folder or a pipe")
        with open(path, "rb") as pipe:
            if content := pipe.read():
                return [Part(path, content)]
        raise Fault(f"{path}: the pipe is empty")
    except FileNotFoundError:
        raise Fault(f"cannot read {path}: the file does not exist", _near(path)) from None
    except (OSError, UnicodeError) as error:
        raise Fault(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _holds_data(name: str) -> bool:
    return not name.startswith(("_", ".")) and not name.endswith(SIDECAR_SUFFIX)


def _near(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        hint = did_you_mean(name, filter(_holds_data, os.listdir(folder or ".")))
    except OSError:
        hint = None
    return hint or (None if os.path.isabs(path) else f"paths start from {os.getcwd()}")


@dataclass
class Source:
    """One call of `read`. `is_described` says whether the call or a sidecar named the format."""

    path: str
    parts: list[Part]
    options: Options
    session: Session
    is_described: bool = True
    #: The notes so far, by topic. A worker `is_silent`, and leaves them to the driver.
    told: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    is_silent: bool = False

    @property
    def wants_frame(self) -> bool:
        return self.options.data_type == "frame"

    @property
    def only_part(self) -> Part:
        if len(self.parts) > 1:
            raise self.fault(f"a file of format {self.options.format} cannot be a folder of parts")
        return self.parts[0]

    def fault(self, what: str, help: str | None = None) -> Fault:
        return Fault(f"{self.path}: {what}", help)

    def schema_misfit(self, cols: int) -> Fault:
        types = count_of(len(self.options.schema or ()), "type")
        return self.fault(f"the schema has {types}, but the file has {count_of(cols, 'column')}")

    def tell(self, topic: str, what: str, place: str | None = None) -> None:
        """Say what was guessed or mended, for the first place where it happened."""
        if topic not in self.told:
            self.told[topic] = what, place
            if not self.is_silent:
                self.session.warn(f"{place or self.path}: {what}")
