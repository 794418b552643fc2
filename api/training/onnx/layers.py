"""Each built-in layer as ONNX nodes. Between layers, a row has the shape that the layer states."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from ...gpu.images.activation_modes import settle_activation
from ...gpu.images.resize_weights import resize_band
from ...instructions.values import Dense
from ..network import Layer
from .graph import Graph

Weights: TypeAlias = Mapping[str, Dense]

# The operator of each cell, and where its gates are among PyTorch's, whose order the weights have.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "rnn": ("RNN", [0])}


def add_layer(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    graph.scope = layer.name
    own = {name: weights[layer.variable(name)] for name in layer.calls.matrices}
    value = EXPORTERS[layer.keys["type"]](graph, value, layer, own)
    return (
        _activation(graph, value, layer.keys["activation"]) if "activation" in layer.keys else value
    )


def _activation(graph: Graph, value: str, mode: str) -> str:
    _, coefficient = settle_activation(mode, None)
    if mode == "clipped_relu":
        return graph("Clip", value, graph.constant(0), graph.constant(coefficient))
    if mode == "swish":
        return graph("Mul", value, graph("Sigmoid", value))
    return graph(mode.title(), value)


def _dense(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    flat = value if len(layer.input) == 1 else graph("Flatten", value)
    return graph.affine(flat, weights["W"], weights["b"])


def _window(layer: Layer) -> dict[str, list[int]]:
    size, stride, padding = (layer.keys[key] for key in ("size", "stride", "padding"))
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}


def _conv2d(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    size = layer.keys["size"]
    filters = graph.constant(weights["W"].reshape(-1, layer.input[0], size, size))
    return graph("Conv", value, filters, graph.constant(weights["b"].ravel()), **_window(layer))


def _max_pool(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    return graph("MaxPool", value, **_window(layer))


def _avg_pool(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    return graph("AveragePool", value, count_include_pad=1, **_window(layer))


def _resize(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    """As a product on each side, since ONNX's Resize lacks some modes and rounds others apart."""

    def matrix(side: int) -> Dense:
        old, new = layer.input[side], layer.calls.output[side]
        band = resize_band(old, new, layer.keys["mode"], layer.keys["align_corners"])
        rows, columns, shares = band.entries()
        whole = np.zeros((new, old))
        whole[rows, columns] = shares
        return whole

    taller = graph("MatMul", graph.constant(matrix(1)), value)
    return graph("MatMul", taller, graph.constant(matrix(2).T))


def _batch_norm(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    factor = weights["gamma"] / np.sqrt(weights["running_var"] + layer.keys["epsilon"])
    shape = (-1, 1, 1) if len(layer.input) == 3 else layer.input
    mean, factor, beta = (
        graph.constant(each.reshape(shape))
        for each in (weights["running_mean"], factor, weights["beta"])
    )
    return graph("Add", graph("Mul", graph("Sub", value, mean), factor), beta)


def _layer_norm(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    shape = layer.input[1:] if len(layer.input) == 2 else layer.input
    gamma, beta = (graph.constant(weights[name].reshape(shape)) for name in ("gamma", "beta"))
    epsilon = float(layer.keys["epsilon"])
    return graph("LayerNormalization", value, gamma, beta, axis=-len(shape), epsilon=epsilon)


def _dropout(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    return value


def _embedding(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    tokens = graph("Cast", graph.rows_of(value, layer.calls.output[:1]), to=TensorProto.INT64)
    return graph("Gather", graph.constant(weights["W"]), graph("Sub", tokens, graph.integers(1)))


def _recurrent(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    keys = layer.keys
    (operator, gates), hidden, steps = _CELLS[keys["type"]], keys["hidden"], keys["steps"]
    directions, inputs = 1 + keys["bidirectional"], math.prod(layer.input) // steps
    settings = {"hidden_size": hidden, "direction": ("forward", "bidirectional")[directions - 1]}
    if operator == "GRU":
        settings["linear_before_reset"] = 1
    elif operator == "RNN":
        settings["activations"] = [keys["nonlinearity"].title()] * directions
    rest = weights["W"].ravel()

    def take(columns: int) -> Dense:
        nonlocal rest
        block, rest = np.split(rest, [len(gates) * hidden * columns])
        return block.reshape(len(gates), hidden, columns)[gates].reshape(-1, columns)

    value = graph("Transpose", graph.rows_of(value, (steps, inputs)), perm=[1, 0, 2])
    for _ in range(keys["layers"]):
        parts = [
            (take(inputs), take(hidden), np.append(take(1), take(1))) for _ in range(directions)
        ]
        constants = (graph.constant(np.stack(each)) for each in zip(*parts, strict=True))
        states, last = graph.several(2, operator, value, *constants, **settings)
        inputs = directions * hidden
        by_row = graph("Transpose", states, perm=[0, 2, 1, 3])
        value = graph("Reshape", by_row, graph.integers([steps, -1, inputs]))
    by_row = graph("Transpose", value if keys["sequences"] else last, perm=[1, 0, 2])
    return graph.rows_of(by_row, layer.calls.output)


def _attention(graph: Graph, value: str, layer: Layer, weights: Weights) -> str:
    (steps, features), heads = layer.calls.output, layer.keys["heads"]
    size, value = features // heads, graph.rows_of(value, (steps, features))

    def projected(part: int, axes: list[int]) -> str:
        W, b = (np.hsplit(weights[name], 3)[part] for name in ("W", "b"))
        by_head = graph.rows_of(graph.affine(value, W, b), (steps, heads, size))
        return graph("Transpose", by_head, perm=axes)

    scores = graph("MatMul", projected(0, [0, 2, 1, 3]), projected(1, [0, 2, 3, 1]))
    scores = graph("Mul", scores, graph.constant(size**-0.5))
    if layer.keys["causal"]:
        scores = graph("Add", scores, graph.constant(np.where(np.tri(steps), 0, -np.inf)))
    mixed = graph("MatMul", graph("Softmax", scores, axis=-1), projected(2, [0, 2, 1, 3]))
    joined = graph.rows_of(graph("Transpose", mixed, perm=[0, 2, 1, 3]), (steps, features))
    return graph.affine(joined, weights["U"], weights["c"])


EXPORTERS: dict[str, Callable[[Graph, str, Layer, Weights], str]] = {
    "dense": _dense,
    "conv2d": _conv2d,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "resize": _resize,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "dropout": _dropout,
    "embedding": _embedding,
    **dict.fromkeys(_CELLS, _recurrent),
    "attention": _attention,
}
