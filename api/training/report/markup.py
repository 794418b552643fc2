"""HTML in which a plain string is always text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

# Control codes, and marks that turn the writing around, would garble what stands near.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Markup(str):
    """A string that is HTML already."""


def joined(parts: Iterable[object]) -> Markup:
    return Markup("".join(each if isinstance(each, Markup) else _text(str(each)) for each in parts))


def _text(text: str) -> str:
    return html.escape(_UNSAFE.sub("\ufffd", text))


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """In an attribute's name, `_` is `-`, and at the end it is dropped, as in `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(_short(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(content)}</{name}>")


def _short(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def table(
    heads: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> Markup:
    """The columns with the `numeric` heads are set to the right."""
    kinds = ["number" if head in numeric else None for head in heads]

    def line(name: str, cells: Sequence[object]) -> Markup:
        return tag(
            "tr", *(tag(name, each, class_=kind) for each, kind in zip(cells, kinds, strict=True))
        )

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", heads)), body), class_="scroll")
