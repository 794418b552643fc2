"""Syntax trees that are kept on disk, because parsing takes longer than many scripts do: those of
library files, and of the script that the command line runs."""

from __future__ import annotations

import contextlib
import functools
import pickle
from pathlib import Path

from ..gpu import disk_cache
from ..lang import parser, syntax
from ..lang.errors import Source

_SECTION = "trees"


def parsed(source: Source) -> syntax.Script:
    key = _version_of_parser() + ascii(source.text)  # a command line may hold lone surrogates
    if stored := disk_cache.read(_SECTION, key):
        return pickle.loads(stored)
    tree = parser.parse(source)
    with contextlib.suppress(RecursionError):  # too deep a tree is parsed again
        disk_cache.write(_SECTION, key, pickle.dumps(tree))
    return tree


@functools.cache
def _version_of_parser() -> str:
    names = "dml.lark", "escapes.py", "lalr.py", "syntax.py", "tree_builder.py", "types.py"
    return disk_cache.key_of_files(Path(parser.__file__).with_name(name) for name in names)
