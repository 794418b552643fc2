"""`dmlrt repl`."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from dmlrt.lang.errors import DMLError, Source
from dmlrt.lang.parser import parse
from dmlrt.runtime.failures import as_dml_error

from .lookup import describe, names_in, overview
from .version import __version__
from .workspace import Workspace

_HELP = re.compile(r"""\s*help\s*(?:\(\s*(["']?)(.*?)\1\s*\))?\s*;?\s*""")
_QUIT = re.compile(r"\s*(quit|exit|q)\s*\(\s*\)\s*;?\s*")
_LONGEST_HISTORY = 2000


def run_repl(workspace: Workspace) -> int:
    """The status is 1 if input that was piped in had an error."""
    is_interactive, failed = sys.stdin.isatty(), False
    with _line_editing(workspace) if is_interactive else contextlib.nullcontext():
        if is_interactive:
            print(f"dmlrt {__version__}. help() lists what you have; quit() or Ctrl-D leaves.")
        for number, text in enumerate(_pieces(is_interactive), 1):
            if _QUIT.fullmatch(text):
                break
            try:
                if asked := _HELP.fullmatch(text):
                    print(describe(workspace, asked[2]) if asked[2] else overview(workspace))
                else:
                    workspace.run(Source(f"<input {number}>", text))
            except KeyboardInterrupt:
                if not is_interactive:
                    raise
                print("interrupted", file=sys.stderr)
            except BrokenPipeError:
                raise
            except Exception as error:
                print(as_dml_error(error), file=sys.stderr)
                failed = True
    return int(failed and not is_interactive)


def _pieces(is_interactive: bool) -> Iterator[str]:
    """Whole statements. An `if` waits for one more line, which may be its `else`."""
    lines: list[str] = []
    while True:
        try:
            line = input(("...> " if lines else "dml> ") * is_interactive)
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            print()
            lines.clear()
            continue
        except EOFError:
            print(end="\n" * is_interactive)
            yield from ["\n".join(lines)] * bool(lines)
            return
        if lines and _state("\n".join(lines)) == "may go on" and not re.match(r"\s*else\b", line):
            yield "\n".join(lines)
            lines.clear()
        if lines or line.strip():
            lines.append(line)
            if _state("\n".join(lines)) == "ended":
                yield "\n".join(lines)
                lines.clear()


def _state(text: str) -> str:
    """Whether the text has "ended", well or with an error, "is open", or "may go on"."""
    states = set()
    for prefix in ("", "x="):  # as statements, and as an expression
        try:
            parse(Source("", prefix + text))
        except DMLError as error:
            states.add("is open" if _ran_out(error) else "ended")
        else:
            return "may go on" if _parses(f"{text}\nelse {{}}") else "ended"
    return "is open" if "is open" in states else "ended"


def _ran_out(error: DMLError) -> bool:
    return "never closed" in error.message or "ends in the middle" in error.message


def _parses(text: str) -> bool:
    with contextlib.suppress(DMLError):
        return bool(parse(Source("", text)))
    return False


def completions(workspace: Workspace, start: str) -> list[str]:
    return sorted({name for name in names_in(workspace) if name.startswith(start)})


@contextlib.contextmanager
def _line_editing(workspace: Workspace) -> Iterator[None]:
    try:
        import readline
    except ImportError:  # as on Windows, whose console has a history of its own
        yield
        return

    def complete(start: str, place: int) -> str | None:
        return next(itertools.islice(completions(workspace, start), place, None), None)

    readline.set_completer(complete)
    readline.set_completer_delims(" \t\n()[]{},;=+-*/^%<>!&|\"'")
    is_libedit = "libedit" in (readline.__doc__ or "")
    readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
    readline.set_history_length(_LONGEST_HISTORY)
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    history = Path(home, "dmlrt", "history")
    with contextlib.suppress(OSError):
        readline.read_history_file(history)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            history.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            readline.write_history_file(history)
