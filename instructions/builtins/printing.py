"""Values as text. What only some values need is imported late, as nearly every script prints."""

from __future__ import annotations

from dataclasses import dataclass

from ...lang.types import Kind, Scalar
from ..registry import builtin
from ..session import Session
from ..sparsity import csr, dense
from ..spelling import scalar_text
from ..values import ListValue, Matrix, Value, kind_of


@dataclass(frozen=True)
class _Layout:
    rows: int = 100
    cols: int = 100
    decimal: int = 3
    sparse: bool = False
    sep: str = " "
    linesep: str = "\n"

    def text(self, value: Value) -> str:
        kind = kind_of(value)
        if kind == Kind.MATRIX:
            return self._matrix(value)
        if kind == Kind.FRAME:
            from ..frames.text import frame_text

            return frame_text(value, self.rows, self.cols, self.decimal, self.sep, self.linesep)
        return self._list(value) if kind == Kind.LIST else scalar_text(value)

    def _list(self, items: ListValue) -> str:
        titles = {Kind.MATRIX: "\nMatrix:\n", Kind.FRAME: "\n"}
        parts = (titles.get(kind_of(item), "") + self.text(item) for item in items.items)
        return f"List containing:\n[{', '.join(parts)}]"

    def _matrix(self, X: Matrix) -> str:
        from ..java.formats import fixed_text

        def number(value: float) -> str:
            return fixed_text(value + 0.0, self.decimal)  # A sparse matrix has no -0.0.

        shown = X[: self.rows if self.rows >= 0 else None, : self.cols if self.cols >= 0 else None]
        lines: list[tuple[str, ...]]
        if self.sparse:
            cells = csr(shown).tocoo()
            places = zip(cells.row + 1, cells.col + 1, cells.data.tolist(), strict=True)
            lines = [(str(row), str(col), number(value)) for row, col, value in places]
        else:
            lines = [tuple(map(number, row)) for row in dense(shown).tolist()]
        return "".join(self.sep.join(line) + self.linesep for line in lines)


@builtin(
    "toString(any target, int rows = 100, int cols = 100, int decimal = 3, boolean sparse = FALSE, "
    'string sep = " ", string linesep = "\\n") -> string',
    example="toString(X, rows=2, decimal=1)",
)
def to_string(
    target: Value, rows: int, cols: int, decimal: int, sparse: bool, sep: str, linesep: str
) -> str:
    """The first `rows` and `cols` as text, or all where that is negative. With `sparse`, a line for
    each cell that is not zero."""
    return _Layout(rows, cols, min(decimal, 400), sparse, sep, linesep).text(target)


@builtin("print(any value)", pure=False, example='print("rows: " + nrow(X))')
def print_value(session: Session, value: Value) -> None:
    """Write a line. A matrix, a frame or a list is written as `toString` gives it."""
    session.print(value if type(value) is str else _Layout().text(value))


@builtin(
    "print(string format, scalar value, scalar... more)",
    pure=False,
    example='print("%d: %.2f", 7, 0.5)',
)
def print_formatted(session: Session, template: str, *values: Scalar) -> None:
    """Write a line in a format of Java's `printf`."""
    from ..java.formats import java_format

    session.print(java_format(template, values))


to_string.sparse(to_string.kernel)
print_value.sparse(print_value.kernel)
