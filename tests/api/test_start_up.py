"""What is kept on disk for a quick start changes nothing but the time."""

import os
import subprocess
import sys

import pytest

CODE = """if True:
    import dmlrt, sys
    from dmlrt.instructions.registry import builtin_table
    dmlrt.run(sys.argv[1], config=dmlrt.Config.from_dict({"library": sys.argv[2]}))
    print([form.declaration for form in builtin_table()["=="]])
    print("dmlrt.instructions.builtins.convolution" in sys.modules)"""


@pytest.fixture
def start(tmp_path):
    def run(script, factor=2):
        (tmp_path / "builtin").mkdir(exist_ok=True)
        function = f"m_scaled = function(int x) return (int y) {{ y = {factor} * x }}"
        (tmp_path / "builtin" / "scaled.dml").write_text(function)
        environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", CODE, script, str(tmp_path)]
        return subprocess.check_output(command, text=True, env=environment).splitlines()

    return run


def test_a_warm_start_imports_only_what_it_uses(start):
    cold, warm = start("print(scaled(4))"), start("print(scaled(4))")
    assert cold[:2] == warm[:2] and cold[0] == "8"
    assert (cold[2], warm[2]) == ("True", "False")


def test_a_changed_library_file_is_parsed_again(start):
    assert [start("print(scaled(4))", factor)[0] for factor in (2, 3)] == ["8", "12"]


def test_the_command_parses_a_script_once_and_still_points_into_it(tmp_path):
    def run(name, text):
        (tmp_path / name).write_bytes(text.encode())
        command = [sys.executable, "-X", "importtime", "-m", "dmlrt", name]
        environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, cwd=tmp_path
        )
        return done.stdout, f"{name}:2:1" in done.stderr, " lark\n" in done.stderr

    assert run("a.dml", 'print("é" + 1)\nstop("no")') == ("é1\n", True, True)
    assert run("b.dml", 'print("é" + 1)\nstop("no")') == ("é1\n", True, False)
    assert run("b.dml", 'print("é" + 2)\nstop("no")') == ("é2\n", True, True)


def test_damage_costs_only_time(start, tmp_path):
    cold = start("print(scaled(4))")
    stored = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert {"builtins", "trees"} <= {path.parent.name for path in stored}
    for path in stored:
        path.write_bytes(path.read_bytes()[:-9])
    assert start("print(scaled(4))") == cold
