"""Files that a release wrote must open in every later one. Add to `stored`, and change nothing."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from dmlrt.instructions.frames.frame import CellType, Column, Frame, Learnt
from dmlrt.instructions.values import ListValue
from support.files import contents, read

MATRIX = np.array([[0.1, 0, -3], [np.nan, 1e300, np.inf]])
COLUMNS = [
    Column.of_cells(['Zoë, "Z"', None]),
    Column.of_cells([None, 2**40], CellType.INT64),
    Column.of_cells([0.1, -2.5], CellType.FP32),
    Column.of_cells([True, False], CellType.BOOLEAN),
]
LEARNT = [Learnt(1, "Zoë"), Learnt(), Learnt(-1, "0.5"), Learnt()]
VALUES = {
    "matrix": MATRIX,
    "sparse": scipy.sparse.csr_array(([1.5, -2.0], ([0, 199], [99, 0])), (200, 100)),
    "frame": Frame(COLUMNS, ["name", "id", "score", "member"], LEARNT),
    "unnamed": Frame(COLUMNS, None, LEARNT),
    "list": ListValue((MATRIX, 7), ("W", "steps")),
    "scalar": 1 / 3,
}
STORED = sorted(
    path for path in Path(__file__).with_name("stored").glob("*/*") if path.suffix != ".mtd"
)


def test_every_kind_is_stored():
    assert {path.name.partition(".")[0] for path in STORED} == VALUES.keys()


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_file_opens(path):
    assert contents(read(path)) == contents(VALUES[path.name.partition(".")[0]])
