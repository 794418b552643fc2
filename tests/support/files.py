"""`read` and `write` called as a script calls them, without the cost of compiling one."""

from dataclasses import dataclass, field

import numpy as np

from dmlrt.instructions.builtins import files
from dmlrt.instructions.frames.frame import Frame
from dmlrt.instructions.native.policy import Policy
from dmlrt.instructions.sparsity import dense
from dmlrt.instructions.values import ListValue, kind_of
from dmlrt.lang.types import Kind


@dataclass
class Listener:
    """A session that keeps its warnings."""

    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    threads: int = 1
    warnings: list = field(default_factory=list)
    native: Policy = field(default_factory=lambda: Policy("never"))

    def warn(self, text):
        self.warnings.append(text)

    def require_io(self, action):
        pass


def _call(record, session, given, options):
    names = [parameter.name for parameter in record.parameters[len(given) :]]
    assert options.keys() <= set(names)
    with np.errstate(all="ignore"):
        return record.kernel(session or Listener(), *given, *map(options.get, names))


def read(path, session=None, **options):
    return _call(files.read, session, [str(path)], options)


def write(value, path, session=None, **options):
    _call(files.write, session, [value, str(path)], options)


def rows_of(frame):
    return [list(row) for row in zip(*(column.cells() for column in frame.columns), strict=True)]


def contents(value):
    """Everything about a value, in a form that `==` compares exactly and NaN does not upset."""
    if isinstance(value, Frame):
        return value.shape, value.names, value.types, value.learnt, repr(rows_of(value))
    if isinstance(value, ListValue):
        return value.names, [contents(item) for item in value.items]
    if kind_of(value) == Kind.MATRIX:
        return value.shape, repr((dense(value) + 0.0).tolist())
    return repr(value)
