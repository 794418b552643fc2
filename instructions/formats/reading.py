"""The value in a file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Kind
from ..frames.casts import BadCell, convert
from ..frames.frame import CellType, Column, Frame
from ..session import Session
from ..values import ListValue, Value, kind_of
from . import atomic
from .assembly import require_plausible
from .catalog import format_of
from .options import DATA_KINDS, SIDECAR_SUFFIX, Options, parse_sidecar
from .pieces import Readers
from .scalars import read_scalar
from .source import Source, find_parts, local_path

_ITEM_FILE = re.compile(r"(\d+)_(.*)", re.ASCII | re.DOTALL)


def read_value(
    path: str,
    options: Options,
    session: Session,
    readers: Callable[[Source], Readers] | None = None,
) -> Value:
    """With `readers`, a large matrix is read in pieces if its file allows that."""
    session.require_io(f"read {path}")
    path = local_path(path)
    atomic.recover(Path(path))
    options = _with_sidecar(path, options, session)
    if options.data_type == "list" and os.path.isdir(path):
        return _read_list(path, options, session)
    source = Source(path, find_parts(path), options, session, options.format is not None)
    if options.data_type == "scalar" and not source.parts[0].start(6).startswith(b"\x93NUMPY"):
        return read_scalar(source)
    has_no_cells = options.rows == 0 or (options.cols == 0 and options.format != "libsvm")
    if has_no_cells and not any(part.start(1) for part in source.parts):
        return _as_described(source, _without_cells(source))
    format = format_of(source)
    source.options = replace(options, format=format.name)
    if options.data_type and not DATA_KINDS[options.data_type].overlaps(format.holds):
        raise source.fault(f"a file of format {format.name} cannot hold a {options.data_type}")
    try:
        module, value = format.load(), None
        if readers and hasattr(module, "read_in_pieces") and all(p.is_plain for p in source.parts):
            value = module.read_in_pieces(source, readers(source))
        value = module.read(source) if value is None else value
    except MemoryError:
        raise source.fault("there is not enough memory for what the file holds") from None
    return _as_described(source, value)


def _with_sidecar(path: str, options: Options, session: Session) -> Options:
    name = path + SIDECAR_SUFFIX
    if os.path.exists(name):
        # Spark writes even a sidecar as a folder of parts.
        content = b"".join(part.start(-1) for part in find_parts(name))
        sidecar = parse_sidecar(content, name, session.warn)
        if sidecar.data_type != "scalar" and options.data_type == "scalar":
            return options
        if sidecar.data_type == "scalar" and options.data_type not in (None, "scalar"):
            return options
        options = options.beside(sidecar, name)
    if options.schema and not options.data_type:
        return replace(options, data_type="frame")
    return options


def _read_list(path: str, options: Options, session: Session) -> ListValue:
    """A folder with a file `POSITION_NAME` for each item."""
    names = [] if options.rows == 0 else [os.path.basename(p.path) for p in find_parts(path)]
    found = sorted((int(m[1]), m[2], m[0]) for m in map(_ITEM_FILE.fullmatch, names) if m)
    count = len(names) if options.rows is None else options.rows
    if len(names) != count or [item[0] for item in found] != list(range(len(names))):
        raise Fault(f"{path}: a list of {count} items needs just the files 0_NAME, 1_NAME, ...")
    items = tuple(read_value(os.path.join(path, item[2]), Options(), session) for item in found)
    labels = tuple(item[1] for item in found)
    return ListValue(items, None if set(labels) <= {"null"} else labels)


def _without_cells(source: Source) -> Value:
    options = source.options
    rows, cols = options.rows or 0, options.cols or 0
    if not source.wants_frame:
        return np.zeros((rows, cols + (options.format == "libsvm")), source.session.dtype)
    require_plausible(source, (rows, cols), 0, 1024 * cols)
    return Frame([Column.of_cells([])] * cols, rows=rows)


def _as_described(source: Source, value: Value) -> Value:
    """Holds a value to the kind, the size and the schema that were stated."""
    options, kind = source.options, kind_of(value)
    if options.data_type and not kind.within(DATA_KINDS[options.data_type]):
        raise source.fault(f"the file holds {kind.describe()}, not a {options.data_type}")
    if kind.within(Kind.MATRIX | Kind.FRAME):
        found = value.shape[0], value.shape[1] - (options.format == "libsvm")
        for noun, stated, count in zip(
            ("row", "column"), (options.rows, options.cols), found, strict=True
        ):
            if stated is not None and stated != count:
                raise source.fault(
                    f"the file has {count_of(count, noun)}, but is said to have {stated}",
                    "if the file has changed, correct or remove its sidecar"
                    if os.path.exists(source.path + SIDECAR_SUFFIX)
                    else None,
                )
    if isinstance(value, Frame) and options.schema:
        return _with_schema(source, value, options.types(value.shape[1]))
    return value


def _with_schema(source: Source, frame: Frame, schema: tuple[CellType, ...]) -> Frame:
    if len(schema) != frame.shape[1]:
        raise source.schema_misfit(frame.shape[1])
    columns = []
    for name, column, type in zip(frame.names, frame.columns, schema, strict=True):
        try:
            columns.append(convert(column, type))
        except BadCell as bad:
            raise source.fault(bad.in_column(name).message) from None
    return frame.with_columns(columns)
