"""A value to a file and its sidecar."""

from __future__ import annotations

import gzip
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, cast

from ...lang.errors import Fault
from ...lang.types import Kind
from ..frames.frame import Frame
from ..session import Session
from ..values import ListValue, Value, kind_of
from . import atomic
from .assembly import count_non_zeros
from .catalog import FORMATS, Format, format_by_extension, format_named
from .options import SIDECAR_SUFFIX, Options, schema_text
from .pieces import Remote
from .scalars import write_scalar
from .source import extension_of, local_path

# What Hadoop and Spark put in a folder of parts.
_PART_NAME = re.compile(r"part-.*|\d+-[mr]-\d+|_SUCCESS|\..*\.crc")
_MATRIX = {"data_type": "matrix", "value_type": "double"}
_STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")
_OWN_OUTPUTS = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def write_value(
    value: Value, path: str, options: Options, session: Session, *, with_sidecar: bool = True
) -> None:
    session.require_io(f"write {path}")
    target = Path(local_path(path))
    if options.format:
        format = format_named(options.format, path)
    else:
        format = format_by_extension(path) or FORMATS["text"]
        if extension_of(path) == ".tsv":
            options = replace(options, sep=options.sep or "\t")
    try:
        if _is_stream(target):
            _write_file(value, target, format, options)
            return
        _require_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(target) as staged:
            (_write_pair if with_sidecar else _write_file)(value, staged, format, options)
    except Fault as fault:
        raise Fault(f"cannot write {path}: {fault.message}", fault.help) from None
    except (OSError, UnicodeError) as error:
        raise Fault(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device cannot be replaced, and has no sidecar."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or os.path.dirname(os.path.abspath(path)) in _STREAM_FOLDERS


def _require_replaceable(path: Path) -> None:
    if path.name in ("", "..") or (path.is_dir() and not _is_data_folder(path)):
        raise Fault("it is a folder that holds other files", "name a file inside it")
    if path.exists() and not os.access(path, os.W_OK):
        raise Fault("the file is read-only")


def _is_data_folder(folder: Path) -> bool:
    def is_item(name: str) -> bool:
        has_sidecar = os.path.exists(f"{folder}{SIDECAR_SUFFIX}")
        return has_sidecar and name.partition("_")[0].isdigit()

    return all(_PART_NAME.fullmatch(name) or is_item(name) for name in os.listdir(folder))


def _write_pair(value: Value, path: Path, format: Format, options: Options) -> None:
    facts: dict[str, Any] | None
    if isinstance(value, ListValue) and not format.holds.overlaps(Kind.LIST):
        facts = _write_folder(value, path, format, options)
    else:
        facts = _write_file(value, path, format, options)
    if facts is not None:
        facts["description"] = options.description
        facts = {key: fact for key, fact in facts.items() if fact is not None}
        Path(f"{path}{SIDECAR_SUFFIX}").write_bytes(json.dumps(facts, indent=4).encode() + b"\n")


def _write_folder(value: ListValue, path: Path, format: Format, options: Options) -> dict[str, Any]:
    path.mkdir()
    for position, item in enumerate(value.items):
        name = value.names[position] if value.names else "null"
        if re.search(rf"[/\\\0]|{re.escape(SIDECAR_SUFFIX)}\Z", name):
            raise Fault(f"the item '{name}' of a list cannot have a file of that name")
        _write_pair(item, path / f"{position}_{name}", format, options)
    size = {"rows": len(value.items), "cols": 1}
    return {"data_type": "list", "value_type": "unknown", **size, "format": format.name}


def _write_file(
    value: Value, path: Path, format: Format, options: Options
) -> dict[str, Any] | None:
    """Gives what the sidecar must say, or None if the file speaks for itself."""
    if isinstance(value, Remote):
        if not _is_stream(path) and (facts := value.write(path, format, options)):
            size = {key: facts.pop(key) for key in ("rows", "cols", "nnz")}
            facts = {**_MATRIX, **size, "format": format.name, **facts}
            return facts if format.has_sidecar else None
        value = value.collected()
    kind = kind_of(value)
    is_held = kind.overlaps(format.holds)
    if not is_held and not kind.within(Kind.SCALAR):
        raise Fault(f"a file of format {format.name} cannot hold {kind.describe()}")
    with created(path) as stream:
        if not is_held:
            return write_scalar(value, stream)
        facts = format.load().write(value, stream, options)
    return {**_facts_of(value), "format": format.name, **facts} if format.has_sidecar else None


@contextmanager
def created(path: Path) -> Iterator[BinaryIO]:
    # Opened by its name, a file that the output is redirected to would be emptied.
    descriptor = _OWN_OUTPUTS.get(str(path))
    if descriptor and sys.stdout:
        sys.stdout.flush()
    with open(descriptor or path, "wb", closefd=not descriptor) as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield stream


def _facts_of(value: Value) -> dict[str, Any]:
    size = {"rows": value.shape[0], "cols": value.shape[1]}
    if isinstance(value, Frame):
        return {"data_type": "frame", "schema": schema_text(value.types), **size}
    return {**_MATRIX, **size, "nnz": count_non_zeros(value)}
