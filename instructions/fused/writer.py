"""Collects the text of a kernel, and the numbers that are passed to it on every call.

In the text, `x3` is the input or output at place 3, `m3` its block, `v3_0` its cells in stage 0,
`s3` its sums, and `a3` and `b3` the state of its fold. Sizes and constants are parameters where
that costs little, so that one kernel serves many shapes and scripts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .layout import Layout
from .nodes import widest_fixed, width_of


class Writer:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.group = layout.group
        self.settings: dict[str, float] = {}
        self._lines: list[str] = []
        self._indent = "    "
        self._helpers: dict[str, str] = {}
        self._widths: dict[int, str] = {}

    def text(self, parameters: list[str]) -> str:
        settings = [f"{k}: {'int' if type(v) is int else 'Real'}" for k, v in self.settings.items()]
        head = f"def kernel({', '.join(parameters + settings)}) -> int:"
        helpers = [f"def {name}{rest}" for rest, name in self._helpers.items()]
        return "\n".join([*helpers, head, *self._lines])

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def under(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self._indent += "    "
        yield
        self._indent = self._indent[4:]

    def helper(self, arity: int, expression: str) -> str:
        """The name of a function of `a`, `b` and `c`."""
        rest = f"({', '.join('abc'[:arity])}): return {expression}"
        return self._helpers.setdefault(rest, f"f{len(self._helpers)}")

    def setting(self, value: float) -> str:
        name = f"k{len(self.settings)}"
        self.settings[name] = value
        return name

    def width(self, cols: int) -> str:
        if cols not in self._widths:
            is_fixed = cols <= widest_fixed(self.group)
            self._widths[cols] = str(cols) if is_fixed else self.setting(cols)
        return self._widths[cols]

    def down(self, place: int) -> str:
        """The distance between the rows of a block."""
        cols = width_of(self.group, place)
        is_strided = self.layout.strided and place < len(self.group.inputs) and cols > 1
        return f"down{place}" if is_strided else self.width(cols)

    def has_rows(self, place: int) -> bool:
        """Whether the value has a row for each of the group's, and so is read by blocks."""
        return (self.group.shape_of(place) or (0, 0))[0] == self.group.rows
