"""The public algorithm objects in a caller's hands: NumPy's numbers, and several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dmlrt.gpu import (
    ActivationAlgorithm,
    ConvolutionSpec,
    GPUContext,
    ResizeAlgorithm,
    ResizeSpec,
    RnnSpec,
    StepwiseRnn,
)
from dmlrt.gpu.errors import UseAfterFree
from support.foreign_arrays import get, put

DOUBLING = ResizeSpec((1, 1, 2, 2), (4, 4), "nearest")


def test_numpys_integers_serve_as_pythons_do(gpu):
    def two_passes(whole):
        spec = RnnSpec("gru", whole(1), whole(8), whole(2), whole(0) > 0, dropout=0.5)
        x, w = gpu.upload([[1.0, 2.0]]), gpu.upload(np.cos(np.arange(spec.weight_count)))
        with StepwiseRnn(gpu, spec, whole(1), whole(2), seed=whole(7), training=False) as rnn:
            return [rnn.forward(x, w)[0].to_host().tolist() for _ in range(2)]

    first, second = two_passes(np.int64)
    assert first != second
    assert [first, second] == two_passes(int)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda gpu: RnnSpec("gru", 2.5, 3), "inputs must be a whole number"),
        (lambda gpu: RnnSpec(None, 2, 3), "Unsupported rnn mode"),
        (lambda gpu: StepwiseRnn(gpu, RnnSpec("gru", 2, 3), 2.0, 1), "batch must be a whole"),
        (lambda gpu: StepwiseRnn(gpu, RnnSpec("gru", 2, 3), 2, 0), "steps must be at least 1"),
        (lambda gpu: StepwiseRnn(gpu, RnnSpec("gru", 2, 3), 2, 1, seed=0.5), "seed must be"),
        (lambda gpu: ConvolutionSpec((1, 1, 2, 2), (1, 1, 1, 1), 2), "stride must be 2 whole"),
        (lambda gpu: ActivationAlgorithm(gpu, 1), "Unsupported activation mode"),
    ],
)
def test_bad_sizes_and_modes_are_value_errors(fake, make, words):
    with GPUContext() as gpu, pytest.raises(ValueError, match=words):
        make(gpu)


def test_threads_may_share_an_algorithm(gpu, any_gpu):
    def is_right(pair):
        image, out = pair
        for _ in range(20):
            resizer.forward(image, out)
        return np.array_equal(get(out), get(image).repeat(2, 2).repeat(2, 3))

    images = np.arange(32.0).reshape(8, 1, 1, 2, 2)
    pairs = [[put(any_gpu, a)[0] for a in (x, np.zeros((1, 1, 4, 4)))] for x in images]
    with ResizeAlgorithm(gpu, DOUBLING) as resizer, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, pairs))


@pytest.mark.parametrize("closed", ["algorithm", "context"])
def test_closing_waits_for_the_call_of_another_thread(fake, monkeypatch, closed):
    with GPUContext() as gpu, ResizeAlgorithm(gpu, DOUBLING) as resizer:
        closer = threading.Thread(target=(gpu if closed == "context" else resizer).close)
        launch = resizer._launch

        def launch_after_a_while(*arguments):
            closer.start()
            closer.join(0.05)
            launch(*arguments)

        monkeypatch.setattr(resizer, "_launch", launch_after_a_while)
        image, out = (put(fake, np.full((1, 1, n, n), float(n)))[0] for n in (2, 4))
        assert (get(resizer.forward(image, out)) == 2).all()
        closer.join()
        with pytest.raises(UseAfterFree, match="is closed"):
            resizer.forward(image, out)
