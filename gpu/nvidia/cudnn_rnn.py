"""cuDNN's recurrent networks: the descriptors, and the three calls that do the work."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_double, c_size_t, c_void_p
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..array import DeviceArray
from ..errors import GPUError
from ..owner import Owner
from ..rnn.spec import RnnProblem, RnnSpec
from .cudnn import DATA_TYPES, Cudnn, ints
from .library import Prototype
from .replays import Replays

if TYPE_CHECKING:
    from ..context import GPUContext

_SET_DROPOUT = Prototype("cudnnSetDropoutDescriptor", "ptr ptr float ptr size uint64")
_SET_RNN = Prototype("cudnnSetRNNDescriptor_v8", "ptr" + " int" * 12 + " ptr uint")
_SET_DATA = Prototype("cudnnSetRNNDataDescriptor", "ptr int int int int int int* ptr")
_WEIGHT_BYTES = Prototype("cudnnGetRNNWeightSpaceSize", "ptr ptr size*")
_WEIGHT_PLACE = Prototype("cudnnGetRNNWeightParams", "ptr ptr int size ptr int ptr ptr* ptr ptr*")
_SPACE_BYTES = Prototype("cudnnGetRNNTempSpaceSizes", "ptr ptr int ptr size* size*")
_THREE_SPACES = " size ptr" * 3
_FORWARD = Prototype("cudnnRNNForward", "ptr ptr int" + " ptr" * 11 + _THREE_SPACES)
_BACKWARD_DATA = Prototype("cudnnRNNBackwardData_v8", "ptr" + " ptr" * 15 + _THREE_SPACES)
_BACKWARD_WEIGHTS = Prototype(
    "cudnnRNNBackwardWeights_v8", "ptr ptr int" + " ptr" * 7 + _THREE_SPACES
)

MOST_STEPS = 2**16 - 1
_ALGORITHMS = {"standard": 0, "static": 1, "small_h": 3}
_MOST_REPLAYED_STEPS = 4096
_MOST_STATIC_STATE = 2**15
_CELLS = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}
# cuDNN's default lets single run as TF32, which its "FMA" math forbids.
_MATH_TYPES = {"double": 0, "single": 3, "tf32": 1, "bf16": 1, "half": 1}
_DOUBLE_BIAS, _LINEAR_INPUT, _ADD_TO_GRADIENT = 2, 0, 0
_PADDED_BY_STEP, _PACKED_BY_STEP = 0, 1
# Only offsets from it are taken; nothing is read there.
_NOMINAL_WEIGHT_ADDRESS = 2**20


class Tensors(NamedTuple):
    """Sequences as steps x batch x width, and states as (layers * directions) x batch x hidden.

    A state of None is zero where it is read, and is skipped where it would be written.
    """

    sequences: DeviceArray
    h: DeviceArray | None
    c: DeviceArray | None


def algorithms_to_try(problem: RnnProblem, precision: str) -> list[str]:
    """Those worth timing. Any but the last may be refused, as late as in the backward pass.

    The persistent algorithms keep the recurrent weights on the chip. On an H100, small-H is up to
    six times faster than standard and never much slower; static wins only in half, on few states.
    Small-H, which PyTorch picks too, is less exact in single: errors near 5e-6 against 2e-7.
    Neither takes double or padding, and in bf16 neither gains anything.
    """
    spec, found = problem.spec, []
    if precision in ("single", "tf32", "half") and not problem.padded:
        forward_only, trained = (192, 128) if spec.gates > 1 else (384, 256)
        if spec.hidden <= (trained if problem.training else forward_only):
            found.append("small_h")
        if precision == "half" and _suits_static(spec, problem.batch):
            found.append("static")
    return [*found, "standard"]


def _suits_static(spec: RnnSpec, batch: int) -> bool:
    # cuDNN 9.19 accepts other sizes too, and gave NaN for an LSTM of 8 inputs and 136 units.
    regular = spec.inputs % 128 == spec.hidden % 128 == batch % 8 == 0
    single = spec.layers == spec.directions == 1
    return regular and single and batch * spec.hidden <= _MOST_STATIC_STATE


class RnnDescriptors(Owner):
    """One network under one of cuDNN's algorithms."""

    def __init__(self, gpu: GPUContext, problem: RnnProblem, algorithm: str) -> None:
        cudnn, dtype, precision = gpu.cudnn, gpu.narrow_dtype, gpu.precision
        self.cudnn, self.problem, self.algorithm, self.dtype = cudnn, problem, algorithm, dtype
        self.driver, self.may_replay = gpu.driver, gpu.settings.graphs
        spec = problem.spec
        self.state_shape = (spec.layers * spec.directions, problem.batch, spec.hidden)
        sums = np.dtype("f8" if precision == "double" else "f4")
        with self.acquiring() as stack:
            no_dropout = stack.enter_context(cudnn.descriptor("Dropout"))
            cudnn.call(_SET_DROPOUT, no_dropout, cudnn.handle, 0, None, 0, 0)
            self.network = stack.enter_context(cudnn.descriptor("RNN"))
            # A projection to the hidden size is cuDNN's way to say that there is none.
            cudnn.call(
                _SET_RNN, self.network, _ALGORITHMS[algorithm], _CELLS[spec.mode], _DOUBLE_BIAS,
                spec.bidirectional, _LINEAR_INPUT, DATA_TYPES[dtype], DATA_TYPES[sums],
                _MATH_TYPES[precision], spec.inputs, spec.hidden, spec.hidden, spec.layers,
                no_dropout, problem.padded,
            )  # fmt: skip
            self.state = stack.enter_context(cudnn.tensor(self.state_shape, dtype))
            self.weight_bytes = self._checked_weight_bytes()
            #: For each layer and direction, the cell at which each of `WeightSlices` starts.
            self.weight_starts = self._locate_weights()
            self.full_batch = stack.enter_context(RnnBatch(self, [problem.steps] * problem.batch))

    def _checked_weight_bytes(self) -> int:
        size, spec = c_size_t(), self.problem.spec
        self.cudnn.call(_WEIGHT_BYTES, self.cudnn.handle, self.network, size)
        if size.value != spec.weight_count * self.dtype.itemsize:
            raise GPUError(
                f"cuDNN counts {size.value // self.dtype.itemsize} weights in {spec.describe()}, "
                f"but {spec.weight_count} were expected"
            )
        return size.value

    def _locate_weights(self) -> list[list[int]]:
        cudnn, spec, found = self.cudnn, self.problem.spec, []
        with ExitStack() as stack:
            shapes = [stack.enter_context(cudnn.descriptor("Tensor")) for _ in range(2)]
            for index, slices in enumerate(spec.weight_slices):
                # By matrix or bias, then input or recurrent, then gate.
                addresses = np.empty((2, 2 * spec.gates), np.int64)
                for gate in range(2 * spec.gates):
                    matrix, bias = c_void_p(), c_void_p()
                    cudnn.call(
                        _WEIGHT_PLACE, cudnn.handle, self.network, index, self.weight_bytes,
                        _NOMINAL_WEIGHT_ADDRESS, gate, shapes[0], matrix, shapes[1], bias,
                    )  # fmt: skip
                    addresses[:, gate] = matrix.value or 0, bias.value or 0
                starts = (addresses.reshape(4, -1) - _NOMINAL_WEIGHT_ADDRESS) // self.dtype.itemsize
                gate_sizes = [[(part.stop - part.start) // spec.gates] for part in slices]
                if (np.diff(starts) != gate_sizes).any():
                    raise GPUError(f"cuDNN {cudnn.version_text} does not keep gates side by side")
                found.append(starts[:, 0].tolist())
        return found


class RnnBatch(Owner):
    """A network on sequences of given lengths."""

    def __init__(self, descriptors: RnnDescriptors, lengths: Sequence[int]) -> None:
        self._descriptors = descriptors
        cudnn, (spec, batch, steps, padded, training, _) = descriptors.cudnn, descriptors.problem
        layout = _PADDED_BY_STEP if padded else _PACKED_BY_STEP
        zero = (c_double * 1)() if padded else None
        with self.acquiring() as stack:
            self._x, self._y = (stack.enter_context(cudnn.descriptor("RNNData")) for _ in range(2))
            for data, width in ((self._x, spec.inputs), (self._y, spec.outputs)):
                sizes = (steps, batch, width, ints(lengths))
                cudnn.call(_SET_DATA, data, DATA_TYPES[descriptors.dtype], layout, *sizes, zero)
            work, reserve = c_size_t(), c_size_t()
            cudnn.call(
                _SPACE_BYTES, cudnn.handle, descriptors.network, training, self._x, work, reserve
            )
            # The standard algorithm launches several kernels a step, and waits between them.
            self._work: Cudnn | Replays = cudnn
            is_short = steps * spec.layers <= _MOST_REPLAYED_STEPS
            if descriptors.may_replay and is_short and not padded:
                self._work = stack.enter_context(Replays(descriptors.driver, cudnn))
        self.workspace_bytes = work.value
        self.reserve_bytes = reserve.value if training else 0

    def forward(self, inputs: Tensors, outputs: Tensors, spaces: Spaces) -> None:
        own = self._descriptors
        self._work.call(
            _FORWARD, own.cudnn.handle, own.network, own.problem.training, spaces.lengths,
            self._x, inputs.sequences, self._y, outputs.sequences,
            own.state, inputs.h, outputs.h, own.state, inputs.c, outputs.c,
            *self._sized(spaces.weights, spaces),
        )  # fmt: skip

    def backward_data(
        self, inputs: Tensors, y: DeviceArray, d_outputs: Tensors, d_inputs: Tensors, spaces: Spaces
    ) -> None:
        """It spends the reserve, which from then on serves `backward_weights` alone."""
        own = self._descriptors
        self._work.call(
            _BACKWARD_DATA, own.cudnn.handle, own.network, spaces.lengths,
            self._y, y, d_outputs.sequences, self._x, d_inputs.sequences,
            own.state, inputs.h, d_outputs.h, d_inputs.h,
            own.state, inputs.c, d_outputs.c, d_inputs.c,
            *self._sized(spaces.weights, spaces),
        )  # fmt: skip

    def backward_weights(
        self, inputs: Tensors, y: DeviceArray, d_weights: DeviceArray, spaces: Spaces
    ) -> None:
        """Adds to `d_weights`."""
        own = self._descriptors
        self._work.call(
            _BACKWARD_WEIGHTS, own.cudnn.handle, own.network, _ADD_TO_GRADIENT, spaces.lengths,
            self._x, inputs.sequences, own.state, inputs.h, self._y, y,
            *self._sized(d_weights, spaces),
        )  # fmt: skip

    def _sized(self, weights: DeviceArray, spaces: Spaces) -> tuple[object, ...]:
        return (
            self._descriptors.weight_bytes, weights,
            self.workspace_bytes, spaces.workspace,
            self.reserve_bytes, spaces.reserve,
        )  # fmt: skip


class Spaces(NamedTuple):
    """The device memory that each call is lent."""

    weights: DeviceArray
    workspace: DeviceArray
    reserve: DeviceArray | None
    #: As 32-bit integers, if the problem is padded.
    lengths: DeviceArray | None
