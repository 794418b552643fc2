"""Recurrent networks on the GPU, through the RNN algorithm object.

Note [Caches]. An algorithm keeps what its backward pass needs in a reserve of its own layout. So
the caches of `lstm` are deferred: computed from the arguments if a script reads them, and else
mere tickets by which `lstm_backward` knows that the reserve may answer. Caches with any other
history are used as they are, as on the CPU.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.digest import device_digests
from ...gpu.rnn.algorithm import RnnAlgorithm
from ...gpu.rnn.network import StackedWeights
from ...gpu.rnn.spec import RnnSpec
from ...gpu.scalars import DeviceScalar
from ..builtins.recurrent import lstm, lstm_backward, rnn, rnn_backward
from ..recurrent.arguments import RnnCall, lstm_shapes, rnn_call
from ..recurrent.lstm import Lstm
from ..recurrent.pending import PendingPasses
from ..recurrent.seeds import seed_backward, seed_forward
from ..session import Session, Site
from ..sparsity import dense
from ..values import is_sparse
from .calling import Deferred, traits

# Passes that wait, the newest apart, may hold this share of the device's memory.
_PENDING_SHARE = 0.25


class _Reserves(PendingPasses):
    def discard(self, work: RnnAlgorithm) -> None:
        work.close()


class _Pass(NamedTuple):
    """A forward pass by its arguments."""

    call: RnnCall
    X: DeviceArray
    weights: DeviceArray | StackedWeights
    h0: DeviceArray | None
    c0: DeviceArray | None

    def forward(
        self, gpu: GPUContext, session: Session, wanted: Sequence[bool], *, training: bool
    ) -> tuple[Any, ...]:
        with ExitStack() as stack:
            algorithm = stack.enter_context(self._algorithm(gpu, training))
            results = algorithm.forward(*self[1:], wanted=wanted)
            if training:
                algorithm.release_workspace()
                room = int(_PENDING_SHARE * gpu.memory.limit)
                held = algorithm.reserve_bytes + sum(a.nbytes for a in self._arrays() if a)
                session.kept(_Reserves).keep(self._key(), algorithm, held, room)
                stack.pop_all()
        return results

    def backward(
        self,
        gpu: GPUContext,
        session: Session,
        gradients: Sequence[DeviceArray | None],
        wanted: Sequence[bool],
    ) -> tuple[Any, ...]:
        kept = session.kept(_Reserves).take(self._key())
        with kept or self._algorithm(gpu, training=True) as algorithm:
            if kept is None:
                algorithm.forward(*self[1:], wanted=(False, False, False))
            return algorithm.backward(*gradients, wanted=wanted)

    def _algorithm(self, gpu: GPUContext, training: bool) -> RnnAlgorithm:
        spec, steps, lengths, seed = self.call
        batch = self.X.shape[0]
        stacked = isinstance(self.weights, StackedWeights)
        return RnnAlgorithm(
            gpu, spec, batch, steps, lengths=lengths, training=training, seed=seed, stacked=stacked
        )

    def _arrays(self) -> list[DeviceArray | None]:
        weights = self.weights if isinstance(self.weights, StackedWeights) else [self.weights]
        return [self.X, *weights, self.h0, self.c0]

    def _key(self) -> object:
        """In a graph, the seed and the lengths are on the device too."""
        parts: list[Any] = [*self.call, *self._arrays()]
        parts = [each.cell if type(each) is DeviceScalar else each for each in parts]
        return [each.stamp if type(each) is DeviceArray else each for each in parts]


class _Ticket(list[DeviceArray]):
    """What cache number `place` is computed from: the matrices of its `lstm`. See Note [Caches]."""

    def __init__(self, matrices: Sequence[DeviceArray], place: int) -> None:
        super().__init__(matrices)
        self.place = place


def _lstm_work(X: Any, W: Any, b: Any, out0: Any, *rest: Any) -> float:
    return X.shape[0] * X.shape[1] / (W.shape[0] - out0.shape[1]) * W.shape[0] * W.shape[1]


@lstm.gpu
@traits(work=_lstm_work)
def _lstm(gpu: GPUContext, session: Session, site: Site, *arguments: Any) -> Any:
    matrices, sequences = arguments[:5], arguments[5]
    forward = _lstm_pass(*matrices)
    if not forward.X.size:
        return NotImplemented
    out_wanted, c_wanted, *caches_wanted = site.wanted
    wanted = (out_wanted and sequences, out_wanted and not sequences, c_wanted)
    y, hn, cn = forward.forward(gpu, session, wanted, training=site.followed_by("lstm_backward"))
    caches = _deferred_caches(gpu, arguments) if any(caches_wanted) else [None] * 3
    return y if sequences else hn, cn, *caches


@lstm_backward.gpu
@traits(work=lambda *given: 2 * _lstm_work(*given), as_is=("cache_out", "cache_c", "cache_ifog"))
def _lstm_backward(gpu: GPUContext, session: Session, site: Site, *arguments: Any) -> Any:
    matrices, (sequences, dout, dc), caches = arguments[:5], arguments[5:8], arguments[8:]
    if caches[0] is not None:
        if not _are_tickets(gpu, caches, matrices):
            return _gradients_from_caches(gpu, arguments, site.wanted)
        matrices = caches[0].reads
    forward = _lstm_pass(*matrices)
    if not forward.X.size:
        return NotImplemented
    of_X, of_W, of_b, *of_states = site.wanted
    gradients = (dout, None, dc) if sequences else (None, dout, dc)
    dX, dW, *d_states = forward.backward(gpu, session, gradients, (of_X, of_W or of_b, *of_states))
    return dX, *(dW or (None, None)), *d_states


def _lstm_pass(
    X: DeviceArray, W: DeviceArray, b: DeviceArray, out0: DeviceArray, c0: DeviceArray
) -> _Pass:
    units = out0.shape[1]
    inputs = W.shape[0] - units
    call = RnnCall(RnnSpec("lstm", inputs, units), X.shape[1] // inputs, None, 0)
    return _Pass(call, X, StackedWeights(W, b), out0, c0)


def _are_tickets(gpu: GPUContext, caches: Sequence[Any], matrices: Sequence[DeviceArray]) -> bool:
    """Whether these are the unread caches of one `lstm` on arguments of the same values."""
    tickets = [cache.reads if isinstance(cache, Deferred) else () for cache in caches]
    for place, ticket in enumerate(tickets):
        if not isinstance(ticket, _Ticket) or ticket.place != place or ticket != tickets[0]:
            return False
    pairs = zip(tickets[0], matrices, strict=True)
    others = [array for old, new in pairs if old.stamp != new.stamp for array in (old, new)]
    if not others:
        return True
    digests = device_digests(gpu, others)
    found = [(array.shape, digest) for array, digest in zip(others, digests, strict=True)]
    return found[::2] == found[1::2]


def _deferred_caches(gpu: GPUContext, arguments: Sequence[Any]) -> list[Deferred]:
    matrices, computed = arguments[:5], list[DeviceArray]()

    def compute(place: int) -> DeviceArray:
        if not computed:
            with gpu.arrays.scope() as xp:
                layer = Lstm(xp, *map(gpu.arrays.view, matrices))
                computed[:] = map(gpu.arrays.adopt, layer.caches(layer.trace()))
        return computed[place]

    return [
        Deferred(shape, functools.partial(compute, place), _Ticket(matrices, place))
        for place, shape in enumerate(lstm_shapes(*arguments)[2:])
    ]


def _gradients_from_caches(
    gpu: GPUContext, arguments: Sequence[Any], wanted: Sequence[bool]
) -> Any:
    matrices, (sequences, dout, dc) = arguments[:5], arguments[5:8]
    caches = [_on_device(gpu, cache) for cache in arguments[8:]]
    if None in caches:
        return NotImplemented
    view = gpu.arrays.view
    with gpu.arrays.scope() as xp:
        layer = Lstm(xp, *map(view, matrices))
        trace = layer.trace_in([view(cache) for cache in caches if cache is not None])
        found = layer.gradients(trace, sequences, view(dout), view(dc), wanted)
        return tuple(None if made is None else gpu.arrays.adopt(made) for made in found)


def _on_device(gpu: GPUContext, cache: Any) -> DeviceArray | None:
    if isinstance(cache, Deferred):
        return cache.result()
    if isinstance(cache, np.ndarray) or is_sparse(cache):
        return gpu.upload(dense(cache))
    return cache if isinstance(cache, DeviceArray) else None


@rnn.gpu
@traits(work=lambda X, W, mode, steps, *rest: X.shape[0] * steps * W.shape[0], numbers=("seed",))
def _rnn(gpu: GPUContext, session: Session, site: Site, *arguments: Any) -> Any:
    forward = _rnn_pass(*arguments)
    if not forward.X.size:
        return NotImplemented
    training = site.followed_by("rnn_backward")
    digests = functools.partial(device_digests, gpu)
    call = seed_forward(session, forward.call, forward[1:], digests, training)
    Y, hn, cn = forward._replace(call=call).forward(gpu, session, site.wanted, training=training)
    return Y, hn, _or_zeros(gpu, cn, forward, site.wanted[2])


@rnn_backward.gpu
@traits(
    work=lambda X, W, dY, dhn, dcn, mode, steps, *rest: 2 * X.shape[0] * steps * W.shape[0],
    numbers=("seed",),
)
def _rnn_backward(gpu: GPUContext, session: Session, site: Site, *arguments: Any) -> Any:
    forward, gradients = _rnn_pass(*arguments[:2], *arguments[5:]), arguments[2:5]
    if not forward.X.size:
        return NotImplemented
    call = seed_backward(session, forward.call, forward[1:], functools.partial(device_digests, gpu))
    *found, dc0 = forward._replace(call=call).backward(gpu, session, gradients, site.wanted)
    return *found, _or_zeros(gpu, dc0, forward, site.wanted[3])


def _rnn_pass(*arguments: Any) -> _Pass:
    X, W, *settings, h0, c0, lengths = arguments
    if lengths is not None and lengths.dtype == np.int32:  # a graph has checked them on the device
        return _Pass(rnn_call(X, None, *settings)._replace(lengths=lengths), X, W, h0, c0)
    host_lengths = None if lengths is None else lengths.to_host(keep=True)
    return _Pass(rnn_call(X, host_lengths, *settings), X, W, h0, c0)


def _or_zeros(
    gpu: GPUContext, cell_state: DeviceArray | None, forward: _Pass, wanted: bool
) -> DeviceArray | None:
    """A mode that has no cell state gives zeros in its place."""
    if cell_state is not None or not wanted:
        return cell_state
    spec = forward.call.spec
    return gpu.zeros((forward.X.shape[0], spec.layers * spec.outputs))
