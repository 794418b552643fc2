"""report.html: one page with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

import tomli_w

from ...instructions.values import Dense
from ...lang.errors import count_of
from ..checkpoints import Checkpoint
from ..data.preparation import Category, Feature, Preparation, Quantity, listed, scaling_text
from ..declarations import Json
from ..layers import shape_text
from ..network import Layer
from ..progress import figure_text
from ..recipe import Recipe
from . import charts
from .markup import Markup, joined, table, tag

_MOST_LABELLED_CLASSES = 20
_MOST_CONFUSIONS = 12
_MOST_COLUMNS = 100
# In any target's units it is still a number.
_LARGEST_OUTPUT = 1e100
_UNSOUND = "The weights have grown so large that they give no usable predictions."
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def report_page(
    title: str,
    outcome: str,
    recipe: Recipe,
    latest: Checkpoint,
    best: Checkpoint,
    Y: Dense,
    outputs: Dense,
) -> str:
    """`outputs` are the best weights' for the validation rows, or else for the training rows."""
    preparation, config = recipe.preparation, recipe.config
    rows = f"{len(Y):,} {'validation' if config['data']['validation'] else 'training'} rows"
    summary = tag(
        "p",
        "Predicts ",
        tag("b", tag("bdi", preparation.name(preparation.target.column))),
        f" from {count_of(len(preparation.features), 'column')}, after training on "
        f"{recipe.training_rows:,} rows. {outcome} after {count_of(latest.epoch, 'epoch')}.",
    )
    judge = _confusion if preparation.target.classes else _residuals
    is_sound = (abs(outputs) < _LARGEST_OUTPUT).all()
    body = [
        tag("header", tag("h1", title), summary),
        _figures(recipe, latest.history, best),
        _curves(recipe, latest.history, best.epoch),
        _section("Layers", _layers(recipe.layers, best)),
        judge(preparation, Y, outputs, rows) if is_sound else tag("p", _UNSOUND),
        tag("details", tag("summary", "Columns"), _columns(preparation)),
        tag("details", tag("summary", "Config"), tag("pre", tomli_w.dumps(config))),
    ]
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = joined([tag("title", f"{title}: training report"), tag("style", style)])
    return f"{_HEAD}{head}\n{tag('main', *body)}\n</html>\n"


