"""Our recurrent algorithms beside cuDNN's fastest, in milliseconds on the device.

    python benchmarks/rnn_kernels.py [double] [single]

Each figure is one layer's forward and backward pass, with the gradients of the inputs and of the
weights. The calls are queued behind a wait, so that Python's cost is in nobody's figure.
"""

import sys

import numpy as np

from dmlrt.gpu import CudnnRnn, GPUContext, PersistentRnn, RnnSpec, StepwiseRnn
from dmlrt.gpu.fastest import device_milliseconds

ALGORITHMS = {"cuDNN": CudnnRnn, "stepwise": StepwiseRnn, "persistent": PersistentRnn}
# Mode, batch, steps, inputs and hidden units.
LAYERS = [
    ("lstm", 64, 28, 28, 128),
    ("lstm", 128, 100, 128, 256),
    ("lstm", 64, 100, 256, 512),
    ("gru", 32, 100, 50, 100),
    ("gru", 1024, 50, 64, 128),
]


def measure(gpu, algorithm, spec, batch, steps):
    """The time and the gradient of the weights, or None if the algorithm cannot run the layer."""
    rng = np.random.default_rng(0)
    x, dy = (gpu.upload(rng.normal(size=(batch, steps * n))) for n in (spec.inputs, spec.hidden))
    w = gpu.upload(rng.normal(size=spec.weight_count) / (spec.inputs + spec.hidden) ** 0.5)
    with algorithm(gpu, spec, batch, steps) as rnn:

        def passes():
            rnn.forward(x, w, wanted=(True, False, False))
            return rnn.backward(dy, wanted=(True, True, False, False))[1]

        if not rnn.is_available():
            return None
        for _ in range(5):  # by then cuDNN's calls are replayed as graphs
            dw = passes().to_host()
        return device_milliseconds(gpu, passes), dw


def main():
    print(f"{'':38}{''.join(f'{name:>11}' for name in ALGORITHMS)}   largest gap")
    for precision in sys.argv[1:] or ("double", "single"):
        with GPUContext(precision=precision) as gpu:
            for mode, batch, steps, *sizes in LAYERS:
                spec = RnnSpec(mode, *sizes)
                found = [measure(gpu, each, spec, batch, steps) for each in ALGORITHMS.values()]
                times = "".join(f"{each[0]:11.3f}" if each else f"{'-':>11}" for each in found)
                peer, *ours = (each[1] for each in found if each)
                gap = max(np.linalg.norm(dw - peer) for dw in ours) / np.linalg.norm(peer)
                layer = f"{mode} N{batch} T{steps} D{spec.inputs} M{spec.hidden}"
                print(f"{layer:30}{precision:8}{times}{gap:14.0e}", flush=True)


if __name__ == "__main__":
    main()
