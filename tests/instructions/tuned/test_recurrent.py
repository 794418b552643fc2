import numpy as np
import pytest

from dmlrt.instructions.recurrent.cells import GruCell, LstmCell, PlainCell, State, Weights
from dmlrt.instructions.recurrent.layer import Layer
from dmlrt.instructions.recurrent.packing import Packing, RaggedPacking
from dmlrt.instructions.tuned.recurrent import quickest
from support.tuned import assert_close, reference, session

CELLS = [
    (np.float64, PlainCell(relu=True), 1),
    (np.float64, PlainCell(relu=False), 1),
    (np.float64, LstmCell("ifog"), 4),
    (np.float32, LstmCell("ifgo"), 4),
    (np.float64, GruCell(), 3),
]
PACKINGS = [
    Packing(np, 1, 1),
    Packing(np, 61, 9),
    RaggedPacking([1 + n * 5 % 8 for n in range(75)], 9),
]


def passes(run, cell, gates, packing, units):
    random = np.random.default_rng(0)

    def cells(*shape):
        return random.uniform(-0.5, 0.5, shape).astype(run.dtype)

    rows, width = packing.step_rows[-1].stop, gates * units
    weights = Weights(cells(3, width), cells(width, units).T, cells(width), cells(width))
    first, d_last = (State(*np.hsplit(cells(packing.batch, 2 * units), 2)) for _ in range(2))
    inputs = cells(rows, 3)
    layer = quickest(run, Layer(cell, packing, weights, inputs, first))
    assert (layer.cell is cell) == (run.native.mode == "never")
    trace = layer.forward()
    results = [*trace]
    for d_hidden in (None, cells(rows, 2 * units)[:, units:]):
        found = layer.backward(trace, d_hidden, d_last, of_inputs=True, of_weights=True)
        results += [found.inputs, *found.weights, *found.first]
    inputs[0, 0] = np.nan
    return [*results, *layer.forward()]


@pytest.mark.parametrize(("dtype", "cell", "gates"), CELLS)
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("units", [1, 16, 21])
def test_both_passes_are_those_of_the_reference(dtype, cell, gates, packing, units):
    runs = reference(dtype), session(dtype, threads=1), session(dtype, threads=3)
    results = (passes(run, cell, gates, packing, units) for run in runs)
    for expected, alone, shared in zip(*results, strict=True):
        assert_close(alone, expected)
        np.testing.assert_array_equal(alone, shared)
