"""Our best convolution beside cuDNN's best, and our interpolate_backward beside PyTorch's.

    python benchmarks/image_kernels.py

It needs a GPU and PyTorch. Times are the card's own, in microseconds: each batch of calls is
queued behind a wait, so that Python's cost is in nobody's figure. cuDNN's best is the fastest of
all its methods, FFT and Winograd included, and of what PyTorch finds with `cudnn.benchmark`.
Errors are relative, against PyTorch's result in double.
"""

import functools
import itertools
import statistics

import torch
from torch.nn import functional

from dmlrt.gpu import (
    ConvolutionSpec,
    CudnnConvolution,
    GPUContext,
    ImplicitConvolution,
    ResizeAlgorithm,
    ResizeSpec,
    TensorConvolution,
)
from dmlrt.gpu.exchange import take
from dmlrt.gpu.images.specs import DIRECTIONS

LAYERS = {
    "1->32 on 28x28": ConvolutionSpec((64, 1, 28, 28), (32, 1, 5, 5), padding=(2, 2)),
    "32->64 on 14x14": ConvolutionSpec((64, 32, 14, 14), (64, 32, 5, 5), padding=(2, 2)),
}
IMAGES, DOUBLED = (32, 64, 64, 64), (128, 128)
TYPES = {"double": torch.float64, "single": torch.float32}
CALLS, BATCHES, WAIT_CYCLES = 10, 5, 4_000_000


def microseconds(gpu, call):
    def batch():
        for _ in range(CALLS):
            call()

    def timed():
        torch.cuda._sleep(WAIT_CYCLES)
        return gpu.driver.milliseconds(batch)

    batch()
    return 1000 * statistics.median(timed() for _ in range(BATCHES)) / CALLS


def time_and_error(gpu, method, operands, expected):
    call = functools.partial(method, *(take(gpu, operand) for operand in operands))
    result = torch.from_numpy(call().to_host())
    return microseconds(gpu, call), float((result - expected.cpu()).norm() / result.norm())


def peer_convolution(spec, direction, x, w, dy):
    if direction == "forward":
        return functional.conv2d(x, w, padding=spec.padding)
    geometry = spec.stride, spec.padding, spec.dilation, False, (0, 0), spec.groups
    wanted = direction == "backward_data", direction == "backward_filter", False
    return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[
        wanted.index(True)
    ]


def convolutions(gpu):
    for (layer, spec), direction in itertools.product(LAYERS.items(), DIRECTIONS):
        shapes = spec.input_shape, spec.filter_shape, spec.output_shape
        arrays = [torch.randn(shape, dtype=TYPES[gpu.precision], device="cuda") for shape in shapes]
        operands = [arrays["xwy".index(role)] for role in DIRECTIONS[direction][:2]]
        peer = functools.partial(peer_convolution, spec, direction)
        expected = peer(*(array.double() for array in arrays))
        ours = []
        for kind in (ImplicitConvolution, TensorConvolution):
            with kind(gpu, spec, direction) as algorithm:
                if algorithm.is_available():
                    ours.append(time_and_error(gpu, algorithm.run, operands, expected))
        theirs = {"through PyTorch": peer_figures(gpu, functools.partial(peer, *arrays), expected)}
        for method in CudnnConvolution.methods(direction):
            with CudnnConvolution(gpu, spec, direction, method) as algorithm:
                if algorithm.is_available():
                    theirs[method] = time_and_error(gpu, algorithm.run, operands, expected)
        best = min(theirs, key=theirs.get)
        report(gpu, f"{direction}, {layer}", min(ours), theirs[best], f"cuDNN {best}")


def peer_figures(gpu, call, expected):
    return microseconds(gpu, call), float((call() - expected).norm() / expected.norm())


def resizings(gpu):
    aten = torch.ops.aten
    dy = torch.randn((*IMAGES[:2], *DOUBLED), dtype=TYPES[gpu.precision], device="cuda")
    for mode, function, *corners in (
        ("nearest", aten.upsample_nearest2d_backward),
        ("nearest_exact", aten._upsample_nearest_exact2d_backward),
        ("bilinear", aten.upsample_bilinear2d_backward, False),
        ("bicubic", aten.upsample_bicubic2d_backward, False),
    ):
        expected = function(dy.double(), DOUBLED, IMAGES, *corners)
        with ResizeAlgorithm(gpu, ResizeSpec(IMAGES, DOUBLED, mode)) as algorithm:
            ours = time_and_error(gpu, algorithm.backward, [dy], expected)
        peer = functools.partial(function, dy, DOUBLED, IMAGES, *corners)
        report(
            gpu, f"interpolate_backward, {mode}", ours, peer_figures(gpu, peer, expected), "PyTorch"
        )


def report(gpu, what, ours, theirs, peer):
    times = f"{ours[0]:.1f} | {theirs[0]:.1f} | {ours[0] / theirs[0]:.2f}"
    print(f"| {what} | {gpu.precision} | {times} | {ours[1]:.0e} | {theirs[1]:.0e} | {peer} |")


def main():
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| operation | precision | dmlrt, us | peer, us | ratio | error | peer's error | peer |")
    print("| --- " * 8 + "|")
    for precision in TYPES:
        with (
            GPUContext(precision=precision) as gpu,
            torch.cuda.stream(torch.cuda.ExternalStream(gpu.driver.stream)),
        ):
            convolutions(gpu)
            resizings(gpu)


if __name__ == "__main__":
    main()
