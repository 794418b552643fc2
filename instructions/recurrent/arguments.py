"""The shape rules of the recurrent builtins, and what their arguments say."""

from __future__ import annotations

from typing import NamedTuple

from ...gpu.rnn.spec import RnnSpec, checked_lengths
from ...lang.errors import Fault
from ...lang.types import Shape, size_text
from ..shapes import Shaped, require_shape
from ..values import Dense


class RnnCall(NamedTuple):
    """All that decides the results of `rnn`, apart from X, W and the first states."""

    spec: RnnSpec
    steps: int
    lengths: tuple[int, ...] | None
    seed: int


def lstm_shapes(
    X: Shaped, W: Shaped, b: Shaped, out0: Shaped, c0: Shaped, return_sequences: bool
) -> list[Shape]:
    batch, units = X.shape[0], out0.shape[1]
    inputs = W.shape[0] - units
    if units < 1:
        raise Fault("out0 must have a column for each hidden unit, but has none")
    if inputs < 1 or W.shape[1] != 4 * units:
        raise Fault(
            f"W must be (D+{units})x{4 * units} for D inputs a step, but is {size_text(W.shape)}",
            f"W is (D+M)x4M, and the columns of out0 say that M is {units}",
        )
    steps, left_over = divmod(X.shape[1], inputs)
    if left_over or not steps:
        raise Fault(
            f"X must have {inputs} columns for each step, but has {X.shape[1]} in all",
            f"W has {W.shape[0]} rows: {inputs} for the inputs and {units} for the hidden units",
        )
    require_shape("b", b, (1, 4 * units), "b has a value for each column of W")
    for name, state in (("out0", out0), ("c0", c0)):
        require_shape(name, state, (batch, units), "a state has a row for each row of X")
    out = (batch, steps * units if return_sequences else units)
    cache = (steps, batch * units)
    return [out, (batch, units), cache, cache, (steps, 4 * batch * units)]


def lstm_backward_shapes(
    X: Shaped,
    W: Shaped,
    b: Shaped,
    out0: Shaped,
    c0: Shaped,
    given_sequences: bool,
    dout: Shaped,
    dc: Shaped,
    cache_out: Shaped | None,
    cache_c: Shaped | None,
    cache_ifog: Shaped | None,
) -> list[Shape]:
    if not (cache_out is None) == (cache_c is None) == (cache_ifog is None):
        raise Fault("lstm_backward takes all three caches of lstm, or none")
    _require_result_shapes(
        "lstm",
        lstm_shapes(X, W, b, out0, c0, given_sequences),
        dout=dout,
        dc=dc,
        cache_out=cache_out,
        cache_c=cache_c,
        cache_ifog=cache_ifog,
    )
    return [X.shape, W.shape, b.shape, out0.shape, c0.shape]


def rnn_shapes(
    X: Shaped,
    W: Shaped,
    mode: str,
    steps: int,
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float,
    h0: Shaped | None,
    c0: Shaped | None,
    lengths: Shaped | None,
) -> list[Shape]:
    spec = _spec(X, mode, steps, hidden, layers, bidirectional, dropout)
    batch = X.shape[0]
    state = (batch, layers * spec.outputs)
    require_shape("W", W, (spec.weight_count, 1), f"W holds the weights of {spec.describe()}")
    if c0 is not None and not spec.has_cell_state:
        raise Fault(f"c0 is given, but mode {spec.mode} has no cell state")
    for name, given in (("h0", h0), ("c0", c0)):
        if given is not None:
            require_shape(name, given, state, "a state is nrow(X) x (layers * directions * hidden)")
    if lengths is not None:
        require_shape("lengths", lengths, (batch, 1), "each row of X has one length")
    return [(batch, steps * spec.outputs), state, state]


def rnn_backward_shapes(
    X: Shaped,
    W: Shaped,
    dY: Shaped,
    dhn: Shaped | None,
    dcn: Shaped | None,
    mode: str,
    steps: int,
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float,
    h0: Shaped | None,
    c0: Shaped | None,
    lengths: Shaped | None,
) -> list[Shape]:
    shapes = rnn_shapes(X, W, mode, steps, hidden, layers, bidirectional, dropout, h0, c0, lengths)
    if dcn is not None and mode.lower() != "lstm":
        raise Fault(f"dcn is given, but mode {mode.lower()} has no cell state")
    _require_result_shapes("rnn", shapes, dY=dY, dhn=dhn, dcn=dcn)
    return [X.shape, W.shape, *shapes[1:]]


def rnn_call(
    X: Shaped,
    lengths: Dense | None,
    mode: str,
    steps: int,
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float,
    seed: int,
) -> RnnCall:
    spec = _spec(X, mode, steps, hidden, layers, bidirectional, dropout)
    if lengths is None:
        return RnnCall(spec, steps, None, seed)
    try:
        whole = checked_lengths(lengths.ravel().tolist(), X.shape[0], steps)
    except ValueError as error:
        raise Fault(str(error)) from None
    return RnnCall(spec, steps, whole, seed)


def _spec(
    X: Shaped, mode: str, steps: int, hidden: int, layers: int, bidirectional: bool, dropout: float
) -> RnnSpec:
    if steps < 1:
        raise Fault(f"steps must be at least 1, but is {steps}")
    inputs, left_over = divmod(X.shape[1], steps)
    if left_over or not inputs:
        raise Fault(
            f"the {X.shape[1]} columns of X do not divide into {steps} steps",
            "a row of X is one sequence, with its steps side by side",
        )
    try:
        return RnnSpec(mode, inputs, hidden, layers, bidirectional, dropout)
    except ValueError as error:
        raise Fault(str(error)) from None


def _require_result_shapes(forward: str, shapes: list[Shape], **matrices: Shaped | None) -> None:
    for number, (name, matrix) in enumerate(matrices.items()):
        if matrix is not None:
            why = f"it has the shape of result {number + 1} of {forward} for these arguments"
            require_shape(name, matrix, shapes[number], why)
