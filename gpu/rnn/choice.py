"""Which networks compete for a problem, and which of them runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..array import DeviceArray
from ..errors import GPUError, NotCapturable, NotSupported, OutOfDeviceMemory
from ..fastest import ranked
from ..nvidia.cudnn_rnn import MOST_STEPS, algorithms_to_try
from ..nvidia.replays import CALLS_BEFORE_CAPTURE
from ..sizes import pieces
from .cudnn_network import CudnnNetwork
from .layered import LayeredNetwork, Recurrence
from .lengths import Lengths
from .network import Matrices, Network, StackedWeights, Weights
from .persistent import PersistentSteps, card_of
from .persistent_plans import LaunchPlan, launch_plans
from .spec import RnnProblem
from .stepwise import Steps

if TYPE_CHECKING:
    from ..context import GPUContext

# Steps all cost alike, and a short trial needs little time and memory.
_TIMED_STEPS = 32


class Choice:
    """The rivals of one family, or of all under "auto". It is kept in the context's plans."""

    def __init__(self, gpu: GPUContext, problem: RnnProblem, family: str) -> None:
        self._gpu, self._problem = gpu, problem
        # Batches and lengths that are nearly the same share their timings and their kernels.
        unit = 1 << max(problem.batch.bit_length() - 3, 0)
        self._typical = problem._replace(
            batch=pieces(problem.batch, unit) * unit,
            steps=min(1 << (problem.steps - 1).bit_length(), _TIMED_STEPS),
        )
        self._plans: dict[str, LaunchPlan] = {}
        if family in ("auto", "persistent"):
            spec, size = problem.spec, gpu.dtype.itemsize
            sizes = spec.gates, spec.hidden, size, self._typical.batch, spec.directions
            best = launch_plans(card_of(gpu), *sizes)
            self._plans = {f"persistent ({plan})": plan for plan in best}
        methods = algorithms_to_try(problem, gpu.precision) if problem.steps <= MOST_STEPS else []
        theirs, stepwise = [f"cudnn {method}" for method in methods], [Steps.name]
        # Without timing: only cuDNN takes a large layer to the tensor cores in a narrow type.
        others = theirs + stepwise if gpu.narrows else stepwise + theirs
        self._rivals = [*self._plans, *(n for n in others if family in ("auto", n.split()[0]))]
        self._recurrences: dict[tuple[str, RnnProblem], Recurrence] = {}

    def open(self, lengths: Lengths | None) -> Network | None:
        """The fastest network that the card has room for. None if no rival takes the problem."""
        hindrance: GPUError | None = None
        for rival in self._ranking:
            try:
                return self._network(rival, self._problem, lengths)
            except (OutOfDeviceMemory, NotCapturable) as failure:
                hindrance = failure.with_traceback(None)  # or a cycle would keep the arguments
            except NotSupported:
                continue
        if hindrance is not None:
            raise hindrance
        return None

    def close(self) -> None:
        self._recurrences.clear()

    @cached_property
    def _ranking(self) -> list[str]:
        spec, batch, steps, *_ = self._problem
        work = batch * steps * spec.weight_count
        return ranked(self._gpu, str(self._typical), work, self._rivals, self._trial)

    def _network(self, rival: str, problem: RnnProblem, lengths: Lengths | None) -> Network:
        gpu, (family, _, method) = self._gpu, rival.partition(" ")
        if family == "cudnn":
            if isinstance(lengths, DeviceArray):
                raise NotCapturable("cuDNN needs its lengths on the host")
            return CudnnNetwork(gpu, problem, lengths, method)
        if (key := (rival, problem)) not in self._recurrences:
            plan = self._plans.get(rival)
            made = PersistentSteps(gpu, problem, plan) if plan else Steps(gpu, problem)
            self._recurrences[key] = made
        return LayeredNetwork(gpu, problem, lengths, self._recurrences[key])

    @contextmanager
    def _trial(self, rival: str) -> Iterator[Callable[[], None]]:
        gpu, (spec, batch, steps, padded, training, stacked) = self._gpu, self._typical
        with ExitStack() as stack:
            own = stack.enter_context

            def zeros(*shape: int) -> DeviceArray:
                return own(gpu.zeros(shape, kind="workspace"))

            def weights() -> Weights:
                if not stacked:
                    return zeros(spec.weight_count)
                units = spec.gates * spec.hidden
                return StackedWeights(zeros(spec.inputs + spec.hidden, units), zeros(1, units))

            network = own(self._network(rival, self._typical, [steps] * batch if padded else None))
            workspace = own(gpu.allocate(network.workspace_bytes, "workspace"))
            x, y = (
                Matrices(zeros(batch, steps * n), None, None) for n in (spec.inputs, spec.outputs)
            )
            passes = [partial(network.forward, x, weights(), y, 0, workspace)]
            if training:
                nothing = Matrices(None, None, None)
                passes.append(partial(network.backward, y, weights(), nothing, workspace))

            def work() -> None:
                for one in passes:
                    one()

            for _ in range(CALLS_BEFORE_CAPTURE * isinstance(network, CudnnNetwork)):
                work()  # from then on its calls are replayed, as they would be in a loop
            yield work
