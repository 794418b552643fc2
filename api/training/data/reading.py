"""The user's rows as a frame, from a file or from Python."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...instructions.formats.catalog import format_by_extension
from ...instructions.formats.numerals import AMBIGUOUS, decimal_note, is_ambiguous, is_number
from ...instructions.formats.options import SIDECAR_SUFFIX, Options
from ...instructions.formats.reading import read_value
from ...instructions.frames.casts import BadCell, distinct_items
from ...instructions.frames.frame import CellType, Column, Frame
from ...instructions.sparsity import dense
from ...instructions.values import Dense, kind_of
from ...lang.errors import Fault, count_of
from ...lang.types import INT_MAX, Kind
from ...runtime.config import Settings
from ...runtime.engine import Engine
from ...runtime.library import script_from_text
from ...runtime.program import Program
from ...runtime.session import RunSession
from ...tables import frame_from_table, is_table

#: The keys of [data] that say how to read a file, each with its name in `read`.
READ_OPTIONS = {
    "header": "header",
    "sep": "sep",
    "decimal": "decimal",
    "encoding": "encoding",
    "missing": "naStrings",
}


@dataclass(frozen=True)
class Rows:
    frame: Frame
    #: What messages call them.
    origin: str
    #: Whether they come from a file, where a number may be held as text.
    is_file: bool = False
    #: The decimal mark, if one was stated or a file's numbers showed it to be a comma.
    decimal: str | None = None
    #: Of one row, if they came as an array of three or four axes.
    shape: tuple[int, ...] | None = None
    #: The columns that have been read as numbers, or the cell that stood in the way.
    parsed: dict[int, Dense | BadCell] = field(default_factory=dict)

    @property
    def names(self) -> list[str] | None:
        return None if self.frame.has_default_names else list(self.frame.names)

    def label(self, column: int) -> str:
        name = None if self.frame.has_default_names else self.frame.names[column]
        return f"column {name!r}" if name else f"column {column + 1}"

    def require_order_of_axes(self, shape: Sequence[int]) -> None:
        """Images with their channels last have the right number of cells, in the wrong places."""
        given, wanted = ([n for n in each if n > 1] for each in (self.shape or (), shape))
        if given != wanted and sorted(given) == sorted(wanted):
            message = f"{self.origin} has rows of the shape {given}, but data.shape is {[*shape]}"
            raise Fault(message, "put the axes in that order, with numpy.transpose")

    def require_clear_points(self, columns: Sequence[int]) -> None:
        """Where decimal commas are the custom, `1.250` alone does not show what it means."""
        if not self.is_file or self.decimal:
            return
        items = (item for each in columns for item in distinct_items(self.frame.columns[each])[1])
        words = [item for item in items if type(item) is str and "." in item and is_number(item)]
        if words and all(map(is_ambiguous, words)):
            hint = "the training data had decimal commas; name this file's mark with data.decimal"
            raise Fault(f"{self.origin}: {words[0]!r} {AMBIGUOUS}", hint)


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


class _QuietSession(RunSession):
    """Holds its notes back, since a file may be read in a second way."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(Program(engine, script_from_text(""), {}))
        self.notes: list[str] = []

    def warn(self, text: str) -> None:
        self.notes.append(text)


@contextmanager
def file_session() -> Iterator[_QuietSession]:
    """What the readers and writers of files need: double precision, on the host."""
    with closing(Engine(Settings())) as engine, closing(_QuietSession(engine)) as session:
        yield session


def rows_of(data: Any, keys: Mapping[str, Any], names: Collection[str] = ()) -> Rows:
    """A file is read as the keys of [data] say. A line with one of the `names` is its header."""
    if isinstance(data, str | os.PathLike):
        return _from_file(os.fspath(data), keys, names)
    if is_table(data):
        return Rows(frame_from_table(data), "the data")
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return Rows(_from_named_columns(data), "the data")
    array = _array(data)
    if array.ndim < 2:
        message = (
            f"the data must have rows and columns, but has {count_of(array.ndim, 'dimension')}"
        )
        raise Fault(message, "x[:, None] makes one column, and x[None, :] one row")
    shape = array.shape[1:] if 2 < array.ndim < 5 else None
    return Rows(_from_array(array), "the data", shape=shape)


def rows_with_target(features: Any, target: Any, keys: Mapping[str, Any]) -> Rows:
    """The target becomes the last column."""
    rows = rows_of(features, keys)
    last = frame_from_table(target) if is_table(target) else _from_array(_array(target))
    count = rows.frame.shape[0]
    if last.shape != (count, 1):
        size = f"{last.shape[0]} × {last.shape[1]}"
        raise Fault(f"y must have one value for each of the {count} rows of X, but is {size}")
    taken, name = rows.names or (), last.names[0]
    if last.has_default_names:
        name = next(each for n in itertools.count() if (each := "target" + "_" * n) not in taken)
    if _are_in_other_orders(features, target):
        note("X and y have the same index in different orders; their rows are paired by position")
    if leaked := {keys.get("target"), name} & {*taken}:
        raise Fault(f"X has the column {leaked.pop()!r}, which is the target", "leave it out of X")
    frame = Frame([*rows.frame.columns, *last.columns], rows.names and [*rows.names, name])
    return Rows(frame, rows.origin, shape=rows.shape)


