"""Hadoop's SequenceFile, the container of the format `binary`. Its numbers are big-endian."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ....lang.errors import Fault
from ...values import Dense
from ..source import Part

_MAGIC = b"SEQ\x06"
_SYNC_LENGTH = -1
# Any 16 bytes will do. Fixed ones make the same value give the same file.
_SYNC = bytes.fromhex("9d3c6f1ae2b7448b85d10c7e5a23f6b4")
# Spark can split a file only at a sync marker.
_BYTES_BETWEEN_SYNCS = 2**17
_LONGEST_TEXT = 2**16 - 1


class Classes(NamedTuple):
    """The Java classes of a file's keys and values."""

    key: bytes
    value: bytes


class Cursor:
    """The fields of a record of `length` bytes, which is never read beyond its `data`."""

    def __init__(self, part: Part, offset: int, length: int, data: bytes) -> None:
        self.part, self.offset = part, offset
        self.length, self.data, self.at = length, data, 0

    def damaged(self, what: str) -> Fault:
        return self.part.fault(f"the file is damaged: in the block at byte {self.offset}, {what}")

    def skip(self, size: int) -> int:
        """Pass over some bytes, and give where they start."""
        if not 0 <= size <= len(self.data) - self.at:
            raise self.damaged("a count does not fit the block's length")
        self.at += size
        return self.at - size

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def array(self, dtype: Any, count: int) -> Dense:
        return np.frombuffer(self.data, dtype, count, self.skip(count * np.dtype(dtype).itemsize))

    def text(self) -> str:
        return self.texts(1)[0]

    def texts(self, count: int) -> list[str]:
        """Strings in Java's modified UTF-8, each after its length."""
        data, end, texts = self.data, self.at, []
        for _ in range(count):
            start = end + 2
            end = start + int.from_bytes(data[end:start])
            if end > len(data):
                break
            raw = data[start:end]
            texts.append(raw.decode() if raw.isascii() else self._decoded(raw))
        self.skip(end - self.at)
        return texts

    def _decoded(self, raw: bytes) -> str:
        try:
            halves = raw.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
            return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
        except UnicodeError:
            raise self.damaged("a string is not valid text") from None

    def finish(self) -> None:
        if self.at != len(self.data):
            raise self.damaged("bytes are left over")


def java_text(text: str) -> bytes:
    """What `Cursor.text` reads."""
    if not text.isascii():
        text = "".join(map(chr, np.frombuffer(text.encode("utf-16-le"), "<u2").tolist()))
    raw = text.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")
    if len(raw) > _LONGEST_TEXT:
        raise Fault(
            f"the format binary holds text of up to {_LONGEST_TEXT} bytes, and a cell has "
            f"{len(raw)}",
            'pass format="csv" or format="parquet"',
        )
    return struct.pack(">H", len(raw)) + raw


def classes_of(part: Part) -> Classes:
    with part.open() as stream:
        return _Reader(part, stream).classes


def records(
    part: Part, classes: Classes, most: int | None = None, offsets: Sequence[int] | None = None
) -> Iterator[Cursor]:
    """The key and value, or their first `most` bytes, of each record or of those at `offsets`."""
    with part.open() as stream:
        reader = _Reader(part, stream)
        if reader.classes != classes:
            raise part.fault("this part holds another kind of value than the first")
        if offsets is None:
            yield from iter(lambda: reader.next_record(most), None)
        for offset in offsets or ():
            stream.seek(offset)
            yield from filter(None, [reader.next_record(most)])


class _Reader:
    def __init__(self, part: Part, stream: BinaryIO) -> None:
        self._part, self._stream = part, stream
        self._size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if not self._size:
            raise part.fault("the file is empty")
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise part.fault("the file is not in SystemDS's binary format")
        self.classes = Classes(self._read(self._read(1)[0]), self._read(self._read(1)[0]))
        if any(self._read(2)):
            raise part.fault("compressed records are not supported")
        if any(self._read(4)):
            raise part.fault("a SequenceFile with properties is not supported")
        self._sync = self._read(len(_SYNC))

    def _require(self, size: int) -> None:
        if size > self._size - self._stream.tell():
            raise self._part.fault(
                f"the file is cut short or damaged: it ends at byte {self._size}, inside a block"
            )

    def _read(self, size: int) -> bytes:
        self._require(size)
        return self._stream.read(size)

    def next_record(self, most: int | None) -> Cursor | None:
        while (offset := self._stream.tell()) < self._size:
            (length,) = struct.unpack(">i", self._read(4))
            if length == _SYNC_LENGTH and self._read(len(_SYNC)) == self._sync:
                continue
            if length < 0:
                raise Cursor(self._part, offset, 0, b"").damaged("the length is negative")
            self._read(4)  # the length of the key, which its class fixes
            self._require(length)
            data = self._stream.read(min(length, most or length))
            self._stream.seek(length - len(data), io.SEEK_CUR)
            return Cursor(self._part, offset, length, data)
        return None


class Writer:
    def __init__(self, stream: BinaryIO, classes: Classes, *, continues: bool = False) -> None:
        self._stream, self._since_sync = stream, 0
        names = b"".join(bytes([len(name)]) + name for name in classes)
        if not continues:
            stream.write(_MAGIC + names + bytes(6) + _SYNC)

    def add(self, key: bytes, *value: bytes) -> None:
        if self._since_sync >= _BYTES_BETWEEN_SYNCS:
            self._stream.write(struct.pack(">i", _SYNC_LENGTH) + _SYNC)
            self._since_sync = 0
        length = len(key) + sum(map(len, value))
        if length >= 2**31:
            raise Fault("a block of the format binary must be under 2 GiB")
        self._stream.write(struct.pack(">ii", length, len(key)) + key)
        self._stream.writelines(value)
        self._since_sync += length
