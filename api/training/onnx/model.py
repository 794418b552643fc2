"""A model as ONNX, from the raw cells to the predictions.

The network is in single precision, since runtimes lack convolution and recurrence in double.
Numbers are scaled in double before it, or a column such as a date would lose its last digits.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from ...lang.errors import Fault
from ...version import __version__
from ..data.cells import GAP_WORDS, Level
from ..data.preparation import Category, Feature, Preparation, Quantity, is_text, width_of
from ..recipe import Recipe
from .graph import Graph
from .layers import EXPORTERS, Weights, add_layer

_ML = "ai.onnx.ml"
_OPERATOR_SETS, _IR_VERSION = {"": 17, _ML: 4}, 9
_INPUT_TYPES = {"numbers": TensorProto.DOUBLE, "text": TensorProto.STRING}
_MOST_BYTES = 2**31 - 2**20


def onnx_bytes(recipe: Recipe, weights: Weights) -> bytes:
    preparation, graph = recipe.preparation, Graph()
    for at, layer in enumerate(recipe.layers, 1):
        if layer.keys["type"] not in EXPORTERS:
            message = f"layer {at} is a DML function of your own, which has no form in ONNX"
            raise Fault(message, "dmlrt predict and dmlrt.load_model can run it")
    if 4 * sum(each.size for each in weights.values()) > _MOST_BYTES:
        raise Fault("the weights take more than the 2 GiB that one ONNX file can hold")
    inputs: dict[str, list[Feature]] = {}
    for feature in preparation.features:
        name = "text" if is_text(preparation.levels(feature)) else "numbers"
        inputs.setdefault(name, []).append(feature)
    inputs = dict(sorted(inputs.items()))
    value = graph.rows_of(_prepared(graph, preparation, inputs), recipe.layers[0].input)
    for layer in recipe.layers:
        value = add_layer(graph, value, layer, weights)
    graph.scope = "predict"
    outputs = _predictions(graph, graph("Flatten", value), recipe)

    columns = {name: [preparation.name(each.column) for each in inputs[name]] for name in inputs}
    declared = [_rows_of(name, _INPUT_TYPES[name], len(inputs[name])) for name in inputs]
    domains = {node.domain for node in graph.nodes}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "model", declared, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(each, _OPERATOR_SETS[each]) for each in sorted(domains)],
        ir_version=_IR_VERSION,
        producer_name="dmlrt",
        producer_version=__version__,
        doc_string="The inputs take raw cells. The metadata lists each one's columns, as JSON.",
    )
    facts = {**columns, "classes": preparation.target.classes}
    helper.set_model_props(model, {key: json.dumps(fact) for key, fact in facts.items() if fact})
    return model.SerializeToString()


def _rows_of(name: str, type: int, *sizes: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, type, ["rows", *sizes])


def _prepared(graph: Graph, preparation: Preparation, inputs: dict[str, list[Feature]]) -> str:
    if preparation.vocabulary:
        (name,) = inputs
        tokens = graph("Add", _positions(graph, name, preparation.vocabulary), graph.integers(2))
        return graph("Cast", tokens, to=TensorProto.FLOAT)
    blocks: list[str] = []
    in_blocks: list[Feature] = []
    for name, features in inputs.items():
        quantities = {at: each for at, each in enumerate(features) if isinstance(each, Quantity)}
        if quantities:
            cells = name if len(quantities) == len(features) else graph.columns(name, [*quantities])
            blocks.append(_scaled(graph, cells, [*quantities.values()]))
            in_blocks += quantities.values()
        for at, feature in enumerate(features):
            if isinstance(feature, Category):
                found = _positions(graph, graph.columns(name, [at]), feature.levels)
                blocks.append(graph("Equal", found, graph.integers(range(len(feature.levels)))))
                in_blocks.append(feature)
    joined = graph(
        "Concat", *(graph("Cast", each, to=TensorProto.FLOAT) for each in blocks), axis=1
    )
    if in_blocks == preparation.features:
        return joined
    origins = [each.column for each in in_blocks for _ in range(width_of(each))]
    return graph.columns(joined, np.argsort(origins, kind="stable").tolist())


def _scaled(graph: Graph, cells: str, quantities: Sequence[Quantity]) -> str:
    fill, centre, divisor = (
        graph.constant([getattr(each, part) for each in quantities], np.float64)
        for part in ("fill", "centre", "divisor")
    )
    filled = graph("Where", graph("IsNaN", cells), fill, cells)
    return graph("Div", graph("Sub", filled, centre), divisor)


def _positions(graph: Graph, cells: str, levels: Sequence[Level]) -> str:
    """Of each cell among the levels, or -1."""
    position: dict[Any, int] = {level: at for at, level in enumerate(levels)}
    if (gap := position.pop(None, None)) is not None:
        position |= dict.fromkeys(sorted(GAP_WORDS) if is_text(levels) else [np.nan], gap)
    keys = np.array([*position], object if is_text(levels) else np.float64)
    parts = {
        "keys": keys,
        "values": np.array([*position.values()], np.int64),
        "default": np.array([-1], np.int64),
    }
    tensors = {f"{name}_tensor": numpy_helper.from_array(each) for name, each in parts.items()}
    return graph("LabelEncoder", cells, domain=_ML, **tensors)


def _predictions(graph: Graph, outputs: str, recipe: Recipe) -> list[ValueInfoProto]:
    target = recipe.preparation.target
    if target.classes is None:
        spread, centre = (
            graph.constant(each, np.float64) for each in (target.spread, target.centre)
        )
        amounts = graph("Cast", graph.rows_of(outputs, ()), to=TensorProto.DOUBLE)
        graph.output("prediction", graph("Add", graph("Mul", amounts, spread), centre))
        return [_rows_of("prediction", TensorProto.DOUBLE)]
    if recipe.config["train"]["loss"] == "binary_cross_entropy":
        outputs = graph("Pad", outputs, graph.integers([0, 1, 0, 0]))
    labels = np.array(target.classes, object if is_text(target.classes) else None)
    likeliest = graph("ArgMax", outputs, axis=1, keepdims=0)
    graph.output("prediction", graph("Gather", graph.constant(labels, labels.dtype), likeliest))
    graph.output("probabilities", graph("Softmax", outputs, axis=1))
    return [
        _rows_of("prediction", helper.np_dtype_to_tensor_dtype(labels.dtype)),
        _rows_of("probabilities", TensorProto.FLOAT, len(labels)),
    ]
