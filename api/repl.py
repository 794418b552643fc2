"""`dmlrt repl`: reading pieces of DML from a terminal or a pipe, and running each."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from dmlrt.lang.errors import Source
from dmlrt.runtime.failures import as_dml_error

from .lookup import help_for, names_in
from .pieces import State, state_of
from .version import __version__
from .workspace import Workspace

_QUIT = re.compile(r"\s*(quit|exit|(quit|exit|q)\s*\(\s*\))\s*;?\s*")
_LONGEST_HISTORY = 2000


def run_repl(workspace: Workspace) -> int:
    """The status is 1 if input that was piped in had an error."""
    is_interactive, failed = sys.stdin.isatty(), False
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # as in the command line's own words
    with _line_editing(workspace) if is_interactive else contextlib.nullcontext():
        if is_interactive:
            print(f"dmlrt {__version__}. help() lists what you have; quit() or Ctrl-D leaves.")
        for number, text in enumerate(_pieces(is_interactive), 1):
            if _QUIT.fullmatch(text):
                break
            try:
                if (answer := help_for(workspace, text)) is not None:
                    print(answer)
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
    text, state = "", State.ENDED
    while True:
        try:
            line = input(("...> " if text else "dml> ") if is_interactive else "")
            if state is State.MAY_GO_ON and not re.match(r"\s*(else\b|#)", line):
                yield text
                text, state = "", State.ENDED
            if text or line.strip():
                text = f"{text}\n{line}" if text else line
                if (state := state_of(text)) is State.ENDED:
                    yield text
                    text = ""
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            print()
            text, state = "", State.ENDED
        except EOFError:
            break
    if is_interactive:
        print()
    if text:
        yield text


def _completions(workspace: Workspace, start: str) -> list[str]:
    if not start:  # a tab that indents, as in pasted text, must not ask whether to list all names
        return ["\t"]
    return sorted({name for name in names_in(workspace) if name.startswith(start)})


@contextlib.contextmanager
def _line_editing(workspace: Workspace) -> Iterator[None]:
    try:
        import readline
    except ImportError:  # as on Windows, whose console has a history of its own
        yield
        return

    found: list[str] = []

    def complete(start: str, place: int) -> str | None:
        if place == 0:
            found[:] = _completions(workspace, start)
        return found[place] if place < len(found) else None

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
