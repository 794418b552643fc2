"""What all the runs of one runtime share: its settings, its GPU and its instructions."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..gpu.errors import GPUError, GPUUnavailable
from ..gpu.extras import install_advice
from ..instructions.blas_threads import limited_blas, usable_cores
from ..instructions.native.policy import Mode
from ..lang.errors import DMLError, Fault, error_at
from .config import Settings
from .control import CURRENT, Cancelled, Governed, Stopped
from .library import Files
from .lowering import Lowering
from .statistics import Statistics

if TYPE_CHECKING:
    from ..gpu.context import GPUContext
    from ..gpu.memory import MemoryFigures
    from ..lang.fusion.targets import Target
    from .cluster.connection import Cluster
    from .cluster.distribution import Distribution
    from .placement.placing import Placement

_NOTHING = nullcontext()


class Engine:
    def __init__(self, settings: Settings, *, keep_statistics: bool = False) -> None:
        self.settings = settings
        self.dtype = np.dtype(np.float64 if settings.precision == "double" else np.float32)
        self.threads = settings.threads or usable_cores()
        self.seeds = random.Random(settings.seed)
        self.files = Files(settings.library, allow_disk=settings.allow_io)
        self.gpu = _open_gpu(settings)
        self.placement: Placement | None = None
        if self.gpu is not None:
            from .placement import placing

            self.placement = placing.Placement(self.gpu, force=settings.force_gpu)
        self.native_mode: Mode = "when it pays" if settings.optimize else "never"
        self.cluster = self._open_cluster() if settings.uses_cluster else None
        self.distribution: Distribution | None = None
        if self.cluster is not None:
            from .cluster import distribution

            self.distribution = distribution.Distribution(
                self.cluster, settings.dask.partition_above
            )
        self.statistics = Statistics(self.gpu, self.cluster) if keep_statistics else None
        self.lowering = Lowering(self.placement, self.statistics, self.distribution)
        self._gpu_lock = threading.RLock()
        self._closed = False

    def _open_cluster(self) -> Cluster:
        with ExitStack() as unless_open:
            if self.gpu is not None:
                unless_open.callback(self.gpu.close)
            try:
                from .cluster.connection import Cluster

                cluster = Cluster(self)
            except ModuleNotFoundError as error:
                message = f"running on a cluster needs {error.name}, which is not installed"
                raise error_at(None, message, install_advice("dask")) from None
            except Fault as fault:
                raise fault.at(None) from None
            unless_open.pop_all()
        return cluster

    @property
    def plans_at_once(self) -> bool:
        """Whether a region is planned when it is first met, however small its matrices are."""
        return self.native_mode == "at once"

    def fusion_target(self, operands: Sequence[Any]) -> Target:
        """The device that is to run a region on operands like these."""
        distribution = self.distribution
        if self.placement is None or (distribution and distribution.holds_any(operands)):
            target = self._host_target()
        else:
            target = self.placement.fusion.target_for(operands, self._host_target)
        return distribution.fusion_target(target) if distribution else target

    def _host_target(self) -> Target:
        from ..instructions.fused.target import HostTarget

        # With a GPU, a matrix on the host may have a copy there, which a write would outdate.
        return HostTarget(reuse=self.placement is None, at_once=self.plans_at_once)

    def running(self) -> AbstractContextManager[None]:
        """Held from taking a run's inputs until its outputs are handed out."""
        self._require_open()
        return self._with_resources() if self.placement or self.settings.threads else _NOTHING

    def memory_figures(self) -> MemoryFigures | None:
        with self._gpu_lock:
            self._require_open()
            return self.gpu.memory_figures() if self.gpu else None

    def _require_open(self) -> None:
        if self._closed:
            raise DMLError("this runtime is closed")

    @contextmanager
    def _with_resources(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.settings.threads:
                stack.enter_context(limited_blas(self.threads))
            try:
                if self.placement is not None:
                    self._wait_for_gpu()
                    stack.callback(self._gpu_lock.release)
                    stack.enter_context(self.placement.run_scope())
                yield
            except GPUError as error:
                raise DMLError(str(error)) from error

    def _wait_for_gpu(self) -> None:
        governed = CURRENT.get()
        try:
            while not self._gpu_lock.acquire(timeout=0.02 if governed else -1):
                cast(Governed, governed).check()
        except Stopped as stop:
            raise Cancelled(stop.message, stop.timed_out) from None

    def close(self) -> None:
        with self._gpu_lock:
            if self.placement is not None:
                self.placement.require_idle()
            self._closed = True
            if self.cluster is not None:
                self.cluster.close()
            if self.gpu is not None:
                self.gpu.close()


def _open_gpu(settings: Settings) -> GPUContext | None:
    if settings.device == "cpu":
        return None
    from ..gpu.context import GPUContext

    try:
        return GPUContext(settings.gpu, settings.precision)
    except GPUError as error:
        if settings.device != "auto" or not isinstance(error, GPUUnavailable):
            raise DMLError(f"cannot use the GPU: {error}") from None
        print(f"note: no usable GPU, so falling back to the CPU: {error}", file=sys.stderr)
        return None