def _section(heading: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", heading), *content)


def _figures(recipe: Recipe, history: Sequence[Json], best: Checkpoint) -> Markup:
    kept, seconds = best.history[-1], sum(each["seconds"] for each in history)
    names = (
        [f"validation_{recipe.metric}", "validation_loss"]
        if "validation_loss" in kept
        else ["loss"]
    )
    figures = {name.replace("_", " "): figure_text(name, kept[name]) for name in names} | {
        "epoch kept": f"{best.epoch} of {len(history)}",
        "weights": f"{sum(best.weights[name].size for name in recipe.trained):,}",
        "training time": f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
    }
    tiles = (tag("div", tag("dt", name), tag("dd", text)) for name, text in figures.items())
    return tag("dl", *tiles, class_="figures")


def _curves(recipe: Recipe, history: Sequence[Json], kept: int) -> Markup:
    def chart(about: str, keys: dict[str, str], is_share: bool = False) -> Markup:
        series = {
            name: [each[key] for each in history] for name, key in keys.items() if key in history[0]
        }
        if not series:
            return Markup()
        legend = [tag("span", name, class_=name) for name in series]
        legend.append(tag("span", "epoch kept", class_="kept"))
        text = (lambda share: f"{100 * share:.4g}%") if is_share else charts.tick_text
        return _section(
            about, tag("p", *legend, class_="legend"), charts.curves(about, series, kept, text)
        )

    is_amount = recipe.metric == "rmse"
    loss = f"Loss: {recipe.config['train']['loss']}" + " of the scaled target" * is_amount
    return tag(
        "div",
        chart(loss, {"training": "loss", "validation": "validation_loss"}),
        chart(
            "RMSE" if is_amount else "Accuracy",
            {"validation": f"validation_{recipe.metric}"},
            not is_amount,
        ),
        class_="pair",
    )


def _layers(layers: Sequence[Layer], best: Checkpoint) -> Markup:
    rows: list[Sequence[object]] = [("input", shape_text(layers[0].input), "", "")]
    for layer in layers:
        stated = (f"{key} {value}" for key, value in layer.keys.items() if key != "type" and value)
        count = sum(best.weights[name].size for name in layer.trained)
        output = tag("span", shape_text(layer.calls.output), class_="unbroken")
        settings = tag("span", ", ".join(stated), class_="quiet")
        rows.append((layer.name, output, f"{count:,}" if count else "", settings))
    return table(("layer", "output", "weights", "settings"), rows, ["weights"])


def _label(text: object) -> Markup:
    return tag("bdi", text, title=text, class_="label")


def _confusion(preparation: Preparation, Y: Dense, outputs: Dense, rows: str) -> Markup:
    labels = list(map(str, preparation.target.classes or ()))
    actual = Y[:, 0].astype(int) if Y.shape[1] == 1 else Y.argmax(axis=1)
    predicted = preparation.probabilities(outputs).argmax(axis=1)
    pairs = Counter(zip(actual.tolist(), predicted.tolist(), strict=True))
    about = tag("p", f"Of the {rows}: the actual class down, the predicted across.", class_="quiet")
    if len(labels) <= _MOST_LABELLED_CLASSES:
        return _section("Confusion matrix", about, _counts(pairs, labels))
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    commonest = ((*(_label(labels[at]) for at in pair), n) for pair, n in wrong[:_MOST_CONFUSIONS])
    listing = table(("actual", "predicted", "rows"), commonest, ["rows"])
    return tag(
        "div",
        _section(
            f"Confusion matrix of {len(labels)} classes", about, charts.heat_map(pairs, labels)
        ),
        _section("Commonest mistakes", listing if wrong else tag("p", "There are none.")),
        class_="pair",
    )


def _counts(pairs: Counter[tuple[int, int]], labels: Sequence[str]) -> Markup:
    upright = "upright" if max(map(len, labels)) > 4 else None
    heads = [tag("th", _label(label), scope="col", class_=upright) for label in labels]
    lines = []
    for actual, label in enumerate(labels):
        counts = [pairs[actual, predicted] for predicted in range(len(labels))]
        total, cells = sum(counts), []
        for predicted, count in enumerate(counts):
            kind = "quiet" if not count else "right" if predicted == actual else "wrong"
            strength = f"--share: {12 + 48 * count / total:.0f}%" if count else None
            cells.append(tag("td", count, class_=kind, style=strength))
        recall = tag("td", f"{counts[actual] / total:.0%}" if total else "", class_="quiet")
        lines.append(tag("tr", tag("th", _label(label), scope="row"), *cells, recall))
    top = tag("thead", tag("tr", tag("td"), *heads, tag("th", "recall", class_="quiet")))
    return tag("div", tag("table", top, tag("tbody", *lines), class_="confusion"), class_="scroll")


def _residuals(preparation: Preparation, Y: Dense, outputs: Dense, rows: str) -> Markup:
    predicted = preparation.in_units(outputs)
    about = tag("p", f"Actual less predicted, for the {rows}.", class_="quiet")
    plot = charts.residuals(predicted, preparation.in_units(Y) - predicted)
    return _section("Residuals", about, plot)


def _columns(preparation: Preparation) -> Markup:
    def treatment(feature: Feature) -> str:
        if isinstance(feature, Quantity) and not feature.spread:
            return "not used, since it never varied"
        if isinstance(feature, Quantity):
            return f"{scaling_text(feature)}; a gap is {feature.fill:.5g}"
        if isinstance(feature, Category):
            levels = [level for level in feature.levels if level is not None]
            return f"one of {listed(levels, 8)}" + ", or a gap" * (None in feature.levels)
        return f"one of {len(preparation.vocabulary):,} tokens"

    features = preparation.features
    rows = [
        (_label(preparation.name(each.column)), treatment(each))
        for each in features[:_MOST_COLUMNS]
    ]
    more = [(f"and {len(features) - len(rows):,} more", "")] * (len(features) > len(rows))
    return table(("column", "enters as"), [*rows, *more])
