"""What can be known of a value before the run."""

from __future__ import annotations

from enum import IntFlag
from typing import Any, NamedTuple, TypeAlias

Scalar: TypeAlias = int | float | bool | str
ConstantValue: TypeAlias = Scalar | tuple[Scalar, ...]
Shape: TypeAlias = tuple[int, int]

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
#: The index that takes every row or column: a range with both ends left out.
WHOLE_RANGE: Any = (None, None)
#: A smaller product is computed in full, whatever masks it.
FEWEST_CELLS_TO_MASK = 2**20


class Kind(IntFlag):
    """A set of the kinds that a value may have."""

    INT = 1
    DOUBLE = 2
    BOOLEAN = 4
    STRING = 8
    MATRIX = 16
    FRAME = 32
    LIST = 64
    BRACKETS = 128  # [1, 2], which exists only as an argument
    UNDEFINED = 256  # a variable that the path taken did not assign

    NUMBER = INT | DOUBLE | BOOLEAN
    SCALAR = NUMBER | STRING
    ANY = SCALAR | MATRIX | FRAME | LIST

    def within(self, other: Kind) -> bool:
        return self._value_ & ~other._value_ == 0

    def overlaps(self, other: Kind) -> bool:
        return self._value_ & other._value_ != 0

    def describe(self) -> str:
        """In words, such as "a matrix or a number"."""
        words, left = [], self._value_
        for kinds, word in _WORDS:
            if left & kinds == kinds:
                words.append(word)
                left &= ~int(kinds)
        return " or ".join(words) or "nothing"


_WORDS = (
    (Kind.MATRIX, "a matrix"),
    (Kind.FRAME, "a frame"),
    (Kind.LIST, "a list"),
    (Kind.SCALAR, "a scalar"),
    (Kind.NUMBER, "a number"),
    (Kind.INT | Kind.DOUBLE, "a number"),
    (Kind.INT, "an int"),
    (Kind.DOUBLE, "a double"),
    (Kind.BOOLEAN, "a boolean"),
    (Kind.STRING, "a string"),
    (Kind.BRACKETS, "values in brackets"),
)
SCALAR_KINDS = {int: Kind.INT, float: Kind.DOUBLE, bool: Kind.BOOLEAN, str: Kind.STRING}
PYTHON_TYPES: dict[Kind, type] = {kind: made for made, kind in SCALAR_KINDS.items()}
INT_OR_DOUBLE = Kind.INT | Kind.DOUBLE


class Type(NamedTuple):
    """The kinds that a value may have; its shape and its value, each None unless certain."""

    kind: Kind
    shape: Shape | None = None
    constant: ConstantValue | None = None

    @staticmethod
    def of_constant(value: ConstantValue) -> Type:
        kind = Kind.BRACKETS if type(value) is tuple else SCALAR_KINDS[type(value)]
        return Type(kind, None, value)

    def same_as(self, other: Type) -> bool:
        # repr tells 0.0 from -0.0 and 1 from 1.0, and finds NaN equal to itself.
        return self is other or (
            self[:2] == other[:2] and repr(self.constant) == repr(other.constant)
        )

    def join(self, other: Type) -> Type:
        """What holds of a value that may be either."""
        if self.same_as(other) or not other.kind:
            return self
        if not self.kind:
            return other
        return Type(self.kind | other.kind, self.shape if self.shape == other.shape else None)

    def of_gradient(self) -> Type:
        """A matrix or a list has a gradient like itself, and anything else a double."""
        containers = self.kind & (Kind.MATRIX | Kind.LIST)
        return self if self.kind == containers else Type(containers | Kind.DOUBLE)

    def describe(self) -> str:
        if self.shape and self.kind in (Kind.MATRIX, Kind.FRAME):
            return f"a {size_text(self.shape)} {str(self.kind.name).lower()}"
        return self.kind.describe()


#: The type of what no path has assigned yet.
NOTHING = Type(Kind(0))


def cut_to_int(number: float) -> int:
    """Towards zero, as Java does: NaN is 0, and what is too large is the largest int."""
    if INT_MIN < number < INT_MAX:
        return int(number)
    return 0 if number != number else INT_MAX if number > 0 else INT_MIN


def size_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
