"""The DML that a config stands for.

`dmlrt train` calls the script's functions, and the script's last part calls the same ones when it
runs by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .data.preparation import listed, scaling_text
from .dml_text import assign, block, comment, literal, pack, unpack
from .layers import SEED, TRAINING, WhileTraining, shape_text
from .network import Layer
from .recipe import Recipe

_FEWEST_ROWS_AT_ONCE = 256
# These are cell-wise operators, which fuse with their neighbours.
_ACTIVATIONS = {"relu": "max(H, 0)", "tanh": "tanh(H)", "sigmoid": "sigmoid(H)"}
_SCHEDULES = {"constant": "constant", "step": "step_decay", "cosine": "cosine"}


def _named(arguments: Mapping[str, Any], *, training: bool = True, seed: str = "") -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, WhileTraining):
            value = value.value if training else 0
        return seed if value is SEED else literal(training if value is TRAINING else value)

    return [f"{name}={text(value)}" for name, value in arguments.items()]


def _prefix(layer: Layer) -> str:
    is_custom = layer.keys["type"] == "custom"
    return layer.name if is_custom else layer.calls.file.rpartition("/")[2].removesuffix(".dml")


def _sources(layers: Iterable[Layer], *shipped: str) -> str:
    files = {_prefix(layer): layer.calls.file for layer in layers}
    files |= {name: f"dmlrt/{name}.dml" for name in shipped}
    return "\n".join(f"source({literal(file)}) as {prefix}" for prefix, file in files.items())


def _initialise(layer: Layer, seed: int) -> list[str]:
    arguments = _named(layer.calls.init_arguments, seed=str(seed))
    function = f"{_prefix(layer)}::{layer.calls.init}"
    return assign(layer.variables, function, arguments) if layer.variables else []


def _apply(layer: Layer, seed: str, *, training: bool) -> list[str]:
    calls = layer.calls
    sizes = f"{shape_text(layer.input)} to {shape_text(calls.output)}".replace("×", "x")
    lines = [f"# {layer.name}: {sizes}"]
    results = [*calls.passed_over, "H", *map(layer.variable, calls.statistics)]
    arguments = ["H", *(f"{each}={layer.variable(each)}" for each in calls.matrices)]
    arguments += _named(calls.forward_arguments, training=training, seed=seed)
    lines += assign(results, f"{_prefix(layer)}::{calls.forward}", arguments)
    if mode := layer.keys.get("activation"):
        lines.append("H = " + _ACTIVATIONS.get(mode, f'activation(H, mode="{mode}")'))
    return lines


def _apply_to_share(layer: Layer, seed: str) -> list[str]:
    """Trains on the rows `top` to `bottom` of a batch of `rows`."""
    title, *lines = _apply(layer, seed, training=True)
    if not any(each is SEED for each in layer.calls.forward_arguments.values()):
        return [title, *lines]
    return [
        title,
        "# Random numbers go by a row's place in the batch, so copies stand in for the other rows.",
        "H = H[min(max(seq(1, rows), top), bottom) - top + 1, ]",
        *lines,
        "H = H[top:bottom, ]",
    ]


def _network(recipe: Recipe, *, training: bool) -> list[str]:
    lines = []
    for layer in recipe.layers:
        seed = f"{recipe.seed(layer.name)}{' + step' * training}"
        if training and recipe.workers > 1:
            lines += _apply_to_share(layer, seed)
        else:
            lines += _apply(layer, seed, training=training)
    return lines


def trial_script(layer: Layer) -> str:
    """Functions that make a custom layer's weights, and apply it to a batch or a share of one."""
    return f"""{_sources([layer])}
initial_weights = function() return (list[unknown] weights) {{
  {block(_initialise(layer, 1) + pack("weights", layer.variables))}
}}
apply = function(matrix[double] H, list[unknown] weights) return (matrix[double] H) {{
  {block(unpack("weights", layer.variables) + _apply(layer, "1", training=False))}
}}
apply_to_share = function(matrix[double] H, list[unknown] weights, int top, int bottom, int rows)
    return (matrix[double] H) {{
  {block(unpack("weights", layer.variables) + _apply_to_share(layer, "1"))}
}}
"""


def _outputs(recipe: Recipe) -> str:
    rows = max(recipe.config["train"]["batch_size"], _FEWEST_ROWS_AT_ONCE)
    return f"""# The last layer's outputs for the rows of X, outside training.
outputs_of = function(matrix[double] X, list[unknown] weights) return (matrix[double] outputs) {{
  {block(unpack("weights", recipe.variables))}
  outputs = matrix(0, rows=nrow(X), cols={math.prod(recipe.layers[-1].calls.output)})
  for (first in seq(1, nrow(X), {rows})) {{
    end = min(first + {rows - 1}, nrow(X))
    H = X[first:end, ]
    {block(_network(recipe, training=False), 2)}
    outputs[first:end, ] = H
  }}
}}
"""


def prediction_script(recipe: Recipe) -> str:
    return f"{_sources(recipe.layers)}\n\n{_outputs(recipe)}"


