"""Files that the workers read and write, each its own rows."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from ....instructions.builtins.files import options_of
from ....instructions.formats.assembly import count_non_zeros
from ....instructions.formats.catalog import Format
from ....instructions.formats.options import Options
from ....instructions.formats.pieces import Place, Remote
from ....instructions.formats.reading import read_value
from ....instructions.formats.source import Part, Source
from ....instructions.formats.writing import created, write_value
from ....instructions.registry import Builtin
from ....instructions.values import Matrix, Value, kind_of
from ....lang.errors import Fault
from ....lang.types import Kind
from ...session import RunSession
from ..matrices import Layout, Partitioned
from ..work import Each, Rows, Work
from ..worker import seen_by_worker, this_worker
from . import rule


@rule("read(", makes=True)
def read(work: Work, record: Builtin, path: str, *given: Any) -> Value:
    options = options_of(record, given, f"reading {path}")
    value = read_value(path, options, work.session, lambda source: _Readers(work, source))
    return work.by_size(value) if kind_of(value) == Kind.MATRIX else value


class _Seen(NamedTuple):
    """A source as the driver saw it."""

    path: str
    options: Options
    #: Each part's absolute path, size and time of change.
    parts: list[tuple[str, int, int]]
    when: int

    def on_worker(self, session: RunSession) -> Source:
        """A lost block is read again, perhaps after the script has replaced the file."""
        for path, size, changed in self.parts:
            with seen_by_worker("read", path), open(path, "rb") as file:
                found = os.fstat(file.fileno())
            is_newer = found.st_mtime_ns != changed and found.st_mtime_ns > self.when
            if found.st_size != size or is_newer:
                raise Fault(f"{this_worker()} finds another {path} than the script began to read")
        return Source(self.path, [Part(path) for path, *_ in self.parts], self.options, session)


class _Readers:
    def __init__(self, work: Work, source: Source) -> None:
        self._work, self._source = work, source
        found = [(os.path.abspath(part.path), os.stat(part.path)) for part in source.parts]
        parts = [(path, status.st_size, status.st_mtime_ns) for path, status in found]
        self._seen = _Seen(source.path, source.options, parts, time.time_ns())

    def spans(self, rows: int, nbytes: float, multiple: int = 1) -> list[tuple[int, int]] | None:
        transfers = self._work.transfers
        is_large = transfers.is_large(rows, nbytes)
        return transfers.layout_for(rows, nbytes, multiple).spans if is_large else None

    def _start(
        self, task: Callable[..., Any], function: Callable[..., Any], pieces: Sequence[Any]
    ) -> tuple[Layout, list[Any]]:
        count, lanes = len(pieces), self._work.cluster.lanes
        layout = Layout.of([1] * count, [at * lanes // count for at in range(count)])
        return layout, self._work.each(task, layout, self._seen, function, Each(pieces))

    def ask(self, function: Callable[..., Any], pieces: Sequence[Any]) -> list[Any]:
        return self._work.cluster.fetch(self._start(_ask, function, pieces)[1])

    def read(self, function: Callable[..., Any], pieces: Sequence[Any]) -> tuple[Matrix, list[Any]]:
        work = self._work
        tasks, pairs = self._start(_read, function, pieces)
        blocks, reports = work.items(tasks, pairs, 0), work.items(tasks, pairs, 1)
        del pairs
        shapes, notes, facts = zip(*work.cluster.fetch(reports), strict=True)
        for told in notes:
            for topic, note in told.items():
                self._source.tell(topic, *note)
        kept = [at for at, (rows, _) in enumerate(shapes) if rows]
        layout = Layout.of([shapes[at][0] for at in kept], [tasks.lanes[at] for at in kept])
        return work.matrix(layout, shapes[0][1], [blocks[at] for at in kept]), list(facts)


def _ask(session: RunSession, seen: _Seen, function: Callable[..., Any], piece: Any) -> Any:
    return function(seen.on_worker(session), piece)


def _read(session: RunSession, seen: _Seen, function: Callable[..., Any], piece: Any) -> Any:
    source = seen.on_worker(session)
    source.is_silent = True
    block, facts = function(source, piece)
    return block, (block.shape, source.told, facts)


@rule("write(")
def write(work: Work, record: Builtin, X: Value, path: str, *given: Any) -> Any:
    if type(X) is not Partitioned:
        return NotImplemented
    return write_value(
        _Writers(work, X), path, options_of(record, given, f"writing {path}"), work.session
    )


class _Writers(Remote):
    def __init__(self, work: Work, X: Partitioned) -> None:
        self._work, self._X = work, X

    def collected(self) -> Matrix:
        return self._work.local(self._X)

    def write(self, path: Path, format: Format, options: Options) -> dict[str, Any] | None:
        module, work, X = format.load(), self._work, self._X
        if not hasattr(module, "write_piece"):
            return None
        layout, path = X.layout, path.absolute()
        band = module.rows_of_band(options) if hasattr(module, "rows_of_band") else 1
        if any(edge % band for edge in layout.edges[:-1]):
            layout = work.transfers.layout_for(layout.rows, X.nbytes, band)
        stays_folder = getattr(module, "PIECES_STAY_APART", False)
        folder = path if stays_folder else path.with_name(f"{path.name}.pieces")
        folder.mkdir()
        names = [str(folder / f"part-{at:05}{path.suffix}") for at in range(len(layout.lanes))]
        tops = Each(layout.edges[:-1])
        arguments = format, options, Rows(X), tops, X.shape, Each(names)
        reports = work.cluster.fetch(work.each(_write_piece, layout, *arguments))
        sizes, non_zeros, facts = zip(*reports, strict=True)
        if not stays_folder:
            path.touch()
            offsets = Each([0, *accumulate(sizes[:-1])])
            work.cluster.wait(work.each(_copy_into, layout, Each(names), str(path), offsets))
            shutil.rmtree(folder)
        return {"rows": X.shape[0], "cols": X.shape[1], "nnz": sum(non_zeros), **facts[0]}


def _write_piece(
    session: RunSession,
    format: Format,
    options: Options,
    X: Matrix,
    top: int,
    whole: tuple[int, int],
    name: str,
) -> tuple[int, int, dict[str, Any]]:
    with seen_by_worker("write", name):
        with created(Path(name)) as stream:
            facts = format.load().write_piece(X, Place(top, whole), stream, options)
        return os.path.getsize(name), count_non_zeros(X), facts


def _copy_into(session: RunSession, name: str, path: str, offset: int) -> None:
    with seen_by_worker("write", path), open(name, "rb") as piece, open(path, "r+b") as file:
        file.seek(offset)
        shutil.copyfileobj(piece, file)
