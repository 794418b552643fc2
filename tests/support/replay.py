"""Running DML with graphs and without."""

import contextlib
import io
from typing import NamedTuple

import numpy as np

import dmlrt
from dmlrt.runtime.replay import watching


class Outcome(NamedTuple):
    lines: list[str]
    results: dict
    error: str | None
    replays: int
    graphs: int
    explanation: str


def replay_at_once(monkeypatch):
    """Even the shortest loop is then replayed from its second round on."""
    for name in ("WARM_UP", "WARM_UP_IF_OPEN", "FEWEST_TO_RECORD", "FEWEST_TO_ENTER"):
        monkeypatch.setattr(watching, name, 1)
    monkeypatch.setattr(watching, "BUSY_SECONDS", float("inf"))


def outcome(script, inputs=None, outputs=(), **settings):
    inputs, results, error = inputs or {}, {}, None
    config = dmlrt.Config.from_dict({"device": "gpu", "gpu.force": True, "seed": 1, **settings})
    with dmlrt.Runtime(config) as runtime, contextlib.redirect_stdout(io.StringIO()) as out:
        prepared = runtime.prepare(script, inputs, outputs)
        try:
            results = prepared(**inputs)
        except dmlrt.DMLError as failure:
            error = str(failure)
        counts = runtime._engine.gpu.memory.counts
        explanation = "\n".join(prepared._program.watcher.explanation())
    lines = out.getvalue().splitlines()
    return Outcome(lines, results, error, counts["replays"], counts["graphs"], explanation)


def assert_same(got, want, tolerance=1e-9):
    """Matrices, scalars, lists, and lines of words."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()), tolerance)
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(want, str):
        assert_same(
            *([_number_or_bytes(word) for word in s.split()] for s in (got, want)), tolerance
        )
    elif isinstance(want, np.ndarray | float):
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    else:
        assert got == want


def _number_or_bytes(word):
    with contextlib.suppress(ValueError):
        return float(word) if "." in word else word.encode()
    return word.encode()


def agreed_outcome(script, inputs=None, outputs=(), tolerance=1e-9, **settings):
    """The outcome with graphs, once it is found to be the same as without."""
    want = outcome(script, inputs, outputs, **settings, **{"gpu.graphs": False})
    got = outcome(script, inputs, outputs, **settings)
    assert want.replays == 0
    assert got.error == want.error
    assert_same([got.lines, got.results], [want.lines, want.results], tolerance)
    return got