def _start(recipe: Recipe) -> str:
    made = [
        line
        for each in recipe.layers
        for line in _initialise(each, recipe.seed(f"{each.name} init"))
    ]
    zeros = [
        f"{moment}=matrix(0, nrow({name}), ncol({name}))"
        for name in recipe.trained
        for moment in recipe.moments_of(name)
    ]
    return f"""# The weights before training, and what the optimiser keeps for each.
initial_state = function() return (list[unknown] weights, list[unknown] moments) {{
  {block(made + pack("weights", recipe.variables) + assign(["moments"], "list", zeros))}
}}
"""


def _shuffling(recipe: Recipe) -> str:
    order = f"""# The rows' numbers in the order of an epoch.
row_order = function(int count, int epoch) return (matrix[double] rows) {{
  lots = rand(rows=count, cols=1, seed={recipe.seed("shuffle")} + epoch)
  rows = order(target=lots, index.return=TRUE)
}}
"""
    if recipe.workers > 1:
        return order
    return f"""{order}
shuffled = function(matrix[double] X, matrix[double] Y, int epoch)
    return (matrix[double] X, matrix[double] Y) {{
  rows = row_order(nrow(X), epoch)
  X = X[rows, ]
  Y = Y[rows, ]
}}
"""


def _update(recipe: Recipe) -> list[str]:
    train, gradients = recipe.config["train"], [f"d_{name}" for name in recipe.trained]
    clip, lines = train.get("clip", {}), []
    if "value" in clip:
        lines += [f"{each} = clipping::by_value({each}, {clip['value']!r})" for each in gradients]
    if "norm" in clip:
        lines += ["squares = 0.0", *(f"squares = squares + sum({each} ^ 2)" for each in gradients)]
        lines.append(f"factor = clipping::norm_factor(squares, {literal(clip['norm'])})")
        gradients = [f"factor * {each}" for each in gradients]
    schedule, optimizer = dict(train["schedule"]), dict(train["optimizer"])
    kind, method = schedule.pop("type"), optimizer.pop("type")
    if kind == "cosine":
        schedule["steps"] = train["epochs"] * recipe.batches
    elif kind == "step":
        schedule["every"] *= recipe.batches
    rate = literal(optimizer.pop("lr"))
    if kind != "constant" or schedule["warmup"]:
        lines += assign(["lr"], f"schedules::{_SCHEDULES[kind]}", [rate, "step", *_named(schedule)])
        rate = "lr"
    shared = [rate, *["step"] * method.startswith("adam"), *_named(optimizer)]
    for name, gradient in zip(recipe.trained, gradients, strict=True):
        moments = recipe.moments_of(name)
        arguments = [name, gradient, *moments, *shared]
        lines += assign([name, *moments], f"optimizers::{method}", arguments)
    return lines


def _gradients(recipe: Recipe) -> str:
    gradients = assign([f"d_{name}" for name in recipe.trained], "grad", ["loss", *recipe.trained])
    return f"""H = X[first:end, ]
{block(_network(recipe, training=True), 0)}

loss = losses::{recipe.config["train"]["loss"]}(H, Y[first:end, ])
total = total + loss * nrow(H)
{block(gradients, 0)}"""


def _shared_gradients(recipe: Recipe) -> str:
    """X and Y are never shuffled, so that a cluster's workers get them once for the whole run."""
    names = recipe.trained
    return f"""chosen = numbers[first:end, ]
rows = nrow(chosen)
workers = min({recipe.workers}, rows)
batch_loss = matrix(0, 1, 1)
{block((f"d_{name} = matrix(0, nrow({name}), ncol({name}))" for name in names), 0)}
parfor (worker in 1:workers) {{
  top = (rows * (worker - 1)) %/% workers + 1
  bottom = (rows * worker) %/% workers
  own = chosen[top:bottom, ]
  H = X[own, ]
  {block(_network(recipe, training=True))}

  loss = losses::{recipe.config["train"]["loss"]}(H, Y[own, ]) * nrow(own) / rows
  {block(assign([f"share_{name}" for name in names], "grad", ["loss", *names]))}
  batch_loss += as.matrix(loss)
  {block(f"d_{name} += share_{name}" for name in names)}
}}
total = total + as.scalar(batch_loss) * rows"""


def _steps(recipe: Recipe) -> str:
    size, is_shared = recipe.config["train"]["batch_size"], recipe.workers > 1
    start = unpack("weights", recipe.variables) + unpack("moments", recipe.moments)
    start += ["numbers = row_order(nrow(X), epoch)"] * is_shared
    return f"""# Trains on some of an epoch's batches, and adds each row's loss to `total`.
train_batches = function(matrix[double] X, matrix[double] Y, list[unknown] weights,
    list[unknown] moments, double total, int epoch, int first_batch, int last_batch)
    return (list[unknown] weights, list[unknown] moments, double total) {{
  {block(start)}
  for (batch in first_batch:last_batch) {{
    step = (epoch - 1) * {recipe.batches} + batch
    first = (batch - 1) * {size} + 1
    end = min(batch * {size}, nrow(X))
    {block([_shared_gradients(recipe) if is_shared else _gradients(recipe)], 2)}
    {block(_update(recipe), 2)}
  }}
  {block(pack("weights", recipe.variables) + pack("moments", recipe.moments))}
}}
"""


