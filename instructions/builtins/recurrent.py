"""Recurrent networks."""

from __future__ import annotations

import numpy as np

from ...lang.gradients.rules import NoGradient, Prepared
from ..recurrent import arguments
from ..recurrent.pending import ByValue, PendingPasses, snapshot
from ..registry import builtin
from ..session import Session, Site
from ..values import Dense

_LSTM = "matrix X, matrix W, matrix b, matrix out0, matrix c0"
_ONCE = NoGradient("for a second gradient, write the recurrence out as a loop")
_PASSED = """dhn=g2, mode=mode, steps=steps, hidden=hidden, layers=layers,
  bidirectional=bidirectional, dropout=dropout, seed=seed, h0=h0, c0=c0, lengths=lengths"""
_RNN_GRADIENT = Prepared(
    before="if (dropout > 0 & layers > 1) if (seed == -1) seed = new_seed()",
    text=f"""
        dlengths = 0
        if (!exists(g1)) g1 = matrix(0, nrow(X), steps * hidden * (1 + as.logical(bidirectional)))
        if (exists(g3) & has_cells(mode)) {{
          [dX, dW, dh0, dc0] = rnn_backward(X, W, g1, dcn=g3, {_PASSED})
        }} else {{
          [dX, dW, dh0, dc0] = rnn_backward(X, W, g1, {_PASSED})
        }}
    """,
)
_LSTM_EXAMPLE = "X, A[1:4, ], A[5, ], Y[, 1:2], Y[, 3:4], TRUE"
_RNN = (
    "string mode, int steps, int hidden, int layers = 1, boolean bidirectional = FALSE, "
    "double dropout = 0, int seed = -1, matrix h0 = none, matrix c0 = none, matrix lengths = none"
)


@builtin(
    f"lstm({_LSTM}, boolean return_sequences)"
    " -> matrix out, matrix c, matrix cache_out, matrix cache_c, matrix cache_ifog",
    shape=arguments.lstm_shapes,
    example=f"lstm({_LSTM_EXAMPLE})",
    gradient="""
        if (!exists(g2)) g2 = zeros_like(c0)
        [dX, dW, db, dout0, dc0] = lstm_backward(
          X, W, b, out0, c0, return_sequences, g1, g2, out3, out4, out5)
    """,
)
def lstm(
    session: Session,
    site: Site,
    X: Dense,
    W: Dense,
    b: Dense,
    out0: Dense,
    c0: Dense,
    return_sequences: bool,
) -> tuple[Dense | None, ...]:
    """An LSTM of M units over the rows of `X`, each T steps of D values; `W` is (D+M)x4M with the
    gates in the order i, f, o, g. `out` has every step's output or the last alone, and the caches,
    which a caller may leave out, are for `lstm_backward`."""
    from ..recurrent.lstm import Lstm

    matrices = (X, W, b, out0, c0)
    layer = Lstm(np, *matrices, session)
    trace = layer.trace()
    outputs = layer.outputs(trace, return_sequences)
    if any(site.wanted[2:]):
        return *outputs, *layer.caches(trace)
    if site.followed_by("lstm_backward"):
        nbytes = sum(rows.nbytes for rows in trace)
        session.kept(PendingPasses).keep(ByValue("lstm", snapshot(matrices)), trace, nbytes)
    return *outputs, None, None, None


@builtin(
    f"lstm_backward({_LSTM}, boolean given_sequences, matrix dout, matrix dc, "
    "matrix cache_out = none, matrix cache_c = none, matrix cache_ifog = none)"
    " -> matrix dX, matrix dW, matrix db, matrix dout0, matrix dc0",
    shape=arguments.lstm_backward_shapes,
    example=f"lstm_backward({_LSTM_EXAMPLE}, Y, X[, 1:2])",
    gradient=_ONCE,
)
def lstm_backward(
    session: Session,
    site: Site,
    X: Dense,
    W: Dense,
    b: Dense,
    out0: Dense,
    c0: Dense,
    given_sequences: bool,
    dout: Dense,
    dc: Dense,
    cache_out: Dense | None,
    cache_c: Dense | None,
    cache_ifog: Dense | None,
) -> tuple[Dense | None, ...]:
    """The gradients of the arguments of `lstm`, from those of its results `out` and `c`."""
    from ..recurrent.lstm import Lstm

    matrices = (X, W, b, out0, c0)
    layer = Lstm(np, *matrices, session)
    if cache_out is None or cache_c is None or cache_ifog is None:
        trace = session.kept(PendingPasses).take(ByValue("lstm", matrices)) or layer.trace()
    else:
        trace = layer.trace_in((cache_out, cache_c, cache_ifog))
    return layer.gradients(trace, given_sequences, dout, dc, site.wanted)


