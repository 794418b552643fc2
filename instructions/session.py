"""What a kernel may know of the run, and of the place that calls it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from .native.policy import Policy

#: As the `seed` of a builtin, it asks for `Session.next_seed`.
NO_SEED = -1


class Closeable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closeable)


class Team(Closeable, Protocol):
    """Members that work side by side: threads, or the workers of a cluster."""

    def each(self, work: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        """`work(session, *arguments)` for each call, by the member in that place. `work` is a
        function of a module. A large matrix among the arguments reaches a member only once."""


class Session(Protocol):
    """One run of a script."""

    dtype: np.dtype[Any]
    threads: int
    #: Says when to use a compiled kernel.
    native: Policy

    def print(self, text: str) -> None:
        """Write a line of the script's output."""

    def warn(self, text: str) -> None:
        """Tell the user something on standard error, once for each text."""

    def next_seed(self) -> int:
        """A new seed of 63 bits. The setting `seed` makes the series repeat."""

    def kept(self, make: Callable[[], C]) -> C:
        """The run's one object from `make`. It is made at first use and closed at the end."""

    def call(self, name: str, *arguments: Any) -> Any:
        """Call another builtin, on whichever device suits its arguments."""

    def evaluate(self, name: str, argument: Any) -> Any:
        """The first result, on the host, of any function that `eval` would find by this name."""

    def call_function(self, name: str, offered: Mapping[str, Any]) -> tuple[Any, ...]:
        """The results of a script's function, which is given those arguments that it declares."""

    def team(self, holdings: Sequence[Any]) -> Team:
        """A team with a member for each of these values, which that member will work on."""

    def require_io(self, action: str) -> None:
        """Raise `Fault` if the settings deny files to the script."""


@dataclass(frozen=True)
class Site:
    """One call in a script's text."""

    #: Each argument's name as written, or None.
    names: Sequence[str | None]
    #: For each result, whether anything reads it. A kernel may give None for the others.
    wanted: Sequence[bool]
    #: Whether a call of the named builtin may run after this one.
    followed_by: Callable[[str], bool]
