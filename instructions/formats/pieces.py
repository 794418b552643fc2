"""Reading and writing a large matrix in pieces of rows, each on a worker of a cluster.

A format that can be read so has `read_in_pieces(source, readers)`, which gives None to decline. One
that can be written so has `write_piece(X, place, stream, options)`: its pieces, one after the
other, are a file, unless `PIECES_STAY_APART`. If it has `rows_of_band(options)`, each piece starts
at a multiple of that.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...lang.types import Shape
from ..values import Matrix

if TYPE_CHECKING:
    from .catalog import Format
    from .options import Options


class Readers(Protocol):
    def spans(self, rows: int, nbytes: float, multiple: int = 1) -> list[tuple[int, int]] | None:
        """The rows of each piece of a matrix of this size, or None if it is small."""

    def ask(self, function: Callable[..., Any], pieces: Sequence[Any]) -> list[Any]:
        """`function(source, piece)` for each piece."""

    def read(self, function: Callable[..., Any], pieces: Sequence[Any]) -> tuple[Matrix, list[Any]]:
        """As `ask`, for a function that gives a piece's rows and facts about them. The rows stay
        on the workers, as one matrix."""


class Place(NamedTuple):
    """Where a piece lies."""

    top: int
    whole: Shape


class Remote(ABC):
    """A matrix on a cluster that is to be written."""

    @abstractmethod
    def write(self, path: Path, format: Format, options: Options) -> dict[str, Any] | None:
        """Have the workers write it, and give its size and the format's keys for the sidecar.
        None if they cannot write this format."""

    @abstractmethod
    def collected(self) -> Matrix: ...
