"""The builtins by name. A module that declares some is imported when one of them is asked for.

Which module has which names is found by importing them all once, and kept on disk.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from ..gpu import disk_cache

R = TypeVar("R")


class Table(Mapping[str, Sequence[R]], Generic[R]):
    def __init__(self, package: str) -> None:
        self._package = package
        self._declared: dict[str, list[tuple[str, R]]] = {}
        self._complete: dict[str, list[R]] = {}

    def declare(self, name: str, record: R) -> None:
        """Add a form of a name, on behalf of the module that is being imported."""
        frame = sys._getframe()
        while frame.f_code.co_name != "<module>" and frame.f_back:
            frame = frame.f_back
        self._declared.setdefault(name, []).append((frame.f_globals["__name__"], record))

    def __getitem__(self, name: str) -> Sequence[R]:
        if name not in self._complete:
            for module in self._index[name]:
                importlib.import_module(module)
            # The order of the forms must not depend on what a script happened to use first.
            forms = sorted(self._declared[name], key=lambda each: each[0])
            self._complete[name] = [record for _, record in forms]
        return self._complete[name]

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        folder = importlib.import_module(self._package).__path__[0]
        files = sorted(name for name in os.listdir(folder) if name.endswith(".py"))
        key = disk_cache.key_of_files(os.path.join(folder, name) for name in files)
        if stored := disk_cache.read("builtins", key):
            return json.loads(stored)
        for name in files:
            importlib.import_module(f"{self._package}.{name[:-3]}".removesuffix(".__init__"))
        index = {
            name: sorted({module for module, _ in forms})
            for name, forms in sorted(self._declared.items())
        }
        disk_cache.write("builtins", key, json.dumps(index).encode())
        return index
