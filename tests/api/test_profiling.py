"""`-stats` by line, and `--trace`."""

import json
import re

import pytest

from dmlrt.cli import main

SCRIPT = """f = function(matrix[double] A) return (matrix[double] B) {
  B = cbind(A, A, A, A)
}
X = rand(rows=1024, cols=128)
V = t(X)
for (i in 1:3) { Y = f(X + i)
  print(sum(exp(Y))) }
parfor (i in 1:4) print(sum(rev(V) > i))"""


@pytest.mark.parametrize("optimize", ["true", "false"])
def test_memory_is_counted_on_the_line_that_makes_it(capsys, optimize):
    assert main(["-s", SCRIPT, "-stats", "20", "--set", f"optimize={optimize}"]) == 0
    table = capsys.readouterr().out.partition("Heaviest lines")[2]
    rows = re.findall(r"<script>:(\d) +[\d.]+ +([\d.]+ \w+) +([\d.]+ \w+)  (.*)", table)
    by_line = {int(line): rest for line, *rest in rows}
    assert by_line[2] == ["12.0 MiB", "4.0 MiB", "B = cbind(A, A, A, A)"]
    assert by_line[4][:2] == ["1.0 MiB", "1.0 MiB"]
    assert by_line[5][0] == "0 B"


def test_the_events_of_each_thread_nest(tmp_path, capsys):
    assert main(["-s", SCRIPT, "--trace", str(tmp_path / "t.json"), "--set", "threads=2"]) == 0
    assert "Statistics" not in capsys.readouterr().out
    events = [each for each in json.loads((tmp_path / "t.json").read_text()) if each["ph"] == "X"]
    assert [each["args"]["line"] for each in events if each["name"] == "cbind"] == [
        "<script>:2"
    ] * 3
    assert len({each["tid"] for each in events}) > 1
    assert '"args": {"name": "MainThread"}' in (tmp_path / "t.json").read_text()
    lines = [each for each in events if each["cat"] == "line"]
    for event in events:
        start, end = event["ts"] + 1e-4, event["ts"] + event["dur"] - 1e-4
        same_thread = [each for each in lines if each["tid"] == event["tid"]]
        [line] = [
            each for each in same_thread if each["ts"] < end and start < each["ts"] + each["dur"]
        ]
        assert line["ts"] <= start and end <= line["ts"] + line["dur"]


def test_a_failed_run_leaves_its_trace_and_a_trace_replaces_only_a_trace(tmp_path, capsys):
    trace, script = tmp_path / "t.json", tmp_path / "a.dml"
    script.write_text('print(1)\nstop("no")')
    for _ in range(2):
        assert main([str(script), "--trace", str(trace)]) == 1
        assert json.loads(trace.read_text())[-1]["name"].endswith("a.dml:2")
    for path in (script, tmp_path, tmp_path / "no" / "t.json"):
        capsys.readouterr()
        assert main([str(script), "--trace", str(path)]) == 1
        assert "trace" in capsys.readouterr().err
    assert script.read_text().startswith("print(1)")
