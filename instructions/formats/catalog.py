"""The formats, and how a file's name and first bytes tell which it is.

Each has a module here, imported on first use, with `read(source)` and `write(value, stream,
options)`. `write` gives the keys that the sidecar needs beyond the size and the types.
"""

from __future__ import annotations

import importlib
import re
from types import ModuleType
from typing import NamedTuple

from ...lang.errors import Fault, hint_among
from ...lang.types import Kind
from .lines import all_blocks
from .source import Source, extension_of

_TABLES = Kind.MATRIX | Kind.FRAME


class Format(NamedTuple):
    name: str
    module: str
    holds: Kind
    extensions: tuple[str, ...]
    magic: re.Pattern[bytes] | None = None
    has_sidecar: bool = True

    def load(self) -> ModuleType:
        try:
            return importlib.import_module(f".{self.module}", __package__)
        except ImportError as error:
            if not (error.name or "").startswith("pyarrow"):
                raise
            raise Fault(
                f"the format {self.name} needs pyarrow, which is not installed",
                "pip install pyarrow",
            ) from None


def _starts(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


FORMATS = {
    format.name: format
    for format in (
        Format("csv", "csv", _TABLES, (".csv", ".tsv")),
        Format("text", "cell_list", _TABLES, (".ijv",)),
        Format("mm", "matrix_market", Kind.MATRIX, (".mtx", ".mm"), None, False),
        Format("libsvm", "libsvm", Kind.MATRIX, (".libsvm", ".svm")),
        Format("binary", "binary", _TABLES, (".bin",), _starts(rb"SEQ\x06")),
        Format("npy", "npy", Kind.MATRIX | Kind.NUMBER, (".npy",), _starts(rb"\x93NUMPY"), False),
        Format(
            "npz",
            "npz",
            Kind.MATRIX | Kind.LIST,
            (".npz",),
            _starts(rb"PK\x03\x04.{26}[^\0]*?\.npy|PK\x05\x06"),
            False,
        ),
        Format("parquet", "parquet", _TABLES, (".parquet",), _starts(rb"PAR1[\x15&]"), False),
        Format(
            "safetensors",
            "safetensors",
            Kind.MATRIX | Kind.LIST,
            (".safetensors",),
            _starts(rb".{4}\0{4}\{"),
            False,
        ),
    )
}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x89HDF": "an HDF5 file",
    b"%PDF-": "a PDF document",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x80\x04\x95": "a Python pickle, which is never loaded",
    b"\x80\x05\x95": "a Python pickle, which is never loaded",
}
_CELL_LINE = re.compile(r"\s*\d+[ \t]+\d+[ \t]+\S.*")
_FEATURE_LINE = re.compile(r"\s*[-+.\w]+([ \t,]+\d+:[-+.\w]+)+\s*")


def format_named(name: str, path: str) -> Format:
    if name not in FORMATS:
        raise Fault(f"{path}: the format {name!r} is not supported", hint_among(name, FORMATS))
    return FORMATS[name]


def format_by_extension(path: str) -> Format | None:
    extension = extension_of(path)
    return next((format for format in FORMATS.values() if extension in format.extensions), None)


def format_of(source: Source) -> Format:
    """As the options say, or else the content and the name."""
    stated = format_named(source.options.format, source.path) if source.options.format else None
    start = source.parts[0].start(512)
    shown = next((f for f in FORMATS.values() if f.magic and f.magic.match(start)), None)
    if shown and stated and shown is not stated:
        raise source.fault(f"the format is said to be {stated.name}, but is {shown.name}")
    named = format_by_extension(source.path)
    # Binary formats check their own start, and say best what is wrong with it.
    if chosen := shown or (stated if stated and stated.magic else None):
        return chosen
    for magic, what in _FOREIGN.items():
        if start.startswith(magic):
            raise source.fault(f"the file is {what}", "unpack it, or save its data as CSV")
    if stated and stated.name != "text":
        return stated
    if not stated and named and named.magic and named.name != "binary":
        return named
    return _format_of_text(source, stated, named)


def _format_of_text(source: Source, stated: Format | None, named: Format | None) -> Format:
    top = next((block for block in all_blocks(source) if block.data), None)
    lines = [line for line in top.lines()[:20] if line.strip()] if top else []
    if lines and lines[0].lower().startswith("%%matrixmarket"):
        return FORMATS["mm"]
    if stated:
        return stated
    lists_cells = bool(lines) and all(map(_CELL_LINE.fullmatch, lines))
    if lists_cells and source.options.rows is not None and source.options.cols is not None:
        return FORMATS["text"]  # which is what SystemDS takes any file for
    if named:
        return named
    if lists_cells and all(len(line.split()) == 3 for line in lines):
        raise source.fault(
            "the lines may be a table of three columns, or each a row, a column and a value",
            'pass format="csv", or format="text" with rows and cols',
        )
    guess = "libsvm" if any(map(_FEATURE_LINE.fullmatch, lines[:5])) else "csv"
    if lines:
        source.tell("format", f'the format is taken to be {guess}; format="{guess}" says so')
    return FORMATS[guess]
