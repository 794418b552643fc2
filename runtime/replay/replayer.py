"""When a loop is replayed, when it is recorded, and when both are given up."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from ...gpu.errors import GPUError, NotCapturable
from ...instructions.gpu.fused.target import GpuTarget
from ...instructions.values import Value
from ...lang import ir
from ...lang.errors import Fault
from .builtins import Builtins
from .plans import Plans
from .recording import Recorder
from .running import Run, Store, Uncapturable
from .symbols import Layout, Symbol
from .traces import StepSession, Trace
from .tracing import LoopEnded, Tracer

if TYPE_CHECKING:
    from ..program import Program
    from ..session import RunSession
    from .watching import HotLoop

_MOST_TRACES, _MOST_REFUSALS = 24, 3
# Beyond the first few, so many replayed rounds must have paid for a trace, and for a graph.
_FREE_TRACES, _ROUNDS_FOR_A_TRACE = 5, 8
_FREE_GRAPHS, _ROUNDS_FOR_A_GRAPH = 16, 4
# The host runs no further ahead of the card, so that an alarm, Ctrl-C or a time limit is soon felt.
_STEPS_BETWEEN_WAITS = 4096
_UNSTEADY = "its path, its sizes or a number that kernels have built in keep changing"


class Replayer:
    """The traces of one loop, or of one entry point."""

    def __init__(self, program: Program, site: HotLoop) -> None:
        gpu, placement = program.engine.gpu, program.engine.placement
        assert gpu is not None and placement is not None
        self._program, self._site, self._gpu, self._placement = program, site, gpu, placement
        #: By the layouts of what is captured, and of what is carried in.
        self._traces: dict[Layout, dict[Layout, list[Trace]]] = {}
        self._recordings = self._refusals = 0
        self._plans = Plans(GpuTarget(gpu))
        self._key = object()
        self._steps_ahead = 0
        self._sparse_met: list[weakref.ref[Value]] = []

    @property
    def has_traces(self) -> bool:
        return any(any(each.values()) for each in self._traces.values())

    @property
    def is_hopeless(self) -> bool:
        return self._refusals >= _MOST_REFUSALS - 1 and not self.has_traces

    def replay(
        self,
        session: RunSession,
        counters: Iterator[int | None],
        carried: list[Value],
        captured: Sequence[Value],
    ) -> tuple[bool, int | None, list[Value]]:
        """Rounds for as long as traces fit. It takes `carried` over.

        It gives whether the counters ran out, else the one that is due, and the carried values.
        """
        gpu, copies, site = self._gpu, self._placement.copies, self._site
        copies.next_operation()
        store = gpu.plans.get(self._key, lambda: Store(gpu))
        if site.loop is not None:
            session.kept(_Stores).add(store)
        run = Run(gpu, copies, store, session, carried, captured, self._count_graph)
        by_layout = self._traces.setdefault(run.captured_layout, {})
        if self._meets_new_sparse(run.captured) and any(by_layout.values()):
            return False, next(counters), run.layout.nested(run.leaves())
        layout, traces, ended, counter = None, [], True, None
        with closing(run):
            for counter in counters:
                if session.check:
                    session.check()
                if run.layout is not layout:
                    layout = run.layout
                    traces = by_layout.setdefault(layout, [])
                if not self._round(session, run, traces, counter):
                    ended = False
                    break
        if len(by_layout) + len(self._traces) > 4 * _MOST_TRACES:
            self._forget_layouts_without_traces()
        return ended, counter, run.layout.nested(run.leaves(to_keep=True))

    def _meets_new_sparse(self, captured: Sequence[Value]) -> bool:
        """A round of instructions must then derive what products need of it. A capture cannot."""
        copies, before = self._placement.copies, self._sparse_met
        sparse = [copies.of(each) or each for each in captured if hasattr(each, "nnz")]
        self._sparse_met = [*map(weakref.ref, sparse)]
        return not all(any(met() is each for met in before) for each in sparse)

    def _round(
        self, session: RunSession, run: Run, traces: list[Trace], counter: int | None
    ) -> bool:
        site = self._site
        for trace in itertools.chain(traces, self._new_trace(session, run, traces, counter)):
            try:
                fits = run.attempt(trace, counter)
            except Uncapturable as refusal:
                traces.remove(trace)
                self._refuse(refusal.__cause__, "")
                return False
            if fits:
                site.replayed += 1
                site.watcher.steps_replayed += len(trace.steps)
                self._steps_ahead += len(trace.steps) + 1
                if self._steps_ahead >= _STEPS_BETWEEN_WAITS:
                    self._steps_ahead = 0
                    self._gpu.synchronize()
                    run.read_alarm()
                return True
        return False

    def _new_trace(
        self, session: RunSession, run: Run, traces: list[Trace], counter: int | None
    ) -> Iterator[Trace]:
        allowed = min(_MOST_TRACES, _FREE_TRACES + self._site.replayed // _ROUNDS_FOR_A_TRACE)
        if self._recordings >= allowed:
            self._site.reason = _UNSTEADY
        elif self._refusals < _MOST_REFUSALS and (trace := self._record(session, run, counter)):
            self._recordings += 1
            # Equal layouts are one object, which a round can tell at a glance.
            trace.layout = run.layout if trace.layout == run.layout else trace.layout
            traces.append(trace)
            yield trace

    def _record(self, session: RunSession, run: Run, counter: int | None) -> Trace | None:
        site, copies, leaves = self._site, self._placement.copies, run.leaves()
        seeds, recorder = session.seeds.getstate(), None
        try:
            with (
                closing(StepSession(session)) as steps_session,
                closing(Recorder(self._gpu, copies, steps_session)) as recorder,
            ):
                inputs = recorder.inputs("carried", run.layout, leaves)
                inputs += recorder.inputs("captured", run.captured_layout, run.captured)
                given = dict(zip([*site.carried, *site.captured], inputs, strict=True))
                if isinstance(site.loop, ir.For):
                    given[site.loop.variable] = Symbol(counter, name="counter")
                builtins = Builtins(recorder, copies, session)
                tracer = Tracer(self._program, recorder, builtins, self._plans)
                results = tracer.round(site.function, site.loop, given)
                recorder.title = ""
                builtins.recurrent.finish()
                trace = recorder.finish(results, self._wanted_on_host())
            site.watcher.unrolled |= tracer.inner_loops
            return trace
        except LoopEnded:
            pass
        except Exception as failure:  # an error of the script comes again, from the instructions
            self._refuse(failure, recorder.title if recorder else "")
        finally:
            session.seeds.setstate(seeds)
        return None

    def _wanted_on_host(self) -> list[int]:
        """A while loop's test then needs no graph, so no round is run in vain after the last."""
        loop = self._site.loop
        if loop is None:
            return list(range(len(self._site.function.results)))
        if not isinstance(loop, ir.While):
            return []
        read = {loop.condition, *(v for each in ir.walk(loop.test) for v in ir.read_by(each))}
        return [position for position, phi in enumerate(loop.phis) if phi.value in read]

    def _refuse(self, failure: BaseException | None, title: str) -> None:
        self._refusals += 1
        message = failure.message if isinstance(failure, GPUError | Fault) else repr(failure)
        self._site.reason = f"{title}: {message}" if title else message

    def _count_graph(self) -> None:
        site = self._site
        if site.graphs >= _FREE_GRAPHS + site.replayed // _ROUNDS_FOR_A_GRAPH:
            raise NotCapturable("its matrices keep moving")
        site.graphs += 1

    def _forget_layouts_without_traces(self) -> None:
        self._traces = {
            captured: kept
            for captured, each in self._traces.items()
            if (kept := {carried: traces for carried, traces in each.items() if traces})
        }


class _Stores(set[Store]):
    """The graphs of a loop last until the end of the run."""

    def close(self) -> None:
        while self:
            self.pop().close()
