"""Calling the functions of a generated script."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..exchange import Exchange
from ..instructions.sparsity import dense
from ..instructions.values import Dense, Value
from ..lang.errors import Source
from ..lang.modules import Found
from ..runtime.config import Settings
from ..runtime.engine import Engine
from ..runtime.program import Entry, Program
from .custom_layers import LayerFiles
from .declarations import Problem
from .network import Layer
from .script import trial_script

Matrices: TypeAlias = Mapping[str, Dense]

_TRIAL_ROWS = 3


class Functions:
    """They take and give DML's own values, which stay on their device within one `running`."""

    def __init__(self, settings: Settings, files: LayerFiles, script: Source) -> None:
        self._engine = engine = Engine(settings)
        try:
            engine.files = files
            self._program = Program(engine, Found(script.name, script), {})
        except BaseException:
            engine.close()
            raise
        self.running, self.close = engine.running, engine.close
        self.device = "the GPU" if engine.gpu else "the CPU"

    def compile_at_once(self) -> None:
        """Compiled kernels round otherwise than NumPy's. If they took over only after enough work,
        a result would depend on how long ago the process started."""
        if self._engine.native_mode != "never":
            self._engine.native_mode = "at once"

    def compile(self, name: str) -> Entry:
        function = self._program.compiler.modules.main.functions[name]
        names = [None] * len(function.parameters)
        return self._program.call(function, names, len(function.node.results))

    def call(self, name: str, *arguments: Value) -> tuple[Value, ...]:
        return self._program.run(self.compile(name), arguments)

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


def for_predicting(settings: Settings) -> Settings:
    """A run folder may come from anyone, so the DML in it gets no access to files."""
    return replace(settings, allow_io=False)


def tried_width(layer: Layer, settings: Settings, files: LayerFiles) -> int:
    """The values that a custom layer gives for a row."""
    script = Source(f"<a trial of {layer.name}>", trial_script(layer))
    settings = replace(settings, device="cpu", force_gpu=False)

    @contextmanager
    def functions(settings: Settings) -> Iterator[Functions]:
        with closing(Functions(settings, files, script)) as opened, opened.running():
            yield opened

    with functions(settings) as making:
        weights = making.give_matrices(*making.call("initial_weights"))
    with functions(for_predicting(settings)) as applying:
        X = np.random.default_rng(0).random((_TRIAL_ROWS, int(np.prod(layer.input))))
        (output,) = applying.call("apply", applying.take(X), applying.take(weights))
    if output.shape[0] != _TRIAL_ROWS or not output.shape[1]:
        size = f"{output.shape[0]} × {output.shape[1]}"
        raise Problem((), f"it must give a row for each row, but for {_TRIAL_ROWS} it gives {size}")
    return output.shape[1]
