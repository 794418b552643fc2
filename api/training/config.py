"""A config, from its file or a dict to checked values, and errors that point back into it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..lang.errors import Diagnostic, DMLError, Source, Span, error_at
from ..runtime.config_files import is_xml, read_settings
from ..runtime.setting_records import SETTINGS
from ..runtime.toml_places import KeyPath, key_places
from .declarations import Json, Problem, Typed, key_text
from .keys import CONFIG, TRAIN_KEYS

_MOST_PROBLEMS_SHOWN = 10
# A bare `seed` is far more likely to be meant as train.seed.
_RUNTIME_WORDS = {key.partition(".")[0] for key in SETTINGS} - {"seed"}


class TrainingConfig:
    """`values` has the defaults filled in. Fitting it to the data fills in the rest."""

    def __init__(
        self,
        given: Mapping[str, Any] | str | os.PathLike[str],
        overrides: Sequence[tuple[str, Any]] = (),
    ) -> None:
        self._source: Source | None = None
        self._overridden: list[KeyPath] = []
        self.folder = Path()
        if isinstance(given, str | os.PathLike):
            self.folder = Path(given).parent
            given, self._source = read_settings(given)
            if is_xml(self._source):
                raise error_at(None, f"{self._source.name} is XML, but a training config is TOML")
        elif not isinstance(given, Mapping):
            raise TypeError(f"a config is the path of a file or a dict, not {type(given).__name__}")
        for key, value in overrides:
            self._overridden.append(path := _path_of(key))
            given = _with_value(given, path, value, key)
        problems: list[Problem] = []
        self.values: Json = CONFIG.check(given, (), problems)
        if problems:
            raise self._error(problems)
        self.values["train"].setdefault("seed", self.values["runtime"].get("seed", 0) % 2**32)

    def file(self, *path: str | int) -> str:
        """The file that a key names. One from `--set` is relative to the working folder."""
        value: Any = self.values
        for key in path:
            value = value[key]
        is_as_given = self._is_overridden(path) or "://" in value
        return value if is_as_given else os.path.join(self.folder, value).removeprefix("./")

    @contextmanager
    def placing_problems(self) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            raise self._error([problem]) from None

    def _is_overridden(self, path: KeyPath) -> bool:
        return any(path[: len(each)] == each for each in self._overridden)

    def _error(self, problems: Sequence[Problem]) -> DMLError:
        places = key_places(self._source) if self._source else {}

        def place(problem: Problem) -> Span | None:
            path = problem.path
            if self._is_overridden(path):
                return None
            known = (path[:length] for length in range(len(path), 0, -1))
            return next((places[each] for each in known if each in places), None)

        def position(problem: Problem) -> int:
            return span.start if (span := place(problem)) else 0

        first, *others = sorted(problems, key=position)
        notes = []
        if self._is_overridden(first.path):
            notes.append(f"in --set {key_text(first.path)}")
        elif place(first) is None and self._source:
            notes.append(f"in {self._source.name}")
        for other in others[:_MOST_PROBLEMS_SHOWN]:
            line = f" on line {span.line}" if (span := place(other)) else ""
            notes.append(f"also{line}: {'; '.join(filter(None, (other.message, other.help)))}")
        return DMLError(Diagnostic(first.message, place(first), first.help, tuple(notes)))


def _path_of(key: str) -> KeyPath:
    parts = re.sub(r"\[(\d+)\]", r".\1", key).split(".")
    if parts[0] in _RUNTIME_WORDS:
        parts.insert(0, "runtime")
    return tuple(int(part) - 1 if re.fullmatch("[0-9]{1,9}", part) else part for part in parts)


def _with_value(holder: Any, path: KeyPath, value: Any, key: str) -> Any:
    """A copy of `holder` with the value at the end of the path."""
    if not path:
        return value
    first, rest = path[0], path[1:]
    if isinstance(first, int):
        if not isinstance(holder, list) or not 0 <= first < len(holder):
            raise error_at(None, f"--set {key}: there is no item {first + 1}", "they count from 1")
        return [*holder[:first], _with_value(holder[first], rest, value, key), *holder[first + 1 :]]
    if not isinstance(holder, Mapping):
        holder = {"type": holder} if isinstance(holder, str) else {}
    declared = TRAIN_KEYS.get(first)
    inner = holder.get(first, declared.default if isinstance(declared, Typed) else None)
    return {**holder, first: _with_value(inner, rest, value, key)}
