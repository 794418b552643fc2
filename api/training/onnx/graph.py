"""Building an ONNX graph node by node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..layers import Shape


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        #: Names start with it, so that a viewer shows which layer a node is part of.
        self.scope = "prepare"

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"{self.scope}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def several(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        outputs = [f"{name}:{at}" for at in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def rows_of(self, value: str, shape: Shape) -> str:
        return self("Reshape", value, self.integers([-1, *shape]))

    def columns(self, value: str, which: Sequence[int]) -> str:
        return self("Gather", value, self.integers(which), axis=1)

    def affine(self, value: str, weights: Any, bias: Any) -> str:
        product = self("MatMul", value, self.constant(weights))
        return self("Add", product, self.constant(np.ravel(bias)))

    def output(self, name: str, value: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
