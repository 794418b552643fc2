"""The layers of a config, fitted to the data and to each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ..instructions.allocation import LONGEST_SIDE
from ..lang.errors import count_of
from .custom_layers import LayerFiles, custom_calls
from .data.preparation import Category, Preparation, listed
from .declarations import Json, Problem
from .layers import FITTERS, Calls, Shape, shape_text


@dataclass(frozen=True)
class Layer:
    #: Its type and its number, as in `dense_2`.
    name: str
    keys: Json
    input: Shape
    calls: Calls

    def variable(self, matrix: str) -> str:
        """What the script and the checkpoints call one of its matrices."""
        return f"{self.name}_{matrix}"

    @property
    def variables(self) -> list[str]:
        return [self.variable(each) for each in self.calls.matrices]

    @property
    def trained(self) -> list[str]:
        calls = self.calls
        return [self.variable(each) for each in calls.matrices if each not in calls.statistics]


def fit_network(
    config: Json,
    preparation: Preparation,
    files: LayerFiles,
    width_of: Callable[[Layer], int] | None = None,
) -> list[Layer]:
    """Fills in the sizes that the config leaves out. `width_of` tries a custom layer out, which a
    saved config does not need."""
    shape = _input_shape(config["data"], preparation)
    listed_layers, layers = config["model"]["layers"], []
    loss, classes = config["train"]["loss"], preparation.target.classes or ()
    outputs = len(classes) if loss == "cross_entropy" else 1
    if listed_layers[-1]["type"] == "dense":
        listed_layers[-1].setdefault("units", outputs)
    for at, keys in enumerate(listed_layers):
        name = f"{keys['type']}_{at + 1}"
        with about_layer(at, keys):
            if keys["type"] == "custom":
                layer = Layer(name, keys, shape, custom_calls(keys, shape, files))
                layer = _with_output(layer, width_of(layer)) if width_of else layer
            else:
                takes_tokens = at == 0 and keys["type"] == "embedding"
                given = keys | {"tokens": len(preparation.vocabulary) + 1} if takes_tokens else keys
                layer = Layer(name, keys, shape, FITTERS[keys["type"]](given, shape))
            if math.prod(layer.calls.output) > LONGEST_SIDE:
                size = shape_text(layer.calls.output)
                raise Problem((), f"its output, {size}, is more than a matrix holds in a row")
        layers.append(layer)
        shape = layer.calls.output
    with about_layer(len(layers) - 1, layers[-1].keys):
        _check_last(layers[-1], outputs, loss, preparation)
    if not any(layer.trained for layer in layers):
        raise Problem(("model", "layers"), "no layer has weights to train", "add a dense layer")
    return layers


@contextmanager
def about_layer(at: int, keys: Json) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        message = f"model.layers[{at + 1}] ({keys['type']}): {problem.message}"
        raise Problem(("model", "layers", at, *problem.path), message, problem.help) from None


def _input_shape(keys: Json, preparation: Preparation) -> Shape:
    width = preparation.width
    shape = tuple(keys.get("shape", [width]))
    if math.prod(shape) != width:
        text = [each.column for each in preparation.features if isinstance(each, Category)]
        raise Problem(
            ("data", "shape"),
            f"data.shape holds {math.prod(shape)} values, but a row has {width}",
            f"each category of {listed(map(preparation.name, text))} is a value"
            if text
            else "the target and the dropped columns do not count",
        )
    return shape


def _with_output(layer: Layer, width: int) -> Layer:
    kept = layer.input if math.prod(layer.input) == width else (width,)
    shape = tuple(layer.keys.setdefault("shape", list(kept)))
    if math.prod(shape) != width:
        raise Problem(("shape",), f"it gives {width} values for a row, not {shape_text(shape)}")
    return replace(layer, calls=replace(layer.calls, output=shape))


def _check_last(layer: Layer, outputs: int, loss: str, preparation: Preparation) -> None:
    target, given = preparation.target, math.prod(layer.calls.output)
    if given != outputs:
        name = preparation.name(target.column)
        need = f"{loss} takes one"
        hint = "set units = {}" if "units" in layer.keys else "add a dense layer with units = {}"
        hint = hint.format(outputs)
        if loss == "cross_entropy":
            need = f"the target, {name}, has {outputs} classes: {listed(target.classes or ())}"
            if not any(isinstance(each, str) for each in target.classes or ()):
                hint += ', or predict an amount with units = 1 and loss = "mse"'
        message = f"the last layer gives {count_of(given, 'value')}, but {need}"
        raise Problem(("units",), message, hint)
    if "activation" in layer.keys:
        reason = "makes probabilities itself" if target.classes else "sees the target centred on 0"
        message = f"the last layer takes no activation, since the loss {loss} {reason}"
        raise Problem(("activation",), message, "leave it out")