@builtin(
    f"rnn(matrix X, matrix W, {_RNN}) -> matrix Y, matrix hn, matrix cn",
    shape=arguments.rnn_shapes,
    pure=False,
    example='rnn(X, x, mode="rnn_tanh", steps=4, hidden=2)',
    gradient=_RNN_GRADIENT,
)
def rnn(
    session: Session,
    site: Site,
    X: Dense,
    W: Dense,
    mode: str,
    steps: int,
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float,
    seed: int,
    h0: Dense | None,
    c0: Dense | None,
    lengths: Dense | None,
) -> tuple[Dense | None, ...]:
    """A recurrent network of `mode` rnn_relu, rnn_tanh, lstm or gru over the rows of `X`, with `W`
    one column in the order of PyTorch's `parameters()`. `Y` has the top layer's output at each
    step, zero past a row's length; `hn` and `cn` have the last state of each layer and direction.
    """
    from ...gpu.digest import host_digests
    from ..recurrent.network import Network
    from ..recurrent.seeds import seed_forward

    call = arguments.rnn_call(X, lengths, mode, steps, hidden, layers, bidirectional, dropout, seed)
    training = site.followed_by("rnn_backward")
    call = seed_forward(session, call, (X, W, h0, c0), host_digests, training)
    if not training:
        return Network(call, (X, W, h0, c0), session, training=False).results(site.wanted)
    matrices = snapshot((X, W, h0, c0))
    network = Network(call, matrices, session, training=True)
    session.kept(PendingPasses).keep(ByValue(call, matrices), network, network.nbytes)
    return network.results(site.wanted)


@builtin(
    f"rnn_backward(matrix X, matrix W, matrix dY, matrix dhn = none, matrix dcn = none, {_RNN})"
    " -> matrix dX, matrix dW, matrix dh0, matrix dc0",
    shape=arguments.rnn_backward_shapes,
    pure=False,
    example='rnn_backward(X, x, Y, mode="rnn_tanh", steps=4, hidden=2)',
    gradient=_ONCE,
)
def rnn_backward(
    session: Session,
    site: Site,
    X: Dense,
    W: Dense,
    dY: Dense,
    dhn: Dense | None,
    dcn: Dense | None,
    mode: str,
    steps: int,
    hidden: int,
    layers: int,
    bidirectional: bool,
    dropout: float,
    seed: int,
    h0: Dense | None,
    c0: Dense | None,
    lengths: Dense | None,
) -> tuple[Dense | None, ...]:
    """The gradients of the arguments of `rnn`, from those of its results. With dropout and no
    seed, it uses the mask of the latest `rnn` on the same arguments."""
    from ...gpu.digest import host_digests
    from ..recurrent.network import Network
    from ..recurrent.seeds import seed_backward

    matrices = (X, W, h0, c0)
    call = arguments.rnn_call(X, lengths, mode, steps, hidden, layers, bidirectional, dropout, seed)
    call = seed_backward(session, call, matrices, host_digests)
    kept = session.kept(PendingPasses).take(ByValue(call, matrices))
    network = kept or Network(call, matrices, session, training=True)
    return network.gradients(dY, dhn, dcn, site.wanted)


@builtin("@has_cells(string mode) -> boolean")
def has_cells(mode: str) -> bool:
    """Whether a mode of `rnn` has a cell state."""
    return mode.lower() == "lstm"
