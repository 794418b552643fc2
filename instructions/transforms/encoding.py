"""Whole frames encoded, and whole matrices decoded, column by column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from ...lang.errors import Fault, count_of
from ...lang.types import Kind, size_text
from ..frames.casts import BadCell, column_numbers, convert, convert_named
from ..frames.frame import CellType, Column, Frame, Learnt
from ..host_memory import require_matrix
from ..java.hashing import hash_table_order
from ..sparsity import dense
from ..spelling import double_text
from ..values import Dense, Matrix, Value, is_sparse, kind_of
from .blocks import Block, assemble
from .coders import CODERS, BagOfWords, Coder, Hash, Recode
from .spec import Plan, Spec

#: Calls a function of the script by its name.
Evaluate: TypeAlias = Callable[[str, Matrix], Value]

_TEXT_HELP = "put text under recode, dummycode or hash, or name marks of gaps in read's naStrings"


@dataclass
class ColumnTransform:
    """A plan, and what was learnt for it."""

    plan: Plan
    coder: Coder
    imputed: str | None

    @classmethod
    def load(cls, plan: Plan, meta: Frame, col: int) -> Self:
        imputed = (meta.learnt[col].imputed or plan.constant) if plan.impute else None
        if plan.impute and not imputed:
            raise Fault(
                f"the metadata holds no imputed value for column '{plan.name}'",
                "use the spec with which it was made, and save it as csv or binary",
            )
        entries = convert(meta.columns[col], CellType.STRING).cells() if plan.method else []
        return cls(plan, CODERS[plan.method].load(plan, list(filter(None, entries))), imputed)

    @property
    def width(self) -> int:
        return self.coder.size if self.plan.dummycode or self.plan.method == "bag_of_words" else 1

    def encode(self, cells: Column, embedding: Dense | None) -> Block | Matrix:
        if isinstance(self.coder, BagOfWords):
            return self.coder.counts(cells)
        if self.plan.method == "word_embedding":
            return self._embedded(self.coder.encode(cells), embedding)
        return Block(partial(self._numbers, cells), self.width if self.plan.dummycode else None)

    def _numbers(self, cells: Column) -> Dense:
        numbers = self.coder.encode(cells)
        if self.imputed is not None:
            numbers[np.isnan(numbers)] = self._imputed_number(cells.type)
        return numbers

    def _imputed_number(self, type: CellType) -> float:
        try:
            return self.coder.encode(convert(Column.of_cells([self.imputed]), type))[0]
        except BadCell as bad:
            raise Fault(f"cannot impute column '{self.plan.name}': {bad.message}") from None

    def _embedded(self, codes: Dense, embedding: Dense | None) -> Dense:
        if embedding is None:
            raise Fault("word_embedding needs transformapply and its argument 'embedding'")
        if len(embedding) < self.coder.size:
            raise Fault(
                f"column '{self.plan.name}' has {count_of(self.coder.size, 'word')}, "
                f"but the embedding has {count_of(len(embedding), 'row')}"
            )
        require_matrix(len(codes), embedding.shape[1])
        made, known = np.zeros((len(codes), embedding.shape[1])), ~np.isnan(codes)
        made[known] = embedding[codes[known].astype(np.intp) - 1]
        return made

    def decode(self, block: Matrix) -> Column:
        if self.plan.method in ("bag_of_words", "word_embedding"):
            raise Fault(f"{self.plan.method} cannot be undone, as column '{self.plan.name}' needs")
        if not self.plan.dummycode:
            return self.coder.decode(dense(block)[:, 0])
        codes = _first_marked(block)
        column = self.coder.decode(codes)
        if isinstance(self.coder, Hash):
            return convert(column.without(np.isnan(codes)), CellType.STRING)
        return column


def _first_marked(block: Matrix) -> Dense:
    """For each row the first column, from 1, that is not zero; NaN if there is none."""
    if not is_sparse(block):
        marks = np.column_stack([np.zeros(len(block), bool), block != 0]).argmax(axis=1)
        return np.where(marks, marks, np.nan)
    block = block.tocsr()
    return np.where(
        np.diff(block.indptr), np.append(block.indices, 0)[block.indptr[:-1]] + 1, np.nan
    )


def _cells(spec: Spec, plan: Plan, column: Column) -> Column:
    if plan.impute:
        column = column.without(column.missing)
    type = CODERS[plan.method].reads or column.type
    return convert_named(column, type, plan.name, _TEXT_HELP, spec.warn)


def _imputed(plan: Plan, column: Column, cells: Column) -> str | None:
    if plan.impute in (None, "constant"):
        return plan.constant or None
    present = ~cells.missing
    if not present.any():
        raise Fault(
            f"column '{plan.name}' has no value from which to take a {plan.impute}",
            "impute it with a constant",
        )
    if plan.impute == "global_mean":
        return double_text(float(cells.values[present].mean()))
    codes, words = convert(column.take(present), CellType.STRING).coded()
    counts: Counter[str] = Counter()
    for word, count in zip(words.tolist(), np.bincount(codes).tolist(), strict=True):
        counts[word] += count
    # Of equally frequent values, this is the one that SystemDS meets first.
    return max(hash_table_order(list(counts)), key=counts.__getitem__)


def _kept_rows(frame: Frame, spec: Spec) -> Dense | slice:
    gaps = [
        column.missing | _cells(spec, plan, column).gaps
        for plan, column in zip(spec.plans, frame.columns, strict=True)
        if plan.omit
    ]
    return np.flatnonzero(~np.any(gaps, axis=0)) if gaps else slice(None)


def _passed_through(spec: Spec, plan: Plan, column: Column, kept: Dense | slice) -> Dense:
    return column_numbers(column, plan.name, _TEXT_HELP, spec.warn)[kept]


def encode(
    frame: Frame,
    spec: Spec,
    evaluate: Evaluate,
    meta: Frame | None = None,
    embedding: Dense | None = None,
) -> tuple[Matrix, list[ColumnTransform]]:
    """With what `meta` holds, or else with what is learnt from all rows, omitted ones included."""
    if meta is not None and frame.names != meta.names and sorted(frame.names) == sorted(meta.names):
        spec.warn("the frame has the metadata's columns in another order, which the result follows")
    kept = _kept_rows(frame, spec)
    rows = frame.shape[0] if isinstance(kept, slice) else len(kept)
    transforms, parts = [], []
    for col, (plan, column) in enumerate(zip(spec.plans, frame.columns, strict=True)):
        part: Block | Matrix
        if plan.method or plan.impute:
            cells = _cells(spec, plan, column)
            made = _transform(spec, col, column, cells, meta)
            part = made.encode(cells.take(kept), embedding)
        else:
            made = ColumnTransform(plan, Coder(), None)
            part = Block(partial(_passed_through, spec, plan, column, kept))
        transforms.append(made)
        parts.append(_called(evaluate, plan, assemble([part], rows)) if plan.udf else part)
    return assemble(parts, rows), transforms


def _transform(
    spec: Spec, col: int, column: Column, cells: Column, meta: Frame | None
) -> ColumnTransform:
    plan = spec.plans[col]
    if meta is None:
        imputed = _imputed(plan, column, cells)
        return ColumnTransform(plan, CODERS[plan.method].learn(plan, cells, imputed), imputed)
    made = ColumnTransform.load(plan, meta, _place_in(meta, spec, col))
    if isinstance(made.coder, Recode) and column.words is None:
        made.coder.add_spellings(column.type)
    return made


def _called(evaluate: Evaluate, plan: Plan, X: Matrix) -> Matrix:
    assert plan.udf
    made = evaluate(plan.udf, X)
    if made is None or kind_of(made) != Kind.MATRIX or made.shape != X.shape:
        raise Fault(
            f"the udf {plan.udf} must give a {size_text(X.shape)} matrix for column '{plan.name}', "
            "like the one that it is given"
        )
    return made


def _place_in(meta: Frame, spec: Spec, col: int) -> int:
    """By name where the spec goes by names, unless the metadata has lost them in a file."""
    name = spec.plans[col].name
    if not spec.by_ids and name in meta.names:
        return meta.names.index(name)
    is_by_position = spec.by_ids or (meta.has_default_names and meta.shape[1] == len(spec.plans))
    if is_by_position and col < meta.shape[1]:
        return col
    raise Fault(
        f"the metadata has nothing for column {col + 1}, '{name}'",
        f"its columns are {', '.join(meta.names[:20])}",
    )


def metadata(transforms: Sequence[ColumnTransform]) -> Frame:
    entries = [transform.coder.entries() for transform in transforms]
    rows = np.arange(max(map(len, entries), default=0))
    return Frame(
        (Column.of_codes(np.where(rows < len(texts), rows, -1), texts) for texts in entries),
        (transform.plan.name for transform in transforms),
        (Learnt(_distinct(transform.coder), transform.imputed) for transform in transforms),
    )


def _distinct(coder: Coder) -> int:
    return -1 if type(coder) in (Coder, Hash) else coder.size


def layout(spec: Spec, meta: Frame) -> Iterator[tuple[ColumnTransform, range]]:
    """Each column of the metadata, with the columns of the encoded matrix that come from it."""
    first = 0
    for col, plan in enumerate(spec.plans):
        # What fills the gaps matters to encoding alone.
        transform = ColumnTransform.load(replace(plan, impute=None), meta, col)
        yield transform, range(first, first + transform.width)
        first += transform.width


def decode(X: Matrix, spec: Spec, meta: Frame) -> Frame:
    """The leading columns of the original frame: as many as `X` holds."""
    places = list(layout(spec, meta))
    ends = [0, *(cols.stop for _, cols in places)]
    if X.shape[1] not in ends:
        raise Fault(
            f"the matrix has {count_of(X.shape[1], 'column')}, "
            f"but this spec and metadata encode to {ends[-1]}"
        )
    X = X.tocsc() if is_sparse(X) else X
    columns = [
        transform.decode(X[:, cols.start : cols.stop])
        for transform, cols in places
        if cols.stop <= X.shape[1]
    ]
    return Frame(columns, meta.names[: len(columns)], rows=X.shape[0])