def _are_in_other_orders(features: Any, target: Any) -> bool:
    if not all(is_table(each) and hasattr(each, "index") for each in (features, target)):
        return False
    return not features.index.equals(target.index) and {*features.index} == {*target.index}


def _from_file(path: str, keys: Mapping[str, Any], names: Collection[str]) -> Rows:
    frame, notes = _read_table(path, keys, names)
    shows_commas = any(decimal_note(",") in text for text in notes)
    # The reader leaves such a column as text, which would then be taken for plain numbers.
    if shows_commas and any(AMBIGUOUS in text for text in notes):
        if not os.path.isfile(path):
            raise Fault(f"{path} has numbers with commas and with points", 'set data.decimal=","')
        frame, notes = _read_table(path, {**keys, "decimal": ","}, names)
        notes.append(f"{path}: {decimal_note(',')}, and '.' to group thousands")
    for text in dict.fromkeys(notes):
        note(text.replace("header=TRUE", "data.header = true"))
    return Rows(frame, path, is_file=True, decimal="," if shows_commas else keys.get("decimal"))


def _read_table(
    path: str, keys: Mapping[str, Any], names: Collection[str]
) -> tuple[Frame, list[str]]:
    """With the reader's notes."""
    stated = {READ_OPTIONS[key]: keys[key] for key in READ_OPTIONS if keys.get(key, []) != []}
    format = format_by_extension(path)
    is_described = os.path.exists(path + SIDECAR_SUFFIX) and not (format and format.name == "csv")
    if not is_described and (format is None or format.holds.overlaps(Kind.FRAME)):
        stated["data_type"] = "frame"

    def read(**more: Any) -> tuple[Frame, list[str]]:
        with file_session() as session:
            value = read_value(path, Options.of(stated | more, f"reading {path}"), session)
        if not (kind := kind_of(value)).within(Kind.FRAME | Kind.MATRIX):
            raise Fault(f"{path} holds {kind.describe()}, not a table")
        return value if isinstance(value, Frame) else _from_array(dense(value)), session.notes

    # The reader can guess a header only from the numbers below it.
    may_be_named = names and "header" not in stated and not is_described
    frame, notes = read(header=True) if may_be_named else read()
    if may_be_named and not {*names} & {*frame.names} and os.path.isfile(path):
        frame, notes = read()
    if not names and "header" not in stated and _starts_with_names(frame) and os.path.isfile(path):
        frame, notes = read(header=True)
        notes.append(f"{path}, line 1: this line is taken to be a header; header=TRUE says so")
    return frame, notes


def _starts_with_names(frame: Frame) -> bool:
    """Whether each cell of the first row is a word that its column never has again, although the
    column's other cells repeat."""

    def is_name(column: Column) -> bool:
        codes, words = distinct_items(column)
        is_alone = codes[0] >= 0 and (codes == codes[0]).sum() == 1
        return is_alone and isinstance(words[codes[0]], str) and 2 * len(words) <= len(codes)

    return frame.has_default_names and frame.shape[0] > 1 and all(map(is_name, frame.columns))


def _array(data: Any) -> Dense:
    if hasattr(data, "tocsr"):
        return dense(data.tocsr())
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "biuf":
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    try:
        array = np.asarray(data)
    except (ValueError, TypeError) as error:
        raise Fault(f"the data cannot be made an array: {error}") from None
    if array.dtype.kind not in "biufOUT" or not array.ndim:
        what = f"an array of {array.dtype}" if array.ndim else f"a {type(data).__name__}"
        raise Fault(f"the data is {what}", "pass a file's path, an array, or a pandas table")
    return array


def frame_of_columns(columns: Mapping[str, Dense]) -> Frame:
    return Frame(map(_column, columns.values()), columns)


def _from_named_columns(data: Mapping[Any, Any]) -> Frame:
    with suppress(ValueError):  # NumPy refuses some nested cells
        columns = {str(name): np.array(each, object, ndmin=1) for name, each in data.items()}
        shapes = {each.shape for each in columns.values()}
        if len(shapes) == 1 and len(shapes.pop()) == 1:
            return frame_of_columns(columns)
    raise Fault("the data's columns must be lists of cells, all of one length")


def _from_array(array: Dense) -> Frame:
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    return Frame(map(_column, np.asfortranarray(flat).T), rows=len(array))


def _column(values: Dense) -> Column:
    if _are_numbers(values):
        return Column.of_numbers(CellType.holding(values.dtype), values)
    cells = [None if cell is None or _is_nan(cell) else cell for cell in values.tolist()]
    for kind in {*map(type, cells)}:
        if issubclass(kind, list | tuple | set | dict | np.ndarray):
            raise Fault(f"a cell of the data holds a {kind.__name__}, not a number or text")
    if _are_numbers(present := np.array([cell for cell in cells if cell is not None])):
        return Column.of_cells(cells, CellType.holding(present.dtype))
    return Column.of_cells(None if cell is None else str(cell) for cell in cells)


def _are_numbers(values: Dense) -> bool:
    """Whole numbers beyond a frame's types stay exact as text."""
    kind = values.dtype.kind
    return kind in "bif" or (kind == "u" and int(values.max(initial=0)) <= INT_MAX)


def _is_nan(cell: object) -> bool:
    pandas = sys.modules.get("pandas")
    return (isinstance(cell, float) and cell != cell) or bool(pandas and cell is pandas.NA)
