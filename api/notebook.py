"""The `%%dml` cell magic, which `%load_ext dmlrt` adds to Jupyter and IPython."""

from __future__ import annotations

import argparse
import itertools
import shlex
from typing import Any, NoReturn

from dmlrt.lang.errors import DMLError, Source, did_you_mean, error_at
from dmlrt.runtime.config import Config, settings_of
from dmlrt.runtime.config_files import parse_assignment
from dmlrt.runtime.engine import Engine

from .workspace import Workspace


class _CellError(DMLError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of Python's traceback."""
        return str(self).splitlines()


class _Options(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise error_at(None, message, self.format_usage().strip())


def _options(line: str) -> argparse.Namespace:
    parser = _Options("%%dml", add_help=False, allow_abbrev=False)
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    parser.add_argument("-i", "--inputs", **names)
    parser.add_argument("-o", "--outputs", **names)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--reset", action="store_true")
    try:
        options = parser.parse_args(shlex.split(line, comments=True))
    except ValueError as error:
        parser.error(str(error).lower())
    for listed in (options.inputs, options.outputs):
        listed[:] = [name for word in listed for name in word.split(",") if name]
    return options


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell, self._config = shell, Config()
        self._workspace = Workspace(Engine(settings_of(self._config)))
        self._numbers = itertools.count(1)

    def run(self, line: str, cell: str) -> None:
        """Run a cell of DML: %%dml [-i NAME ...] [-o NAME ...] [--set KEY=VALUE] [--reset]

        -i takes Python variables in, and -o gives DML variables back. DML's variables, functions
        and settings last from cell to cell, until --reset.
        """
        try:
            self._run(_options(line), cell)
        except DMLError as error:
            raise _CellError(error.diagnostic) from None

    def _run(self, options: argparse.Namespace, cell: str) -> None:
        variables = self._shell.user_ns
        for name in options.inputs:
            if name not in variables:
                hint = did_you_mean(name, variables)
                raise error_at(None, f"Python has no variable '{name}'", hint)
        self._configure(options)
        # The line of the magic is the cell's first.
        source = Source(f"<cell {next(self._numbers)}>", "\n" + cell)
        inputs = {name: variables[name] for name in options.inputs}
        variables.update(self._workspace.run(source, inputs, options.outputs))

    def _configure(self, options: argparse.Namespace) -> None:
        config = Config() if options.reset else self._config
        for assignment in options.set:
            config = config.updated(parse_assignment(assignment))
        if config != self._config or options.reset:
            settings, old = settings_of(config), self._workspace
            if (
                old.variables
                and not options.reset
                and settings.precision != old.engine.settings.precision
            ):
                raise error_at(None, "the variables so far have another precision", "add --reset")
            engine = Engine(settings)
            old.engine.close()
            self._workspace = Workspace(engine) if options.reset else old
            self._workspace.engine, self._config = engine, config


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(_Cells(shell).run, "cell", "dml")