def _evaluation(recipe: Recipe) -> str:
    loss, metric = recipe.config["train"]["loss"], recipe.metric
    formula = {
        "cross_entropy": "mean(rowIndexMax(outputs) == rowIndexMax(Y))",
        "binary_cross_entropy": "mean((outputs > 0) == Y)",
    }.get(loss, f"{recipe.preparation.target.spread!r} * sqrt(mean((outputs - Y) ^ 2))")
    return f"""evaluate = function(matrix[double] X, matrix[double] Y, list[unknown] weights)
    return (double loss, double {metric}) {{
  outputs = outputs_of(X, weights)
  loss = losses::{loss}(outputs, Y)
  {metric} = {formula}
}}
"""


def _averaging(recipe: Recipe) -> str:
    means = [
        f'{name} = (as.matrix(average["{name}"]) + as.matrix(weights["{name}"])) / 2'
        for name in recipe.variables
    ]
    return f"""# Each epoch counts twice as much as the one before it.
averaged = function(list[unknown] average, list[unknown] weights) return (list[unknown] average) {{
  {block(means + pack("average", recipe.variables))}
}}
"""


def _validation(recipe: Recipe) -> list[str]:
    metric = recipe.metric
    rows = 'as.matrix(data["validation_X"]),\n    as.matrix(data["validation_Y"])'
    rival = f"""if (epoch == 1) average = weights
average = averaged(average, weights)
[average_loss, average_{metric}] = evaluate({rows}, average)
if (average_loss < validation_loss) {{
  chosen = average
  validation_loss = average_loss
  {metric} = average_{metric}
}}"""
    return [
        f"chosen = weights\n[validation_loss, {metric}] = evaluate({rows}, weights)",
        *[rival] * recipe.config["train"]["average"],
        f'print("epoch %d: loss %.4f, validation loss %.4f, {metric} %.4f",',
        f"    epoch, loss, validation_loss, {metric})",
        "if (validation_loss < lowest) {",
        *("  lowest = validation_loss", "  best = chosen", "  best_epoch = epoch"),
        "}",
    ]


def _main(recipe: Recipe, data_file: str) -> str:
    train = recipe.config["train"]
    judge = ['print("epoch %d: loss %.4f", epoch, loss)', "best = weights"]
    going_on = f"epoch < {train['epochs']}"
    if recipe.config["data"]["validation"]:
        judge = _validation(recipe)
    if "early_stopping" in train:
        going_on += f" & epoch - best_epoch < {train['early_stopping']['patience']}"
    data = ['X = as.matrix(data["X"])', 'Y = as.matrix(data["Y"])']
    if recipe.workers == 1:
        data = ['[X, Y] = shuffled(as.matrix(data["X"]), as.matrix(data["Y"]), epoch)']
    return f"""data = read($script_folder + "/{data_file}")
[weights, moments] = initial_state()
best = weights
average = weights
best_epoch = 0
lowest = Inf
batches = {recipe.batches}
epoch = 0
while ({going_on}) {{
  epoch = epoch + 1
  {block(data)}
  [weights, moments, total] = train_batches(X, Y, weights, moments, 0.0, epoch, 1, batches)
  loss = total / {recipe.rows_in(recipe.batches)}
  if (!(loss < Inf)) stop("the loss is " + loss + " in epoch " + epoch)
  {block(judge)}
}}
out = ifdef($out, "")
if (out != "") write(best, out, format="safetensors")
"""


def training_script(recipe: Recipe, data_file: str) -> str:
    preparation = recipe.preparation
    target, columns = preparation.target, [each.column for each in preparation.features]
    meaning = f"as {scaling_text(target)}"
    if target.classes:
        meaning = f"with the classes {listed(target.classes)}"
    about = [
        *comment(f"X holds {listed(map(preparation.name, columns))}, encoded and scaled."),
        *comment(f"Y holds {preparation.name(target.column)!r}, {meaning}."),
    ]
    is_clipped = "clip" in recipe.config["train"]
    shipped = ["losses", "optimizers", "schedules"] + ["clipping"] * is_clipped
    header = f"""# `dmlrt train` made this script, and trains by calling its functions.
# Resuming writes it anew. By itself it trains from the start, and leaves the run as it is:
#
#   dmlrt train.dml [-nvargs out=WEIGHTS.safetensors]
#
{block(about, 0)}
{_sources(recipe.layers, *shipped)}
"""
    parts = [_start, _shuffling, _steps, _outputs, _evaluation]
    if recipe.config["train"]["average"] and recipe.config["data"]["validation"]:
        parts.append(_averaging)
    return "\n".join([header, *(part(recipe) for part in parts), _main(recipe, data_file)])
