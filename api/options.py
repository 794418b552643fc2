"""The words of the command line. The flags with one dash are SystemDS's."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from dmlrt.instructions.spelling import parse_double
from dmlrt.lang.errors import DMLError, did_you_mean, error_at
from dmlrt.lang.escapes import unescaped
from dmlrt.lang.types import INT_MAX, INT_MIN, Scalar
from dmlrt.runtime.config import Config
from dmlrt.runtime.config_files import parse_assignment

from .version import __version__

TRAINING_COMMANDS = ("train", "predict", "export")
COMMANDS = ("check", "info", "example", "repl", *TRAINING_COMMANDS)
_USAGE = """dmlrt FILE [options]          run a script; also -f FILE, or -s 'CODE'
       dmlrt check FILE [--json]     report what is wrong with a script, without running it
       dmlrt example NAME [options]  run an example; with no name, list them
       dmlrt repl [options]          type DML, and see each result
       dmlrt info [--selftest]       show the GPU, driver and libraries that were found
       dmlrt train CONFIG --out DIR  train the model that a TOML file describes
       dmlrt predict DIR DATA --out FILE    apply a trained model to a table
       dmlrt export DIR --onnx FILE  write a trained model as ONNX"""
_GPU_HELP = "use the GPU where it pays, or for all that it can do"
_LIBRARY_HELP = "SystemDS.jar, or a folder with Apache's DML library"
_EXEC_MODES = {"singlenode": "singlenode", "hybrid": "singlenode", "dask": "dask"}
# These flags take the next word only if it is one of their values, so a file may follow them.
_OPTIONAL_VALUES = {
    "-gpu": ("force", "cost"),
    "-stats": (r"\d+", "10"),
    "-explain": ("hops|runtime|recompile_hops|recompile_runtime", "runtime"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n  = help: {self.prog} --help lists the options\n")


class _ShowSchema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from .training.keys import schema_text

        print(schema_text(), end="")
        parser.exit()


def _add_training_options(parser: _Parser, command: str) -> None:
    add = parser.add_argument
    parser.prog, parser.usage = f"dmlrt {command}", None
    if command == "train":
        add("config", metavar="CONFIG", help="the data, the layers and the training, in TOML")
        add("--out", metavar="DIR", required=True, help="the run folder")
        add("--resume", action="store_true", help="go on from the folder's latest checkpoint")
        add("--overwrite", action="store_true", help="replace the run that the folder holds")
        add("--schema", action=_ShowSchema, nargs=0, help="print the JSON Schema of a config")
        example = "a key of the config or a setting, such as train.epochs=5 or precision=single"
    else:
        add("folder", metavar="DIR", help="the run folder")
        example = "a setting, or how to read DATA, such as data.header=true"
    if command == "export":
        add("--onnx", metavar="FILE", required=True, help="the file to write")
        return
    if command == "predict":
        add("data", metavar="DATA", help="a table, with or without the target")
        add("--out", metavar="FILE", required=True, help="the CSV file to write")
    add("-gpu", metavar="[force]", help=_GPU_HELP)
    add("--library", metavar="PATH", help=_LIBRARY_HELP)
    add("--set", metavar="KEY=VALUE", action="append", default=[], help=example)


def _parser(command: str | None) -> _Parser:
    parser = _Parser("dmlrt", _USAGE, allow_abbrev=False, add_help=False)
    add = parser.add_argument
    add("-h", "-help", "--help", action="help", help="show this text")
    add("--version", action="version", version=f"dmlrt {__version__}", help="show the version")
    add("-debug", action="store_true", help="show Python's traceback with an error")
    if command in TRAINING_COMMANDS:
        _add_training_options(parser, command)
        return parser
    if command == "info":
        add("--selftest", action="store_true", help="check each GPU kernel against the CPU")
        return parser
    if command != "repl":
        add("name", nargs="?", help=argparse.SUPPRESS)
        add("-f", metavar="FILE", dest="file", help="the script to run")
        add("-s", metavar="CODE", dest="code", help="the text of the script to run")
    many: dict[str, Any] = {"nargs": "*", "action": "extend", "default": []}
    add("-nvargs", metavar="NAME=VALUE", help="values for $NAME", **many)
    add("-args", metavar="VALUE", help="values for $1, $2 ...", **many)
    add("--library", metavar="PATH", help=_LIBRARY_HELP)
    if command == "check":
        add("--json", action="store_true", help="report as JSON")
        return parser
    add("-gpu", metavar="[force]", help=_GPU_HELP)
    add("-config", metavar="FILE", help="settings, in TOML or in SystemDS's XML")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="one setting, such as gpu.free=eager",
    )
    add("-exec", metavar="MODE", choices=_EXEC_MODES, help="singlenode, the default, or dask")
    add("-seed", metavar="N", type=int, help="make unseeded random numbers repeat")
    if command == "repl":
        return parser
    add("-stats", metavar="[N]", type=int, help="print the N heaviest instructions and lines")
    add("--trace", metavar="FILE", help="write a trace of the run, for Perfetto")
    add("-explain", metavar="", help="print the instructions and their devices before the run")
    return parser


def parse_options(words: Sequence[str]) -> argparse.Namespace:
    command = words[0] if words and words[0] in COMMANDS else None
    parser = _parser(command)
    options, unknown = parser.parse_known_args(_with_values_attached(words[bool(command) :]))
    if unknown:
        flags = re.findall(r"(?<!\w)--?[a-z]+", parser.format_help())
        hint = did_you_mean(unknown[0], flags) if unknown[0].startswith("-") else None
        parser.error(f"unexpected '{unknown[0]}'" + (f"; {hint}" if hint else ""))
    if command in (None, "check") and [options.name, options.file, options.code].count(None) != 2:
        if not words:
            parser.exit(2, parser.format_help())
        parser.error("give one script: FILE, -f FILE or -s CODE")
    options.command = command
    return options


def _with_values_attached(words: Sequence[str]) -> list[str]:
    pending, result = list(reversed(words)), []
    while pending:
        word = pending.pop()
        if word in _OPTIONAL_VALUES:
            pattern, default = _OPTIONAL_VALUES[word]
            word += "=" + (
                pending.pop() if pending and re.fullmatch(pattern, pending[-1]) else default
            )
        elif word == "-args":  # argparse would take -1e-3 for a flag
            while pending and not re.match("--?[A-Za-z]", pending[-1]):
                result.append(f"-args={pending.pop()}")
            continue
        result.append(word)
    return result


def flags_of(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that have flags of their own."""
    flags = {"seed": getattr(options, "seed", None), "library": options.library}
    flags["exec"] = _EXEC_MODES.get(getattr(options, "exec", None) or "")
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
