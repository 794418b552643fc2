"""The format `csv`.

records.py defines the syntax and layout.py judges the top of a file. table.py then hands its
blocks to matrix.py or frame.py, which try a quick parser (arrow.py, words.py) before the exact one.
"""

from __future__ import annotations

from ...values import Value
from ..source import Source
from .frame import read_frame
from .matrix import read_matrix
from .pieces import read_in_pieces as read_in_pieces
from .writing import write as write
from .writing import write_piece as write_piece


def read(source: Source) -> Value:
    return read_frame(source) if source.wants_frame else read_matrix(source)
