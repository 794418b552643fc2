"""How time grows with a script's length, and what `parfor` gains over `for`.

    python benchmarks/scaling.py

Each figure is the time of one whole process, with empty caches.
"""

import tempfile
from pathlib import Path

from processes import DMLRT, run

LONG_SCRIPTS = {
    "terms in one sum": lambda n: "x = 1\ny = " + " + ".join(["x"] * n),
    "lines of scalar code": lambda n: "x = 0\n" + "x = x + 1\n" * n,
    "lines of matrix code": lambda n: "X = matrix(1, 2, 2)\n" + "X = X * 0.5 + t(X)\n" * n,
    "lines with a branch": lambda n: "x = 0\n" + "if (x > 9) x = 0 else x = x + 1\n" * n,
}
LOOP = """
X = rand(rows=1000, cols=500, seed=1)
R = matrix(0, rows=200, cols=1)
{} (i in 1:nrow(R)) R[i, 1] = sum(sin(X * i) ^ 2)
"""


def seconds(script):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "script.dml")
        path.write_text(script)
        return run([*DMLRT, path], Path(folder)).seconds


def main():
    print(f"an empty script: {seconds(''):.2f} s")
    for name, script in LONG_SCRIPTS.items():
        short, long = seconds(script(5_000)), seconds(script(50_000))
        print(f"{name}: {short:.1f} s for 5,000, {long:.1f} s for 50,000", flush=True)
    in_order, parallel = (seconds(LOOP.format(keyword)) for keyword in ("for", "parfor"))
    print(f"cell-wise iterations: for {in_order:.2f} s, parfor {parallel:.2f} s")


if __name__ == "__main__":
    main()
