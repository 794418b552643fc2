"""Where sourced files come from: the disk, dmlrt's own scripts, and Apache's library."""

from __future__ import annotations

import importlib.util
import io
import os
import posixpath
from collections.abc import Callable, Collection
from functools import cached_property, partial
from pathlib import Path

from ..gpu.extras import install_advice
from ..lang.errors import DMLError, Fault, Source, did_you_mean
from ..lang.modules import Found
from .kept_trees import parsed
from .library_errata import corrected
from .text_files import decode, nearest_file, read_source


def find_library(named: str | None) -> Path | None:
    """SystemDS.jar or a folder like it: the one named, else that of the `systemds` package."""
    if named := named or os.environ.get("DMLRT_LIBRARY"):
        return Path(named)
    package = importlib.util.find_spec("systemds")
    for folder in (package and package.submodule_search_locations) or ():
        if (jar := Path(folder, "SystemDS.jar")).is_file():
            return jar
    return None


def shipped_scripts() -> Path:
    return Path(__file__).parents[1] / "scripts"


def _open_library(location: Path) -> dict[str, Callable[[], bytes]]:
    """A reader for each DML file of a jar or a folder, by its path below `scripts/`."""
    import zipfile

    try:
        if location.is_dir():
            root = location / "scripts" if (location / "scripts").is_dir() else location
            files = root.rglob("*.dml")
            return {file.relative_to(root).as_posix(): file.read_bytes for file in files}
        jar = zipfile.ZipFile(io.BytesIO(location.read_bytes()))
    except (OSError, zipfile.BadZipFile) as fault:
        reason = getattr(fault, "strerror", None) or fault
        raise DMLError(f"cannot open the library {location}: {reason}") from None
    names = (name for name in jar.namelist() if name.endswith(".dml"))
    return {name.removeprefix("scripts/"): partial(jar.read, name) for name in names}


class Files:
    """The `Finder` of a runtime. The library is opened when a script first needs it."""

    def __init__(self, library: str | None, *, allow_disk: bool) -> None:
        self._named_library = library
        self._allow_disk = allow_disk

    @cached_property
    def _library(self) -> dict[str, Callable[[], bytes]]:
        location = find_library(self._named_library)
        return _open_library(location) if location else {}

    @cached_property
    def _builtins(self) -> frozenset[str]:
        in_folder = (path for path in self._library if posixpath.dirname(path) == "builtin")
        return frozenset(Path(path).stem for path in in_folder)

    def script_builtins(self) -> Collection[str]:
        return self._builtins

    def script_builtin(self, name: str) -> Found:
        return self._from_library(f"builtin/{name}.dml")

    def missing_library_help(self) -> str | None:
        if self._builtins:
            return None
        if location := find_library(self._named_library):
            return f"the library {location} has no folder scripts/builtin"
        return (
            "Apache's DML library is not installed; name SystemDS.jar with --library or "
            f"DMLRT_LIBRARY, or {install_advice('apache')}"
        )

    def source(self, path: str, sourced_by: str) -> Found:
        path = posixpath.normpath(path)
        for candidate in (path, os.path.join("scripts", path)):
            if self._allow_disk and os.path.isfile(candidate):
                return _from_disk(candidate)
        if path.startswith("dmlrt/") and os.path.isfile(own := shipped_scripts() / path[6:]):
            return _from_disk(own)
        if (in_library := path.removeprefix("scripts/")) in self._library:
            return self._from_library(in_library)
        # A library file's key is its path in the library, and any other file's is absolute.
        beside = os.path.normpath(os.path.join(os.path.dirname(sourced_by), path))
        if sourced_by in self._library and beside in self._library:
            return self._from_library(beside)
        if self._allow_disk and os.path.isabs(sourced_by) and os.path.isfile(beside):
            return _from_disk(beside)
        if not self._allow_disk:
            raise Fault(f"cannot source {path}", "allow_io is false, so only the library is open")
        hint = nearest_file(path) or did_you_mean(in_library, self._library)
        raise Fault(f"cannot find the file {path}", hint or self.missing_library_help())

    def _from_library(self, path: str) -> Found:
        name = f"scripts/{path}"
        try:
            text = corrected(path, decode(self._library[path]()))
        except Exception as fault:  # each way of packing a file has errors of its own
            raise DMLError(f"cannot read {name} of the library: {fault}") from None
        return Found(path, Source(name, text, in_library=True), parsed)


def _from_disk(path: str | os.PathLike[str]) -> Found:
    source = read_source(path)  # which also refuses what is no path
    return Found(os.path.realpath(path), source)


def script_from_file(path: str | os.PathLike[str]) -> Found:
    try:
        return _from_disk(path)
    except Fault as fault:
        raise fault.at(None) from None


def script_from_text(text: str) -> Found:
    if not isinstance(text, str):
        raise TypeError(f"a script is a str, not {type(text).__name__}; for a path use run_file")
    return Found("<script>", Source("<script>", text))
