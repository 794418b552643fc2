"""From the options of the command line to settings, and to the values of `$name`."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any

from dmlrt.instructions.spelling import parse_double
from dmlrt.lang.errors import DMLError, error_at
from dmlrt.lang.escapes import unescaped
from dmlrt.lang.types import INT_MAX, INT_MIN, Scalar
from dmlrt.runtime.config import Config
from dmlrt.runtime.config_files import parse_assignment

from .options import EXEC_MODES


def flags_of(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that have flags of their own."""
    flags = {"seed": getattr(options, "seed", None), "library": options.library}
    flags["exec"] = EXEC_MODES.get(getattr(options, "exec", None) or "")
    if options.gpu:
        flags |= {"device": "gpu", "gpu.force": options.gpu == "force" or None}
    return {key: value for key, value in flags.items() if value is not None}


def config_of(options: argparse.Namespace) -> Config:
    """The file's settings, then the flags, then `--set`."""
    config = Config.from_file(options.config) if options.config else Config()
    config = config.updated(flags_of(options))
    for assignment in options.set:
        config = config.updated(parse_assignment(assignment))
    return config


def arguments_of(options: argparse.Namespace) -> dict[str, Scalar]:
    texts = {str(position): text for position, text in enumerate(options.args, 1)}
    for word in options.nvargs:
        name, equals, text = word.partition("=")
        if not equals or not re.fullmatch(r"\w+", name):
            hint = "put the script's file before -nvargs" if word.endswith(".dml") else None
            raise error_at(None, f"-nvargs takes NAME=VALUE, but is given '{word}'", hint)
        if name in texts:
            raise DMLError(f"the argument ${name} is given twice")
        texts[name] = text
    return {name: _typed(text) for name, text in texts.items()}


def _typed(text: str) -> Scalar:
    if re.fullmatch(r"[+-]?[0-9]{1,19}", text) and INT_MIN <= int(text) <= INT_MAX:
        return int(text)
    if (number := parse_double(text)) is not None:
        return number
    if quoted := re.fullmatch(r"""(["'])(.*)\1""", text, re.DOTALL):
        return unescaped(quoted[2])
    # Where paths have backslashes, only a quoted value has escapes.
    return {"TRUE": True, "FALSE": False}.get(text, text if os.sep == "\\" else unescaped(text))
