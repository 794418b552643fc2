"""Feature transforms. The work is in `instructions.transforms`, which loads on first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..frames.frame import Frame
from ..registry import builtin
from ..session import Session, Site
from ..values import Dense, Matrix

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..transforms.spec import Spec

_SPEC = '"{ids: true, dummycode: [1]}"'
_META = 'frame(["a·1", "", "", "b·2", "", ""], rows=2, cols=3)'


def _spec(session: Session, text: str, names: Sequence[str]) -> Spec:
    from ..transforms.spec import Spec

    return Spec(text, names, session.warn)


@builtin(
    "transformencode(frame target, string spec) -> matrix, frame",
    fresh=True,
    example=f"transformencode(target=F, spec={_SPEC})",
)
def encode(session: Session, site: Site, target: Frame, spec: str) -> tuple[Matrix, Frame | None]:
    """A frame as numbers, by the methods in `spec`, and the metadata that was learnt from it."""
    from ..transforms import encoding

    X, transforms = encoding.encode(target, _spec(session, spec, target.names), session.evaluate)
    return X, encoding.metadata(transforms) if any(site.wanted[1:]) else None


@builtin(
    "transformapply(frame target, string spec, frame meta, matrix embedding = none) -> matrix",
    fresh=True,
    example=f"transformapply(target=F, spec={_SPEC}, meta={_META})",
)
def apply(
    session: Session, target: Frame, spec: str, meta: Frame, embedding: Dense | None
) -> Matrix:
    """A frame as numbers, with the metadata that `transformencode` learnt from another."""
    from ..transforms import encoding

    plans = _spec(session, spec, target.names)
    return encoding.encode(target, plans, session.evaluate, meta, embedding)[0]


@builtin(
    "transformdecode(matrix target, string spec, frame meta) -> frame",
    example=f"transformdecode(target=matrix(1, rows=1, cols=4), spec={_SPEC}, meta={_META})",
)
def decode(session: Session, target: Matrix, spec: str, meta: Frame) -> Frame:
    """An encoded matrix as a frame again. A bin becomes its middle, and a hash stays a number."""
    from ..transforms import encoding

    return encoding.decode(target, _spec(session, spec, meta.names), meta)


decode.sparse(decode.kernel)


@builtin(
    "transformcolmap(frame target, string spec) -> matrix",
    shape=lambda target: (target.shape[1], 3),
    fresh=True,
    example=f"transformcolmap(target={_META}, spec={_SPEC})",
)
def column_map(session: Session, target: Frame, spec: str) -> Dense:
    """From metadata, a row for each column: its number, and its first and last encoded column."""
    from ..transforms.encoding import layout

    places = enumerate(layout(_spec(session, spec, target.names), target), 1)
    rows = [(number, cols.start + 1, cols.stop) for number, (_, cols) in places]
    return np.array(rows, float).reshape(-1, 3)


@builtin(
    "getCategoricalMask(frame meta, string spec) -> matrix",
    fresh=True,
    example=f"getCategoricalMask({_META}, {_SPEC})",
)
def categorical_mask(session: Session, meta: Frame, spec: str) -> Dense:
    """From metadata, a row with 1 for each encoded column that stands for categories or bins."""
    from ..transforms.encoding import layout

    transforms = [transform for transform, _ in layout(_spec(session, spec, meta.names), meta)]
    marks = [float(each.plan.method in ("recode", "hash", "bin")) for each in transforms]
    return np.repeat(marks, [each.width for each in transforms])[None]


@builtin('transformmeta(string spec, string transformPath, string sep = ",") -> frame', pure=False)
def saved_metadata(session: Session, spec: str, path: str, sep: str) -> Frame:
    """Metadata from a folder with `column.names` and the folders `Recode`, `Bin` and `Impute`."""
    from ..transforms.encoding import metadata
    from ..transforms.saved import saved_names, saved_transform

    session.require_io(f"read {path}")
    plans = _spec(session, spec, saved_names(Path(path), sep)).plans
    return metadata([saved_transform(Path(path), plan) for plan in plans])


@builtin(
    "tokenize(frame target, string spec, int max_tokens = none) -> frame",
    example='tokenize(target=F, spec="{algo: split, out: count, id_cols: [2], tokenize_col: 1}")',
)
def tokenize(target: Frame, spec: str, max_tokens: int | None) -> Frame:
    """The words or n-grams of a column of text, with their positions, counts or hashes."""
    from ..transforms import tokens

    return tokens.tokenize(target, spec, max_tokens)
