"""The words of the command line. The flags with one dash are SystemDS's."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from dmlrt.lang.errors import did_you_mean
from dmlrt.runtime.setting_records import SETTINGS

from .version import __version__

#: What each value of `-exec` means here.
EXEC_MODES = {"singlenode": "singlenode", "hybrid": "singlenode", "dask": "dask"}
# These flags take the next word only if it is one of their values, so a file may follow them.
_OPTIONAL_VALUES = {
    "-gpu": ("force", "cost"),
    "-stats": (r"\d+", "10"),
    "-explain": ("hops|runtime|recompile_hops|recompile_runtime", "runtime"),
}
_FLAG = re.compile(r"--?[A-Za-z][\w-]*(?==|$)")


class _Option(NamedTuple):
    """What `ArgumentParser.add_argument` is given."""

    names: list[str]
    keys: dict[str, Any]


class _Command(NamedTuple):
    words: str
    purpose: str
    options: list[_Option]


class _ShowSchema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from .training.keys import schema_text

        print(schema_text(), end="")
        parser.exit()


def _option(names: str, value: str, help: str, **keys: Any) -> _Option:
    return _Option(names.split(), {"metavar": value, "help": help, **keys})


def _switch(names: str, help: str, action: Any = "store_true", **keys: Any) -> _Option:
    return _Option(names.split(), {"help": help, "action": action, **keys})


def _set(help: str) -> _Option:
    return _option("--set", "KEY=VALUE", help, action="append", default=[])


_EVERYWHERE = [
    _switch("-debug", "show Python's traceback with an error"),
    _switch("--version", "show the version", "version", version=f"dmlrt {__version__}"),
    _switch("-h -help --help", "show this text", "help"),
]
_NAME = _option("name", "NAME", argparse.SUPPRESS, nargs="?")
_SCRIPT = [
    _NAME,
    _option("-f", "FILE", "the script's file", dest="file"),
    _option("-s", "CODE", "the script's text, in place of a file", dest="code"),
]
_ARGUMENTS = [
    _option("-nvargs", "NAME=VALUE", "values for $NAME", nargs="*", action="extend", default=[]),
    _option("-args", "VALUE", "values for $1, $2 ...", nargs="*", action="extend", default=[]),
]
_LIBRARY = _option("--library", "PATH", "SystemDS.jar, or a folder with Apache's DML library")
_GPU = _option("-gpu", "[force]", "use the GPU where it pays, or for all that it can do")
_SETTINGS = [
    _GPU,
    _option("-exec", "MODE", "singlenode, the default, or dask", choices=EXEC_MODES),
    _option("-seed", "N", "make unseeded random numbers repeat", type=int),
    _option("-config", "FILE", "settings, in TOML or in SystemDS's XML"),
    _set(f"one setting, such as precision=single. The keys are {', '.join(SETTINGS)}"),
    _LIBRARY,
]
_REPORTS = [
    _option("-stats", "[N]", "print the N heaviest instructions and lines", type=int),
    _option("--trace", "FILE", "write a trace of the run, for Perfetto"),
    _option("-explain", "", "print the instructions and their devices first"),
]
_RUN_FOLDER = _option("folder", "DIR", "the folder that dmlrt train wrote")

_RUN = _Command("FILE", "run a script", [*_SCRIPT, *_ARGUMENTS, *_SETTINGS, *_REPORTS])
_COMMANDS = {
    "repl": _Command("", "type DML, and see each result", [*_ARGUMENTS, *_SETTINGS]),
    "check": _Command(
        "FILE",
        "report a script's faults, and run nothing",
        [*_SCRIPT, *_ARGUMENTS, _LIBRARY, _switch("--json", "report as JSON")],
    ),
    "example": _Command(
        "[NAME]", "run an example, or list them", [_NAME, *_ARGUMENTS, *_SETTINGS, *_REPORTS]
    ),
    "info": _Command(
        "",
        "show the GPU and libraries that were found",
        [_switch("--selftest", "check each GPU kernel against the CPU")],
    ),
    "train": _Command(
        "CONFIG --out DIR",
        "train the model that a config describes",
        [
            _option("config", "CONFIG", "the data, the layers and the training, in TOML"),
            _option("--out", "DIR", "the run folder", required=True),
            _switch("--resume", "go on from the folder's latest checkpoint"),
            _switch("--overwrite", "replace the run that the folder holds"),
            _switch("--schema", "print the JSON Schema of a config", _ShowSchema, nargs=0),
            _GPU,
            _set("a key of the config or a setting, such as train.epochs=5 or precision=single"),
            _LIBRARY,
        ],
    ),
    "predict": _Command(
        "DIR DATA --out FILE",
        "apply a trained model to a table",
        [
            _RUN_FOLDER,
            _option("data", "DATA", "a table, with or without the target"),
            _option("--out", "FILE", "the CSV, TSV or Parquet file to write", required=True),
            _GPU,
            _set("a setting, or how to read DATA, such as data.header=true"),
            _LIBRARY,
        ],
    ),
    "export": _Command(
        "DIR --onnx FILE",
        "write a trained model as ONNX",
        [_RUN_FOLDER, _option("--onnx", "FILE", "the file to write", required=True)],
    ),
}


class _Parser(argparse.ArgumentParser):
    """That of one command, or with no name, of running a script."""

    def __init__(self, name: str | None) -> None:
        if name is None:
            command, program = _RUN, "dmlrt"
            usage, purpose = _all_usages(), "A command lists its options with --help."
        else:
            command, program = _COMMANDS[name], f"dmlrt {name}"
            usage, purpose = f"{program} {command.words}".strip() + " [options]", command.purpose
        super().__init__(program, usage, purpose, add_help=False)
        options = [*command.options, *_EVERYWHERE]
        self._flags = [each for option in options for each in option.names if each[0] == "-"]
        for option in options:
            self.add_argument(*option.names, **option.keys)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n  = help: {self.prog} --help lists the options\n")

    def parse_words(self, words: Sequence[str]) -> argparse.Namespace:
        words = _with_values_attached(words)
        # argparse would take -sead for the script `ead`, and -gp for -gpu.
        for flag in (found[0] for found in map(_FLAG.match, words) if found):
            if flag not in self._flags:
                hint = did_you_mean(flag, self._flags)
                self.error(f"{self.prog} has no option {flag}" + (f"; {hint}" if hint else ""))
        options, extra = self.parse_known_args(words)
        if extra:
            is_argument = "=" in extra[0] and "-nvargs" in self._flags
            self.error(f"unexpected '{extra[0]}'" + "; put -nvargs before it" * is_argument)
        return options


def _all_usages() -> str:
    rows = [("dmlrt FILE [options]", _RUN.purpose)]
    rows += ((f"dmlrt {name} {each.words}", each.purpose) for name, each in _COMMANDS.items())
    return "\n       ".join(f"{words:<35}{purpose}" for words, purpose in rows)


def parse_options(words: Sequence[str]) -> argparse.Namespace:
    """`command` is None for running a script. A faulty line ends the process with status 2."""
    command = words[0] if words and words[0] in _COMMANDS else None
    parser = _Parser(command)
    if not words:
        parser.exit(2, parser.format_help())
    if command is None and words[0].isalpha() and not os.path.exists(words[0]):
        if words[0] == "help":
            return parse_options([*words[1:2], "--help"])
        hint = did_you_mean(words[0], _COMMANDS) or "a script is run by dmlrt FILE"
        parser.error(f"there is no command or file '{words[0]}'; {hint}")
    options = parser.parse_words(words[1:] if command else words)
    if command in (None, "check") and [options.name, options.file, options.code].count(None) != 2:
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
