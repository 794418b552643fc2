"""Reading and writing files. The formats are imported only when a script uses one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...lang.gradients.rules import FLAT
from ...lang.types import Kind, Type
from ..registry import Builtin, builtin
from ..session import Session
from ..values import Value

if TYPE_CHECKING:
    from ..formats.options import Options

_READ_OPTIONS = (
    "string data_type",
    "string value_type",
    "string format",
    "number rows",
    "number cols",
    "number nnz",
    "number rows_in_block",
    "number cols_in_block",
    "string schema",
    "boolean|string header",
    "string sep",
    "string indSep",
    "boolean|string fill",
    "double|string default",
    "scalars|string naStrings",
    "string decimal",
    "string encoding",
    "boolean keep_quotes",
    "string name",
    "string description",
)
_WRITE_OPTIONS = (
    "string format",
    "boolean|string header",
    "string sep",
    "string indSep",
    "boolean|string sparse",
    "boolean escape_formulas",
    "number rows_in_block",
    "number cols_in_block",
    "string description",
)
_KINDS = {"matrix": Kind.MATRIX, "frame": Kind.FRAME, "list": Kind.LIST, "scalar": Kind.SCALAR}
_SCALAR_KINDS = {
    "double": Kind.DOUBLE,
    "int": Kind.INT,
    "boolean": Kind.BOOLEAN,
    "string": Kind.STRING,
}


def _optional(options: Sequence[str]) -> str:
    return ", ".join(f"{option} = none" for option in options)


def options_of(record: Builtin, values: Sequence[Any], origin: str) -> Options:
    from ..formats.options import Options

    names = [parameter.name for parameter in record.parameters]
    return Options.of(dict(zip(names[-len(values) :], values, strict=True)), origin)


def _type_read(path: Type, data_type: Type, value_type: Type, *others: Type) -> Type:
    """Without `data_type` a sidecar may name any kind."""
    kind = _KINDS.get(str(data_type.constant), Kind.ANY)
    return Type(_SCALAR_KINDS.get(str(value_type.constant), kind) if kind == Kind.SCALAR else kind)


@builtin(
    f"read(string path, {_optional(_READ_OPTIONS)}) -> any",
    infer=_type_read,
    pure=False,
    fresh=True,
    gradient=FLAT,
)
def read(session: Session, path: str, *options: Any) -> Value:
    """The matrix, frame, scalar or list in a file. What the arguments leave out comes from the
    sidecar `PATH.mtd`, or else from the file's name and content."""
    from ..formats.reading import read_value

    return read_value(path, options_of(read, options, f"reading {path}"), session)


@builtin(f"write(any X, string path, {_optional(_WRITE_OPTIONS)})", pure=False)
def write(session: Session, X: Value, path: str, *options: Any) -> None:
    """Saves a value, replacing the file and its sidecar `PATH.mtd` together or not at all.
    Without `format` the extension decides, and else the format is `text`."""
    from ..formats.writing import write_value

    write_value(X, path, options_of(write, options, f"writing {path}"), session)


write.sparse(write.kernel)
