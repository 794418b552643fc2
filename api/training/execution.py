"""Calling the functions of a generated script."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..exchange import Exchange
from ..instructions.sparsity import dense
from ..instructions.values import Dense, Value
from ..lang.errors import DMLError, Source
from ..lang.modules import Found
from ..runtime.config import Settings
from ..runtime.engine import Engine
from ..runtime.program import Entry, Program
from ..runtime.session import RunSession
from .custom_layers import LayerFiles
from .declarations import Problem
from .network import Layer
from .script import trial_script

Matrices: TypeAlias = Mapping[str, Dense]

_TRIAL_ROWS = 3


class Functions:
    """Get one from `running`. Its calls take and give DML's own values, on either device."""

    def __init__(self, program: Program, session: RunSession) -> None:
        self._program, self._engine, self._session = program, program.engine, session
        self.device = "the GPU" if program.engine.gpu else "the CPU"
        #: A graph may round otherwise, and the length of a call decides which rounds are replayed.
        self.must_not_be_timed = bool(self._engine.gpu and self._engine.gpu.settings.deterministic)

    def compile(self, name: str) -> Entry:
        function = self._program.compiler.modules.main.functions[name]
        names = [None] * len(function.parameters)
        return self._program.call(function, names, len(function.node.results))

    def call(self, name: str, *arguments: Value) -> tuple[Value, ...]:
        # It is the loops that are worth replaying, and not whole calls.
        return self._program.run(self.compile(name)._replace(hot=None), arguments, self._session)

    def replay_lines(self) -> list[str]:
        """Which loops were replayed as graphs, and why the others were not."""
        return self._program.watcher.explanation() if self._program.watcher else []

    def take(self, value: Any) -> Value:
        return Exchange(self._engine).take("the data", value)

    def give(self, value: Value) -> Any:
        return Exchange(self._engine).give("a result", value)

    def give_matrices(self, value: Value) -> Matrices:
        # A product's rounding may depend on the order in memory, which a checkpoint does not keep.
        found = self.give(value) or {}
        return {name: np.ascontiguousarray(dense(each)) for name, each in found.items()}

    def outputs(self, X: Dense, weights: Matrices) -> Dense:
        (outputs,) = self.call("outputs_of", self.take(X), self.take(weights))
        return dense(self.give(outputs)).astype(np.float64)


@contextmanager
def running(
    script: Source, settings: Settings, files: LayerFiles, *, repeatably: bool = False
) -> Iterator[Functions]:
    """Compiled kernels round otherwise than NumPy's, and as a rule take over only after enough
    work. With `repeatably` they do so at once, so that a new process goes on with the same bits."""
    with closing(Engine(settings)) as engine:
        if repeatably and engine.native_mode != "never":
            engine.native_mode = "at once"
        with _functions_of(_program(engine, script, files)) as functions:
            yield functions


def _program(engine: Engine, script: Source, files: LayerFiles) -> Program:
    engine.files = files
    return Program(engine, Found(script.name, script), {})


@contextmanager
def _functions_of(program: Program) -> Iterator[Functions]:
    with program.engine.running(), closing(RunSession(program)) as session:
        yield Functions(program, session)


class Predictor:
    """On the CPU its script is compiled once. A GPU is opened for each call, and closed again."""

    def __init__(self, script: Source, settings: Settings, copies: Mapping[str, Source]) -> None:
        self._script, self._copies = script, copies
        self._settings = replace(_without_files(settings), exec="singlenode")

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._script, self._settings, self._copies)

    @cached_property
    def _files(self) -> LayerFiles:
        return LayerFiles(self._settings.library, self._copies)

    @cached_property
    def _on_cpu(self) -> Program:
        return _program(Engine(self._settings), self._script, self._files)

    def outputs(self, X: Dense, weights: Matrices) -> Dense:
        if self._settings.device == "cpu":
            opened = _functions_of(self._on_cpu)
        else:
            opened = running(self._script, self._settings, self._files)
        with opened as functions:
            return functions.outputs(X, weights)


def _without_files(settings: Settings) -> Settings:
    """A run folder may come from anyone, so the DML in it gets no access to files."""
    return replace(settings, allow_io=False)


@contextmanager
def _trial(
    layer: Layer, settings: Settings, files: LayerFiles
) -> Iterator[tuple[Functions, Dense, Matrices]]:
    """The functions of a custom layer's trial, with some rows and its weights."""
    script = Source(f"<a trial of {layer.name}>", trial_script(layer))
    settings = replace(settings, device="cpu", force_gpu=False, exec="singlenode")
    with running(script, settings, files) as making:
        weights = making.give_matrices(*making.call("initial_weights"))
    with running(script, _without_files(settings), files) as applying:
        X = np.random.default_rng(0).random((_TRIAL_ROWS, math.prod(layer.input)))
        yield applying, X, weights


def rows_keep_apart(layer: Layer, settings: Settings, files: LayerFiles) -> bool:
    """Whether a custom layer gives each row the same output alone as in its batch."""
    with _trial(layer, replace(settings, precision="double"), files) as (applying, X, weights):

        def share(top: int, bottom: int) -> Dense:
            values = map(applying.take, (X[top - 1 : bottom], weights))
            (output,) = applying.call("apply_to_share", *values, top, bottom, len(X))
            return dense(applying.give(output))

        whole = share(1, len(X))
        try:
            alone = np.vstack([share(row, row) for row in range(1, len(X) + 1)])
        except (DMLError, ValueError):  # it needs several rows, or its width depends on them
            return False
    return whole.shape == alone.shape and np.allclose(whole, alone, 1e-9, 1e-12, equal_nan=True)


def tried_width(layer: Layer, settings: Settings, files: LayerFiles) -> int:
    """The values that a custom layer gives for a row."""
    with _trial(layer, settings, files) as (applying, X, weights):
        (output,) = applying.call("apply", applying.take(X), applying.take(weights))
    if output.shape[0] != _TRIAL_ROWS or not output.shape[1]:
        size = f"{output.shape[0]} × {output.shape[1]}"
        raise Problem((), f"it must give a row for each row, but for {_TRIAL_ROWS} it gives {size}")
    return output.shape[1]
