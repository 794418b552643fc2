"""Reading CSV files, as whole processes beside SystemDS.

    python benchmarks/read_data.py [--scale 0.1] [--runs 3]

It needs Java 17 and the extra `apache`. The tasks are to read and sum a numeric file of 500 MB, and
to read and encode a mixed table of a million rows. dmlrt also runs each on a tenth of the rows.
Times are the best of the runs, memory is the largest resident size, and the answers of the two
systems must agree. The files are made in a temporary folder.
"""

import argparse
import math
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from processes import DMLRT, run, systemds

SUMMARY = 'print(nrow(X) + " " + ncol(X) + " " + sum(X))'
NUMERIC = 'X = read("{path}", format="csv")\n'
MIXED = """
F = read("{path}", data_type="frame", format="csv", header=TRUE)
spec = "{{recode: [customer, city, remark], dummycode: [plan], "
spec = spec + "bin: [{{name: age, method: equi-width, numbins: 10}}]}}"
[X, M] = transformencode(target=F, spec=spec)
"""
PLANS = ["free", "basic", "team", "business", "enterprise"]
REMARKS = ["none", "late payer", '"moved, new address"', "asked for a refund", "Zürich branch"]


def write_numbers(file, rows, draw):
    cells = [f"{draw.gauss(0, 100):.6f}" for _ in range(200_000)]
    for _ in range(rows):
        start = draw.randrange(len(cells) - 100)
        file.write(",".join(cells[start : start + 100]) + "\n")


def write_table(file, rows, draw):
    file.write("id,customer,city,plan,remark,age,visits,spent,score\n")
    for row in range(rows):
        file.write(
            f"{row},c{draw.randrange(50_000)},city {draw.randrange(500)},{draw.choice(PLANS)},"
            f"{draw.choice(REMARKS)},{draw.randint(18, 90)},{draw.randrange(200)},"
            f"{draw.lognormvariate(5, 1):.2f},{draw.random():.6f}\n"
        )


class Task(NamedTuple):
    name: str
    rows: int
    write: Callable
    script: str


TASKS = [
    Task("numeric", 480_000, write_numbers, NUMERIC),
    Task("mixed", 1_000_000, write_table, MIXED),
]


def prepare(task, rows, folder):
    data, script = folder / f"{task.name}.csv", folder / f"{task.name}.dml"
    with data.open("w", encoding="utf-8") as file:
        task.write(file, rows, random.Random(1))
    script.write_text(task.script.format(path=data.name) + SUMMARY)
    return script, data.stat().st_size / 1e6


def measure(label, command, script, runs):
    all_runs = [run([*command, "-f", script.name], script.parent) for _ in range(runs)]
    best = min(all_runs)._replace(mebibytes=max(each.mebibytes for each in all_runs))
    print(f"  {label:<26}{best.seconds:7.2f} s {best.mebibytes:7.0f} MiB", flush=True)
    return best


def compare(task, arguments, folder):
    rows = round(task.rows * arguments.scale)
    print(f"{task.name}, {rows} rows")
    script, _ = prepare(task, rows // 10, folder)
    tenth = measure("dmlrt, a tenth of the rows", DMLRT, script, arguments.runs)
    script, size = prepare(task, rows, folder)
    ours = measure(f"dmlrt, {size:.0f} MB", DMLRT, script, arguments.runs)
    peer = measure("SystemDS", systemds(), script, arguments.runs)
    answer, wanted = ([*map(float, side.lines[-1].split())] for side in (ours, peer))
    if not all(map(math.isclose, answer, wanted)):
        sys.exit(f"the answers differ: {answer} and {wanted}")
    result = answer[0] * answer[1] * 8 / 2**20
    print(f"  {peer.seconds / ours.seconds:.1f} times as fast as SystemDS")
    print(f"  peak memory is {ours.mebibytes / result:.1f} times the result of {result:.0f} MiB")
    print(f"  ten times the rows take {ours.seconds / tenth.seconds:.1f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for task in TASKS:
        with tempfile.TemporaryDirectory() as folder:
            compare(task, arguments, Path(folder))


if __name__ == "__main__":
    main()
