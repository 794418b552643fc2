"""From text to a syntax tree."""

from __future__ import annotations

from . import syntax
from .errors import Source, Span, error_at

#: Checking takes about 1 KB for each character of dense code, so longer scripts are refused.
LONGEST_SCRIPT = 8 * 2**20


def parse(source: Source) -> syntax.Script:
    if len(source.text) > LONGEST_SCRIPT:
        message = f"this script is longer than the limit of {LONGEST_SCRIPT // 2**20} MiB"
        raise error_at(Span(source, 0, 1), message, "put data in a file and read() it")
    from . import lalr  # a run whose trees are all kept never imports lark

    return lalr.parse(source)
