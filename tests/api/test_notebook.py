"""The `%%dml` magic, in a process of its own, since IPython changes much global state."""

import json
import re
import subprocess
import sys

import pytest

from support.cases import ROOT

RUNNER = """if True:
    import json, sys
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    shell, outcomes = InteractiveShell.instance(colors="nocolor"), []
    for cell in json.load(sys.stdin):
        with capture_output() as seen:
            result = shell.run_cell(cell, store_history=True)
        outcomes.append([result.success, seen.stdout + "".join(o.data["text/plain"] for o in seen.outputs)])
    print(json.dumps(outcomes))"""  # noqa: E501


def run_cells(cells, folder):
    code = f"import os; os.environ['IPYTHONDIR'] = {str(folder)!r}\n{RUNNER}"
    output = subprocess.check_output([sys.executable, "-c", code], input=json.dumps(cells).encode())
    return json.loads(output)


def test_the_example_notebook(tmp_path):
    cells = json.loads((ROOT / "docs" / "example.ipynb").read_text("utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    succeeded, shown = zip(*run_cells(code, tmp_path), strict=True)
    assert all(succeeded), shown
    assert float(shown[-2]) > 0.97
    assert json.loads(shown[-1].partition(":")[2]) == pytest.approx([2, -1, 0], abs=0.2)


def test_the_cell_in_the_manual(tmp_path):
    [cell] = re.findall(
        r"(?s)\n(%%dml .*?)```", (ROOT / "docs" / "embedding.md").read_text("utf-8")
    )
    start = "%load_ext dmlrt\nimport numpy as np\nX, y = np.eye(2), np.ones(2)"
    assert run_cells([start, cell, "print(w.sum())"], tmp_path)[1:] == [
        [True, "0.0\n"],
        [True, "2.0\n"],
    ]


def test_variables_settings_and_errors(tmp_path):
    cells = {
        "%load_ext dmlrt\nimport numpy as np\nA = np.ones((2, 3))": (True, ""),
        "%%dml -i A -o B,n\nB = A * 2; n = 5": (True, ""),
        "A[:] = 0; B[:] = 0; print(n)": (True, "5"),
        "%%dml --set seed=1\nsum(A) + sum(B)": (True, "18.0"),
        "%%dml\nx = 1\nC = A %*% B": (False, "<cell 5>:3:5\n3 | C = A %*% B"),
        "%%dml -i AA\nx = 1": (False, "Python has no variable 'AA'"),
        "%%dml -o x\nn = 6": (False, "there is no variable 'x'"),
        "%%dml --sett a\nn": (False, "usage: %%dml"),
        "%%dml --set precision=single\nn": (False, "add --reset"),
        "%%dml\nn": (True, "5"),
        "%%dml\nk = n + 1\nk * 2": (True, "12"),
        "%%dml\nk = n\n-1\nabs(k)": (True, "4"),
        "%%dml\nk = 1\n2 * zz": (False, "3 | 2 * zz\n  |     ^^"),
        '%%dml\ng = function() { print("in g") }\neval("g")': (True, "in g"),
        "%%dml\nhelp(k)": (True, "k is an int: 4"),
        "pair = np.ones(2), 1": (True, ""),
        "%%dml -i pair\nlength(pair)": (True, "2"),
        "pair[0][:] = 0": (True, ""),
        "%%dml\nsum(as.matrix(pair[1]))": (True, "2.0"),
        '%%dml --reset\nexists("n")': (True, "FALSE"),
    }
    outcomes = run_cells(list(cells), tmp_path)
    for (succeeds, words), (succeeded, shown) in zip(cells.values(), outcomes, strict=True):
        assert succeeded == succeeds and words in shown and "Traceback" not in shown, shown
