"""The `dmlrt` command."""

from __future__ import annotations

import gc
import io
import os
import sys
import threading
import time
import traceback
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from dmlrt.instructions.registry import builtin_table
from dmlrt.lang.compiler import Compiler
from dmlrt.lang.errors import Diagnostic, DMLError, count_of
from dmlrt.lang.modules import Found
from dmlrt.lang.types import Scalar
from dmlrt.runtime.config import settings_of
from dmlrt.runtime.engine import Engine
from dmlrt.runtime.failures import as_dml_error
from dmlrt.runtime.kept_trees import parsed
from dmlrt.runtime.library import Files, script_from_file, script_from_text
from dmlrt.runtime.program import Program
from dmlrt.runtime.statistics import Statistics

from . import examples
from .option_values import arguments_of, config_of
from .options import parse_options

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(words: Sequence[str] | None = None) -> int:
    options = parse_options(sys.argv[1:] if words is None else words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Progress shows in a log as it is made, and no text is too odd to print.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        return _COMMANDS[options.command](options)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        if any(thread.name.startswith("dmlrt-parfor") for thread in threading.enumerate()):
            os._exit(_INTERRUPTED)  # Python would wait for the iterations under way
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        print(as_dml_error(error), file=sys.stderr)
        if options.debug:
            traceback.print_exception(error)
        return 1


def _script(options: Namespace) -> Found:
    if options.code is not None:
        return script_from_text(options.code)
    return script_from_file(options.name if options.file is None else options.file)


def _run(options: Namespace) -> int:
    return _execute(options, _script(options), arguments_of(options))


def _example(options: Namespace) -> int:
    if options.name is None:
        print(examples.listing())
        return 0
    script, arguments = script_from_file(examples.example_path(options.name)), arguments_of(options)
    if "$data" in script.source.text and "data" not in arguments:
        arguments["data"] = examples.digits_file()
    return _execute(options, script, arguments)


def _execute(options: Namespace, script: Found, arguments: dict[str, Scalar]) -> int:
    settings = settings_of(config_of(options))
    is_measured = options.stats is not None or options.trace is not None
    with closing(Engine(settings, keep_statistics=is_measured)) as engine:
        started = time.perf_counter()
        with _without_collection():
            program = Program(engine, script._replace(parse=parsed), arguments)
            entry = program.script({}, ())
        compiled = time.perf_counter()
        if options.explain:
            from dmlrt.runtime.explain import explain

            print(explain(entry.unit, engine.lowering))
        with _measuring(engine.statistics, options.trace), engine.running():
            program.run(entry, ())
        if options.explain and program.watcher and (lines := program.watcher.explanation()):
            print("\n".join(lines))
        if options.explain and engine.distribution:
            print("\n".join(engine.distribution.explanation()))
        if engine.statistics is not None and options.stats is not None:
            running = time.perf_counter() - compiled
            print(engine.statistics.report(options.stats, compiled - started, running))
    return 0


@contextmanager
def _measuring(statistics: Statistics | None, trace: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        if statistics is not None:
            if trace is not None:
                from dmlrt.runtime.trace_file import TraceFile

                statistics.trace = stack.enter_context(closing(TraceFile(trace)))
            stack.callback(statistics.move_to, None)
        yield


def _repl(options: Namespace) -> int:
    from .repl import run_repl
    from .workspace import Workspace

    with closing(Engine(settings_of(config_of(options)))) as engine:
        return run_repl(Workspace(engine, arguments_of(options)))


@contextmanager
def _without_collection() -> Iterator[None]:
    """A compiler keeps nearly all that it makes, so searching that for garbage only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _check(options: Namespace) -> int:
    problems: list[Diagnostic]
    try:
        files = Files(options.library, allow_disk=True)
        # With no arguments at all, a `$name` is taken to be some scalar.
        compiler = Compiler(_script(options), files, builtin_table(), arguments_of(options) or None)
        problems = compiler.script({}, ()).problems
    except DMLError as error:
        problems = [error.diagnostic]
    errors = sum(problem.severity == "error" for problem in problems)
    if options.json:
        import json

        diagnostics = [each.as_json() for each in problems]
        print(json.dumps({"ok": not errors, "diagnostics": diagnostics}, indent=2))
    else:
        for problem in problems:
            print(problem.render(), end="\n\n", file=sys.stderr)
        print(f"{count_of(errors, 'error')}, {count_of(len(problems) - errors, 'warning')}")
    return int(errors > 0)


def _info(options: Namespace) -> int:
    from .info import show_info

    return show_info(options.selftest)


def _training(options: Namespace) -> int:
    from .training import commands

    return getattr(commands, options.command)(options)


_COMMANDS = {None: _run, "example": _example, "check": _check, "info": _info, "repl": _repl}
_COMMANDS |= dict.fromkeys(("train", "predict", "export"), _training)
