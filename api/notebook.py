"""The `%%dml` cell magic, which `%load_ext dmlrt` adds to Jupyter and IPython."""

from __future__ import annotations

import argparse
import shlex
from typing import Any, NoReturn

from dmlrt.lang.errors import DMLError, Source, did_you_mean, error_at
from dmlrt.runtime.config import Config, settings_of
from dmlrt.runtime.config_files import parse_assignment
from dmlrt.runtime.engine import Engine

from .lookup import help_for
from .workspace import Workspace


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

    def run(self, line: str, cell: str) -> None:
        """Run a cell of DML: %%dml [-i NAME ...] [-o NAME ...] [--set KEY=VALUE] [--reset]

        -i takes Python variables in, and -o gives DML variables back. DML's variables, functions
        and settings last from cell to cell, until --reset. An expression at the end of a cell is
        printed, and a cell may be help(name).
        """
        try:
            self._run(_options(line), cell)
        except DMLError as error:
            # IPython shows this in place of Python's traceback.
            vars(error)["_render_traceback_"] = str(error).splitlines
            raise
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # without the frames of generated code

    def _run(self, options: argparse.Namespace, cell: str) -> None:
        variables = self._shell.user_ns
        for name in options.inputs:
            if name not in variables:
                hint = did_you_mean(name, variables)
                raise error_at(None, f"Python has no variable '{name}'", hint)
        self._configure(options)
        if (answer := help_for(self._workspace, cell)) is not None:
            print(answer)
            return
        # The line of the magic is the cell's first.
        source = Source(f"<cell {self._number()}>", "\n" + cell)
        inputs = {name: variables[name] for name in options.inputs}
        variables.update(self._workspace.run(source, inputs, options.outputs))

    def _number(self) -> int:
        """The number that the notebook shows beside the cell that is running."""
        running = self._shell.displayhook.exec_result
        return (running and running.execution_count) or self._shell.execution_count

    def _configure(self, options: argparse.Namespace) -> None:
        config = Config() if options.reset else self._config
        for assignment in options.set:
            config = config.updated(parse_assignment(assignment))
        if config == self._config and not options.reset:
            return
        settings, old = settings_of(config), self._workspace
        has_values = old.variables and not options.reset
        if has_values and settings.precision != old.engine.settings.precision:
            raise error_at(None, "the variables so far have another precision", "add --reset")
        engine = Engine(settings)
        old.engine.close()
        self._workspace = Workspace(engine) if options.reset else old
        self._workspace.engine, self._config = engine, config


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(_Cells(shell).run, "cell", "dml")
