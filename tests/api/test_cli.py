import contextlib
import json
import signal
import subprocess
import sys

import pytest

from dmlrt.cli import main
from dmlrt.gpu import GPUUnavailable
from dmlrt.gpu.context import GPUContext


@pytest.fixture
def dmlrt(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            status = main(words)
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_the_ways_to_name_a_script(dmlrt, tmp_path):
    (tmp_path / "a.dml").write_text("print($1 + $2 + ifdef($n, 0))")
    assert dmlrt("a.dml", "-args", "-1e-3", "1", "-nvargs", "n=2") == (0, "2.999\n", "")
    assert dmlrt("-exec", "singlenode", "-f", "a.dml", "-args", "a=b", "") == (0, "a=b0\n", "")
    assert dmlrt("-stats", "a.dml", "-args", "1", "2")[1].startswith("3\nStatistics")


def test_an_argument_may_have_quotes_and_escapes(dmlrt):
    words = "-s", "print($1 + 1); print($sep)", "-args", "'3'", "-nvargs", 'sep="a\\tb"'
    assert dmlrt(*words) == (0, "31\na\tb\n", "")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 2, "usage"),
        (["missing.dml"], 1, "cannot read missing.dml"),
        (["train.dml"], 1, "cannot read train.dml"),
        (["-f", ""], 1, "cannot read"),
        (["trian", "model.toml"], 2, "did you mean 'train'"),
        (["a.dml", "n=1"], 2, "put -nvargs before it"),
        (["run", "a.dml"], 2, "dmlrt FILE"),
        (["-sead", "3"], 2, "did you mean '-seed'"),
        (["-s", "x = 1", "-stat"], 2, "did you mean '-stats'"),
        (["repl", "-stats"], 2, "dmlrt repl has no option -stats"),
        (["example", "lstm_adding", "-s", "x = 1"], 2, "no option -s"),
        (["example", "lstm_ading"], 1, "did you mean 'lstm_adding'"),
        (["-s", "x = 1", "-explian"], 2, "did you mean '-explain'"),
        (["-s", "x = 1", "-f", "a.dml"], 2, "one script"),
        (["-s", "x = 1", "-nvargs", "n"], 1, "NAME=VALUE"),
        (["-s", "x = 1", "--set", "gpu.fre=eager"], 1, "did you mean 'gpu.free'"),
        (["-s", "x = 1", "-config", "none.toml"], 1, "cannot read none.toml"),
        (["-s", "x = lm(1)", "--library", "."], 1, "has no folder scripts/builtin"),
        (["-s", "x = 1", "-exec", "spark"], 2, "singlenode"),
    ],
)
def test_bad_words(dmlrt, words, status, said):
    outcome = dmlrt(*words)
    assert outcome[0] == status and said in outcome[2]


def test_help_is_that_of_the_command(dmlrt):
    general, of_check = dmlrt("help")[1], dmlrt("help", "check")[1]
    assert (general, of_check) == (dmlrt("--help")[1], dmlrt("check", "-h")[1])
    assert all(word in general for word in ("dmlrt predict", "-nvargs", "gpu.memory_limit"))
    assert "--json" in of_check and "predict" not in of_check


def test_a_failure_is_one_message_with_the_chain_of_calls(dmlrt, tmp_path):
    (tmp_path / "model.dml").write_text(
        "predict = function(matrix[double] H, matrix[double] w) return (matrix[double] y) {\n"
        "  y = H %*% w\n}"
    )
    (tmp_path / "train.dml").write_text(
        'source("model.dml") as model\ny = model::predict(matrix(1, 8, 3), seq(1, 4))'
    )
    assert dmlrt("train.dml") == (
        1,
        "",
        """error: cannot multiply a 8x3 matrix by a 4x1 matrix
 --> model.dml:2:7
2 |   y = H %*% w
  |       ^^^^^^^
  = H is a 8x3 matrix
  = w is a 4x1 matrix
  = in predict(), called from train.dml:2:5
  = help: %*% has 3 columns on its left, and needs as many rows on its right
""",
    )
    assert "Traceback (most recent call last)" in dmlrt("train.dml", "-debug")[2]


def test_check_reports_everything_and_runs_nothing(dmlrt):
    script = "print('ran')\nx = y\nz = nope(1)\nif ($flag) w = seq(1, 2) + seq(1, 3)"
    status, out, err = dmlrt("check", "-s", script)
    assert (status, out, err.count("-->")) == (1, "2 errors, 1 warning\n", 3)
    report = json.loads(dmlrt("check", "-s", script, "--json")[1])
    found = [(each["severity"], each["line"]) for each in report["diagnostics"]]
    assert (report["ok"], found) == (False, [("error", 2), ("error", 3), ("warning", 4)])
    assert dmlrt("check", "-s", "print($x)")[0] == 0
    assert json.loads(dmlrt("check", "-s", "x = (", "--json")[1])["diagnostics"][0]["column"] == 5


def test_explain_and_stats(dmlrt):
    script = "X = matrix(1, 3, 2); i = 0; while (i < 4) { i += 1; if (i > 1) X[1, 1] = sum(X) }"
    script += "print(X)"
    lines = dmlrt("-s", script, "-explain", "-stats", "5")[1].splitlines()
    assert any("cpu" in line and "X = matrix(1, 3, 2)  # 3x2" in line for line in lines)
    assert any("[]=(" in line and "in place" in line for line in lines)
    assert ["sum", "cpu", "3"] in [line.split()[:3] for line in lines]


def test_without_a_gpu(dmlrt, monkeypatch):
    def unavailable(*_):
        raise GPUUnavailable("no driver")

    monkeypatch.setattr(GPUContext, "__init__", unavailable)
    assert dmlrt("-s", "print(1)", "-gpu") == (1, "", "error: cannot use the GPU: no driver\n")
    status, out, err = dmlrt("-s", "print(1)", "--set", "device=auto")
    assert (status, out) == (0, "1\n") and "falling back to the CPU: no driver" in err


@contextlib.contextmanager
def start(script):
    with subprocess.Popen(
        [sys.executable, "-m", "dmlrt", "-s", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs, which may be running these tests, inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            assert child.stdout.readline() == "1\n"
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize("loop", ["while (TRUE) x = 1", "parfor (i in 1:2) while (TRUE) x = 1"])
def test_ctrl_c_ends_quietly(loop):
    with start(f"print(1); {loop}") as child:
        child.send_signal(signal.SIGINT)
        assert (child.wait(60), child.stderr.read()) == (130, "interrupted\n")


def test_a_closed_pipe_ends_quietly():
    with start("while (TRUE) print(1)") as child:
        child.stdout.close()
        assert (child.wait(60), child.stderr.read()) == (141, "")


def test_a_script_with_bytes_that_are_no_text(dmlrt):
    assert dmlrt("-s", 'x = "\udcff"; print(1)')[:2] == (0, "1\n")
