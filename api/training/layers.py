"""The layers that a config can name: their keys, their sizes, and their calls in DML."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeAlias

from ..gpu.images.activation_modes import ACTIVATION_MODES
from .declarations import Choice, Declaration, Flag, Json, ListOf, Number, Problem, Table, Whole
from .dml_text import Code

#: Of one row: (features,), (steps, features) or (channels, height, width).
Shape: TypeAlias = tuple[int, ...]


class Supplied(Enum):
    """An argument whose value only the script knows."""

    TRAINING = auto()
    #: One of its own for each layer and step.
    SEED = auto()


TRAINING, SEED = Supplied


@dataclass(frozen=True)
class WhileTraining:
    """An argument that is 0 outside training."""

    value: float


@dataclass(frozen=True)
class Calls:
    """How a layer is made and applied by the functions of a DML file."""

    file: str
    output: Shape
    forward_arguments: Mapping[str, Any] = field(default_factory=dict)
    init_arguments: Mapping[str, Any] = field(default_factory=dict)
    #: What `init` gives, under the names by which `forward` takes it.
    matrices: tuple[str, ...] = ()
    #: Those of them that `forward` gives anew after its output, and that have no gradient.
    statistics: tuple[str, ...] = ()
    init: str = "init"
    forward: str = "forward"
    #: The results of `forward` that come before its output.
    passed_over: tuple[str, ...] = ()


Fitter: TypeAlias = Callable[[Json, Shape], Calls]
#: The keys of each type of layer, and what fits it to its input. That may fill in further keys.
LAYER_KEYS: dict[str, Table] = {}
FITTERS: dict[str, Fitter] = {}

ACTIVATION = Choice(
    ACTIVATION_MODES,
    {"softmax": "leave it out: the loss and the predictions apply the softmax"},
    doc="Applied to the layer's output.",
    default=None,
)
_STEPS = Whole(doc="Cuts a row into so many steps. A sequence has its own.", default=None)
_EPSILON = Number(above=0, doc="Added to the variance.", default=1e-5)
_SIZE = Whole(doc="The side of the window.")
_PADDING = Whole(0, doc="Cells added on each side.", default=0)
_RESIZE_MODES = ("nearest", "nearest_exact", "bilinear", "bicubic", "lanczos3")


def shape_text(shape: Shape) -> str:
    return " × ".join(map(str, shape))


def _layer(name: str, doc: str, **keys: Declaration) -> Callable[[Fitter], Fitter]:
    def declare(fitter: Fitter) -> Fitter:
        LAYER_KEYS[name] = Table({**keys, "activation": ACTIVATION}, doc=doc)
        FITTERS[name] = fitter
        return fitter

    return declare


def _shipped(name: str) -> str:
    return f"dmlrt/layers/{name}.dml"


def _picked(keys: Json, *names: str) -> Json:
    return {name: keys[name] for name in names}


def _gain(keys: Json) -> Json:
    """A rectifier halves the variance, which larger weights make up for."""
    is_rectified = keys.get("activation") in ("relu", "clipped_relu", "elu", "swish")
    return {"gain": Code("sqrt(2)")} if is_rectified else {}


@_layer(
    "dense",
    "Fully connected. Images and sequences are flattened.",
    units=Whole(doc="The last layer may leave it to the target.", default=None),
)
def _dense(keys: Json, shape: Shape) -> Calls:
    if "units" not in keys:
        raise Problem((), "it needs the key 'units'", "only the last layer may leave it out")
    init = {"inputs": math.prod(shape), "units": keys["units"], **_gain(keys), "seed": SEED}
    return Calls(_shipped("dense"), (keys["units"],), {}, init, ("W", "b"))


def _image(shape: Shape) -> Json:
    if len(shape) != 3:
        raise Problem(
            (),
            f"it takes images, but is given {shape_text(shape)} values",
            "set data.shape = [channels, height, width], and put image layers before the others",
        )
    return dict(zip(("channels", "height", "width"), shape, strict=True))


def _window(keys: Json, shape: Shape) -> tuple[Json, Shape]:
    """The arguments for a window that slides over an image, and the sides of the result."""
    arguments = _image(shape) | _picked(keys, "size", "stride", "padding")
    room = [side + 2 * keys["padding"] - keys["size"] for side in shape[1:]]
    if min(room) < 0:
        message = f"a window of {keys['size']} does not fit an image of {shape_text(shape[1:])}"
        raise Problem(("size",), message, "use a smaller size, or padding")
    return arguments, tuple(each // keys["stride"] + 1 for each in room)


@_layer(
    "conv2d",
    "A convolution with square filters.",
    filters=Whole(doc="The channels of the output."),
    size=_SIZE,
    stride=Whole(default=1),
    padding=_PADDING,
)
def _conv2d(keys: Json, shape: Shape) -> Calls:
    window, sides = _window(keys, shape)
    init = {"channels": shape[0], **_picked(keys, "filters", "size"), **_gain(keys), "seed": SEED}
    return Calls(_shipped("conv2d"), (keys["filters"], *sides), window, init, ("W", "b"))


_POOL_KEYS = {
    "size": _SIZE,
    "stride": Whole(doc="The size, if left out.", default=None),
    "padding": _PADDING,
}


@_layer("avg_pool", "The mean of each window.", **_POOL_KEYS)
@_layer("max_pool", "The largest cell of each window.", **_POOL_KEYS)
def _pool(keys: Json, shape: Shape) -> Calls:
    keys.setdefault("stride", keys["size"])
    window, sides = _window(keys, shape)
    if keys["padding"] >= keys["size"]:
        raise Problem(("padding",), "a window would hold only padding", "keep it below the size")
    return Calls(_shipped(keys["type"]), (shape[0], *sides), window)


@_layer(
    "resize",
    "Images at another size.",
    size=ListOf(Whole(), "a height and a width", 2, 2, doc="The new height and width."),
    mode=Choice(_RESIZE_MODES, default="bilinear"),
    align_corners=Flag(default=False),
)
def _resize(keys: Json, shape: Shape) -> Calls:
    height, width = keys["size"]
    arguments = _image(shape) | {"new_height": height, "new_width": width}
    arguments |= _picked(keys, "mode", "align_corners")
    return Calls(_shipped("resize"), (shape[0], height, width), arguments)


@_layer(
    "batch_norm",
    "Normalises each channel of an image, or else each value, over the batch.",
    momentum=Number(above=0, below=1, doc="A batch's share in the running means.", default=0.1),
    epsilon=_EPSILON,
)
def _batch_norm(keys: Json, shape: Shape) -> Calls:
    running = ("running_mean", "running_var")
    forward = {"training": TRAINING, **_picked(keys, "momentum", "epsilon")}
    init = {"channels": shape[0] if len(shape) == 3 else math.prod(shape)}
    return Calls(_shipped("batch_norm"), shape, forward, init, ("gamma", "beta", *running), running)


@_layer("layer_norm", "Normalises each step of a sequence, or else the row.", epsilon=_EPSILON)
def _layer_norm(keys: Json, shape: Shape) -> Calls:
    init = {"features": shape[1] if len(shape) == 2 else math.prod(shape)}
    return Calls(_shipped("layer_norm"), shape, _picked(keys, "epsilon"), init, ("gamma", "beta"))


@_layer("dropout", "Zeroes cells at random in training.", rate=Number(0, below=1, default=0.5))
def _dropout(keys: Json, shape: Shape) -> Calls:
    arguments = {"rate": keys["rate"], "training": TRAINING, "seed": SEED}
    return Calls(_shipped("dropout"), shape, arguments)


@_layer(
    "embedding",
    "A learnt vector for each cell, which is a token. Only the first layer can be one.",
    size=Whole(doc="The length of the vectors."),
)
def _embedding(keys: Json, shape: Shape) -> Calls:
    if "tokens" not in keys:
        raise Problem((), "it takes tokens, which only the data has", "make it the first layer")
    init = {**_picked(keys, "tokens", "size"), "seed": SEED}
    return Calls(_shipped("embedding"), (math.prod(shape), keys["size"]), {}, init, ("W",))


def _sequence(keys: Json, shape: Shape) -> tuple[int, int]:
    """The steps, and the values of each."""
    if "steps" not in keys and len(shape) != 2:
        message = f"it takes a sequence, but is given {shape_text(shape)} values"
        raise Problem((), message, "cut them into steps with the key 'steps'")
    steps, count = keys.setdefault("steps", shape[0]), math.prod(shape)
    if len(shape) == 2 and steps != shape[0]:
        raise Problem(("steps",), f"it is given {shape[0]} steps, not {steps}", "leave it out")
    if count % steps:
        hint = _divisors("steps", count, steps)
        raise Problem(("steps",), f"{count} values cannot be cut into {steps} equal steps", hint)
    return steps, count // steps


def _divisors(key: str, count: int, near: int) -> str:
    small = [each for each in range(1, math.isqrt(count) + 1) if count % each == 0]
    nearest = sorted({*small, *(count // each for each in small)}, key=lambda n: abs(n - near))
    return f"{key} could be {' or '.join(map(str, sorted(nearest[:2])))}"


_RECURRENT_KEYS = {
    "hidden": Whole(doc="The size of the state."),
    "steps": _STEPS,
    "layers": Whole(default=1),
    "bidirectional": Flag(default=False),
    "dropout": Number(0, below=1, doc="Between the stacked layers.", default=0),
    "sequences": Flag(doc="Gives the state at every step, not only the last.", default=False),
}


def recurrent_mode(keys: Json) -> str:
    return f"rnn_{keys['nonlinearity']}" if keys["type"] == "rnn" else keys["type"]


@_layer("gru", "Gated recurrent units.", **_RECURRENT_KEYS)
@_layer("lstm", "Long short-term memory.", **_RECURRENT_KEYS)
@_layer(
    "rnn",
    "A plain recurrent layer.",
    **_RECURRENT_KEYS,
    nonlinearity=Choice(("tanh", "relu"), default="tanh"),
)
def _recurrent(keys: Json, shape: Shape) -> Calls:
    steps, inputs = _sequence(keys, shape)
    sizes = {"mode": recurrent_mode(keys), **_picked(keys, "hidden", "layers", "bidirectional")}
    forward = sizes | {"steps": steps}
    if keys["dropout"] and keys["layers"] == 1:
        message = "its dropout applies between stacked layers, and there is only one"
        raise Problem(("dropout",), message, 'put a layer of type "dropout" after it')
    if keys["dropout"]:
        forward |= {"dropout": WhileTraining(keys["dropout"]), "seed": SEED}
    width = keys["hidden"] * (1 + keys["bidirectional"])
    return Calls(
        _shipped("recurrent"),
        (steps, width) if keys["sequences"] else (width,),
        forward,
        sizes | {"inputs": inputs, "seed": SEED},
        ("W",),
        passed_over=("last",) * keys["sequences"],
    )


@_layer(
    "attention",
    "Multi-head self-attention over a sequence.",
    heads=Whole(default=1),
    steps=_STEPS,
    causal=Flag(doc="A step sees only itself and those before it.", default=False),
)
def _attention(keys: Json, shape: Shape) -> Calls:
    steps, features = _sequence(keys, shape)
    if features % keys["heads"]:
        message = f"{keys['heads']} heads cannot share the {features} values of a step equally"
        raise Problem(("heads",), message, _divisors("heads", features, keys["heads"]))
    forward, init = _picked(keys, "heads", "causal"), {"features": features, "seed": SEED}
    return Calls(_shipped("attention"), (steps, features), forward, init, ("W", "b", "U", "c"))
