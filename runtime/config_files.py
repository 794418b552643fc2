"""Settings as people write them: TOML, SystemDS's XML, and `key=value`."""

from __future__ import annotations

import difflib
import os
import re
import sys
from typing import Any

from ..lang.errors import DMLError, Fault, Source, Span, error_at
from .text_files import read_source

SYSTEMDS_KEYS = {
    "sysds.floating.point.precision": "precision",
    "sysds.optlevel": "optimize",
    "sysds.gpu.eager.cudaFree": "gpu.free",
    "sysds.gpu.memory.util.factor": "gpu.memory_limit",
    "sysds.gpu.eviction.policy": "gpu.eviction",
    "sysds.gpu.availableGPUs": "gpu.index",
}
# SystemDS's other keys are further than this from those above; a nearer one is misspelt.
_MISSPELT = 0.88
_DEEPEST = 32


def read_settings(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Source]:
    try:
        source = read_source(path)
    except Fault as fault:
        raise fault.at(None) from None
    settings = (_from_xml if is_xml(source) else _from_toml)(source)
    if _is_too_deep(settings):
        raise error_at(None, f"{source.name} nests its keys more than {_DEEPEST} deep")
    return settings, source


def is_xml(source: Source) -> bool:
    return source.text.lstrip().startswith("<")


def place_of(key: str, source: Source | None) -> Span | None:
    """Where a file that `read_settings` has read holds a dotted key."""
    if source is None:
        return None
    if is_xml(source):
        found = re.search(rf"<({re.escape(key)})[\s/>]", source.text)
        return Span(source, *found.span(1)) if found else None
    from .toml_places import key_places

    return {".".join(map(str, path)): span for path, span in key_places(source).items()}.get(key)


def _is_too_deep(settings: dict[str, Any]) -> bool:
    level: list[Any] = [settings]
    for _ in range(_DEEPEST):
        holders = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for each in holders for item in each if isinstance(item, dict | list)]
    return bool(level)


def parse_assignment(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise DMLError(f"--set takes key=value, but is given '{text}'")
    return {key.strip(): _parse_value(value.strip())}


def systemds_setting(key: str, value: Any) -> tuple[str, Any] | None:
    """Our key and value for one of SystemDS's. A value that does not fit is passed on as it is."""
    ours = SYSTEMDS_KEYS.get(key)
    if ours == "optimize" and type(value) is int:
        value = value >= 2
    elif ours == "gpu.free" and str(value).lower() in ("true", "false"):
        value = "eager" if str(value).lower() == "true" else "lazy"
    elif ours == "gpu.index" and (cards := re.fullmatch(r"-1|(\d{1,9})([-,\s]+\d+)*", str(value))):
        value = int(cards[1] or 0)
    return None if ours is None else (ours, value)


def _parse_value(text: str) -> Any:
    import tomllib

    try:
        parsed = tomllib.loads(f"value = {text}")
    except (ValueError, RecursionError):
        return text
    return text if _is_too_deep(parsed) else parsed["value"]


def _at_line(source: Source, line: int, column: int) -> Span:
    start = sum(len(text) + 1 for text in source.text.split("\n")[: line - 1]) + column - 1
    return Span(source, min(start, len(source.text)), start + 1)


def _from_toml(source: Source) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(source.text)
    except (ValueError, RecursionError) as fault:
        reason, _, place = str(fault).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (source.text.count("\n") + 1, 1))
        hint = 'words need quotes, as in free = "eager"' if "Invalid value" in reason else None
        raise error_at(
            _at_line(source, line, column), f"this is not TOML: {reason}", hint
        ) from None


def _from_xml(source: Source) -> dict[str, Any]:
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(source.text.lstrip())
    except ElementTree.ParseError as fault:
        line, column = fault.position
        line += source.text[: -len(source.text.lstrip())].count("\n")
        reason = str(fault).partition(":")[0]
        raise error_at(_at_line(source, line, column + 1), f"this is not XML: {reason}") from None
    settings, ignored = {}, []
    for element in root:
        key = element.tag
        if key in SYSTEMDS_KEYS or not key.startswith("sysds."):
            settings[key] = _parse_value((element.text or "").strip())
        elif nearest := difflib.get_close_matches(key, SYSTEMDS_KEYS, 1, _MISSPELT):
            hint = f"did you mean '{nearest[0]}'?"
            raise error_at(place_of(key, source), f"there is no setting '{key}'", hint)
        else:
            ignored.append(key)
    if ignored:
        print(f"note: {source.name}: no effect in dmlrt: {', '.join(ignored)}", file=sys.stderr)
    return settings
