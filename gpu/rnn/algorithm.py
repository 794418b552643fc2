"""The RNN algorithm objects."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .. import exchange
from ..algorithm import Algorithm
from ..array import DeviceArray
from ..checks import whole_number
from ..copying import by_rows, converted, copy
from ..errors import GPUError
from ..scalars import DeviceScalar
from .choice import Choice
from .lengths import Lengths
from .network import Matrices, Network, Seed, StackedWeights, Weights
from .spec import RnnProblem, RnnSpec, checked_lengths

if TYPE_CHECKING:
    from ..context import GPUContext

# Odd and without pattern, so that the series of neighbouring seeds do not meet.
_SEED_STRIDE = 0x9E3779B97F4A7C15


class RnnAlgorithm(Algorithm):
    """A recurrent network on `batch` sequences of up to `steps` steps, run by the fastest
    algorithm that the settings allow.

        with RnnAlgorithm(gpu, RnnSpec("lstm", inputs=28, hidden=128), batch=64, steps=28) as rnn:
            y, hn, cn = rnn.forward(x, w)
            dx, dw, dh0, dc0 = rnn.backward(dy)

    Arrays come in through DLPack and go out as CuPy's, with a row for each sequence: `x` is
    batch x (steps * inputs), `y` is batch x (steps * directions * hidden), and a state is
    batch x (layers * directions * hidden). `w` has the weights in the order of PyTorch's
    `parameters()`. Past a sequence's length, `y` and `dx` are zero.

    The object owns its workspace, the dropout masks, a share in the cached descriptors, and the
    reserve space if it is for `training`. Closing frees each under the context's policy for its
    kind. It holds one forward pass, so two that wait for their backward pass need two objects.
    Each forward pass draws new dropout masks, in a series that `seed` repeats.

    Bad sizes raise `ValueError`, before any work on the device.
    """

    #: A subclass keeps to one, and is unavailable where that cannot serve.
    _family: str | None = None

    def __init__(
        self,
        gpu: GPUContext,
        spec: RnnSpec,
        batch: int,
        steps: int,
        *,
        lengths: Sequence[float] | DeviceArray | None = None,
        training: bool = True,
        seed: Seed | None = None,
        stacked: bool = False,
    ) -> None:
        super().__init__(gpu)
        batch, steps = whole_number("batch", batch, least=1), whole_number("steps", steps, least=1)
        if not isinstance(seed, DeviceScalar):
            seed = secrets.randbits(64) if seed is None else whole_number("seed", seed)
        if stacked and (spec.mode, spec.layers, spec.directions) != ("lstm", 1, 1):
            raise ValueError(f"stacked weights are one LSTM layer's, not for {spec.describe()}")
        if lengths is None or isinstance(lengths, DeviceArray):
            ragged: Lengths | None = lengths
        else:
            ragged = checked_lengths(lengths, batch, steps)
        self._spec, self._training = spec, training
        self._seed: Seed = seed
        self._x_shape, self._y_shape = (batch, steps * spec.inputs), (batch, steps * spec.outputs)
        self._state_shape = (batch, spec.layers * spec.outputs)
        self._workspace: DeviceArray | None = None
        self._copies: list[DeviceArray] = []
        #: Those of the latest forward pass that was completed, for the layout of their gradient.
        self._weight_shapes: list[tuple[int, ...]] | None = None

        self._problem = problem = RnnProblem(
            spec, batch, steps, ragged is not None, training, stacked
        )
        family = self._family or gpu.settings.rnn
        self._network: Network | None = None
        with self.acquiring() as stack:
            choice = gpu.plans.get((Choice, problem, family), lambda: Choice(gpu, problem, family))
            if (network := choice.open(ragged)) is not None:
                self._network = stack.enter_context(network)
                stack.callback(self.release_workspace)
                stack.callback(self._release_copies)
                self._take_workspace()
            elif self._family is None:
                raise GPUError(
                    f"no {family} algorithm can run {spec.describe()} "
                    f"for {steps} steps on this card",
                    'set gpu.rnn to "auto"',
                )

    def is_available(self) -> bool:
        """Whether it can run this network on this card. If not, its passes raise."""
        self.require_open()
        return self._network is not None

    @property
    def algorithm(self) -> str:
        """The name of what was chosen."""
        return self._available().name

    @property
    def workspace_bytes(self) -> int:
        return self._network.workspace_bytes if self._network else 0

    @property
    def reserve_bytes(self) -> int:
        return self._network.reserve_bytes if self._network else 0

    def forward(
        self,
        x: Any,
        w: Any,
        h0: Any = None,
        c0: Any = None,
        *,
        wanted: Sequence[bool] = (True, True, True),
    ) -> tuple[Any, ...]:
        """Gives y, hn and cn, or None for each that is not `wanted`. Only an LSTM has a cn."""
        with self._operation(x) as foreign:
            network = self._available()
            given = [self._take("x", x, self._x_shape), *self._take_states(h0=h0, c0=c0)]
            weights = self._take_weights(w)
            results = self._results(self._y_shape, wanted)
            workspace = self._take_workspace()
            self._weight_shapes = None
            self._release_copies()
            if foreign and self._training and network.keeps_arguments:
                weights, *given = map(self._copy, (weights, *given))
            network.forward(Matrices(*given), weights, results, self._seed, workspace)
            if isinstance(self._seed, int):
                self._seed += _SEED_STRIDE
            parts = weights if isinstance(weights, StackedWeights) else [weights]
            self._weight_shapes = [part.shape for part in parts]
            return self._give(results, foreign)

    def backward(
        self,
        dy: Any,
        dhn: Any = None,
        dcn: Any = None,
        *,
        wanted: Sequence[bool] = (True, True, True, True),
    ) -> tuple[Any, ...]:
        """Gives dx, dw, dh0 and dc0 from the gradients of the latest forward pass's results.

        None stands for a gradient of zero. It may be called any number of times, and is not
        affected by changes to another library's arrays that the forward pass was given.
        """
        with self._operation(dy, dhn, dcn) as foreign:
            if not self._training:
                raise GPUError("backward needs an RnnAlgorithm that was made with training=True")
            if self._weight_shapes is None:
                raise GPUError("backward needs a forward pass before it")
            given = self._take("dy", dy, self._y_shape), *self._take_states(dhn=dhn, dcn=dcn)
            results = self._results(self._x_shape, (wanted[0], *wanted[2:]))
            dw: Weights | None = None
            if wanted[1]:
                parts = [self._gpu.empty(shape) for shape in self._weight_shapes]
                dw = parts[0] if len(parts) == 1 else StackedWeights(*parts)
            self._available().backward(Matrices(*given), dw, results, self._take_workspace())
            return self._give((results.sequences, dw, results.h, results.c), foreign)

    def release_workspace(self) -> None:
        """Let other work have the workspace until the next pass, which takes a new one."""
        workspace, self._workspace = self._workspace, None
        if workspace is not None and not workspace.freed:
            workspace.free()

    @contextmanager
    def _operation(self, *arrays: Any) -> Iterator[bool]:
        """Says whether the arrays are another library's, whose caller cuts no operations."""
        foreign = not any(isinstance(array, DeviceArray) for array in arrays)
        with self._gpu.turn():
            self.require_open()
            if foreign:
                self._gpu.memory.next_operation()
            yield foreign

    def _available(self) -> Network:
        if self._network is None:
            raise GPUError(f"{type(self).__name__} cannot run {self._spec.describe()} on this card")
        return self._network

    def _copy(self, array: Any) -> Any:
        if array is None:
            return None
        self._copies.append(copy(self._gpu, array, array.dtype, "reserve"))
        return self._copies[-1]

    def _release_copies(self) -> None:
        while self._copies:
            if not (array := self._copies.pop()).freed:
                array.free()

    def _take_workspace(self) -> DeviceArray:
        if self._workspace is None:
            self._workspace = self._gpu.allocate(self.workspace_bytes, "workspace")
        return self._workspace

    def _take(self, name: str, given: Any, *shapes: tuple[int, ...]) -> Any:
        if given is None and name not in ("x", "w"):
            return None
        array = exchange.take(self._gpu, given)
        if array.shape not in shapes:
            raise ValueError(
                f"{name} must have the shape {shapes[0]} for {self._spec.describe()}, "
                f"but has {array.shape}"
            )
        return by_rows(self._gpu, converted(self._gpu, array, self._gpu.dtype))

    def _take_states(self, **states: Any) -> list[DeviceArray | None]:
        name, cell = list(states.items())[1]
        if cell is not None and not self._spec.has_cell_state:
            raise ValueError(f"{name} is given, but mode {self._spec.mode} has no cell state")
        return [self._take(name, state, self._state_shape) for name, state in states.items()]

    def _take_weights(self, w: Any) -> Weights:
        spec = self._spec
        if not self._problem.stacked:
            return self._take("w", w, (spec.weight_count,), (spec.weight_count, 1))
        return StackedWeights(
            self._take("w", w.matrix, (spec.inputs + spec.hidden, 4 * spec.hidden)),
            self._take("w", w.bias, (1, 4 * spec.hidden)),
        )

    def _results(self, sequences: tuple[int, int], wanted: Sequence[bool]) -> Matrices:
        empty, has_c = self._gpu.empty, self._spec.has_cell_state
        return Matrices(
            empty(sequences) if wanted[0] else None,
            empty(self._state_shape) if wanted[1] else None,
            empty(self._state_shape) if wanted[2] and has_c else None,
        )

    def _give(self, results: Sequence[Any], foreign: bool) -> tuple[Any, ...]:
        if not foreign:
            return tuple(results)
        # The caller's arrays are free to change once the device has read them.
        self._gpu.synchronize()
        return tuple(array and exchange.hand_out(self._gpu, array) for array in results)


class PersistentRnn(RnnAlgorithm):
    """Our kernels that keep the recurrent weights on the chip, if they fit on this card."""

    _family = "persistent"


class StepwiseRnn(RnnAlgorithm):
    """A cuBLAS product and one kernel of ours for each step. It takes any size."""

    _family = "stepwise"


class CudnnRnn(RnnAlgorithm):
    """The fastest of cuDNN's algorithms, for up to 65,535 steps."""

    _family = "cudnn"
