import io
import os
import select
import sys

import pytest

from dmlrt.cli import main


@pytest.fixture
def typed(monkeypatch, capsys):
    def run(text, *flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        status, seen = main(["repl", *flags]), capsys.readouterr()
        assert status == bool(seen.err)
        return seen.out.splitlines(), seen.err

    return run


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x = 2\nx * 3\nans + 1", ["6", "7"]),
        ("X = matrix(1, 1, 2)\nY = X\nX[1, 1] = 5\nY\nsum(X)", ["1.000 1.000", "", "6.0"]),
        ("print(1); print(2)\nprint(3)", ["1", "2", "3"]),
        ("x = 1 +\n2\nsum(seq(1,\n\nx))", ["6.0"]),
        ("1 +\n2", ["3"]),
        ("if (FALSE) {\nprint(1)\n}\nelse print(2)\nif (TRUE) print(3)\n4", ["2", "3", "4"]),
        ('if (1 > 2) y = 1\n\nexists("y")\nfor (i in 1:3) y = i\ny + i', ["FALSE", "6"]),
        ("# a comment\n\nx = 1 # (\nx", ["1"]),
        ('L = list(a=1)\nas.scalar(L["a"])\nquit()\n2', ["1"]),
        ("1\nexit\n2", ["1"]),
        ("if (FALSE) print(1)\n# or\nelse print(2)", ["2"]),
        (
            "g = function() return (int y) { y = 1 }\n"
            "f = function(int x) return (int y) {\n y = x + g()\n}\nf(1)\n"
            'g = function() return (int y) { y = 10 }\nf(1)\nsum(eval("f", 2))',
            ["2", "11", "12.0"],
        ),
    ],
)
def test_what_is_typed(typed, text, shown):
    assert typed(text) == (shown, "")


def test_an_error_changes_nothing_and_does_not_end_it(typed):
    define = "f = function() return (int y) { y = %s }"
    text = f'x = 1\n{define % 1}\nx = 2; {define % 5}; stop("no")\n{define % "z"}\nx )\nx + f()'
    shown, errors = typed(text)
    assert shown == ["2"]
    assert [f"<input {n}>:1" in errors for n in range(1, 7)] == [0, 0, 1, 1, 1, 0]


def test_an_error_points_into_the_piece_that_has_it(typed):
    _, errors = typed("f = function(int n) return (int y) {\n  y = 1 %/% n\n}\n2 * f(0)\n1 + zz")
    assert "<input 1>:2:7" in errors and "called from <input 2>:1:5" in errors
    assert "1 | 1 + zz\n  |     ^^" in errors


def test_sourced_files_settings_and_arguments_last(typed, tmp_path):
    (tmp_path / "m.dml").write_text(
        "# Twice x.\nf = function(double x) return (double y) { y = 2 * x }"
    )
    text = f'setwd("{tmp_path}")\nsource("m.dml") as m\nm::f($k)\nhelp(m::f)\nhelp(m)\n'
    text += "as.scalar(matrix(0.1, 1, 1)) == 0.1"
    shown, _ = typed(text, "--set", "precision=single", "-nvargs", "k=4")
    header = "f(double x) return (double y)"
    assert shown == ["8.0", header, "    Twice x.", f"m::{header}", "FALSE"]


def test_help(typed):
    shown, errors = typed('X = matrix(0, 2, 3)\nhelp(X)\nhelp("cumsum")\nhelp()\nhelp(cumsun)')
    assert shown[:2] == ["X is a 2x3 matrix", "cumsum(matrix X) -> matrix"]
    assert shown[-2] == shown[0] and "did you mean 'cumsum'" in errors


@pytest.mark.skipif(sys.platform == "win32", reason="it has no pseudo-terminals")
def test_completion_and_history_on_a_terminal(tmp_path):
    import pty
    import subprocess

    pytest.importorskip("readline")

    def converse(*exchanges):
        ours, theirs = pty.openpty()
        environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path), "TERM": "xterm"}
        command = [sys.executable, "-m", "dmlrt", "repl"]
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as child:
            try:
                for keys, awaited in [("", ""), *exchanges]:
                    os.write(ours, keys.encode())
                    seen = ""
                    while not (awaited in seen and seen.endswith("dml> ")):
                        assert select.select([ours], [], [], 60)[0], seen
                        seen += os.read(ours, 4096).decode()
                os.write(ours, b"quit()\n")
                assert child.wait(60) == 0
            finally:
                child.kill()
                os.close(ours), os.close(theirs)

    converse(("long_name = 6\n", "\n"), ("long_n\t * 7\n", "42"), ("\t\t8 * 9\n", "72"))
    converse(("\x1b[A\x1b[A\n", "72"))
