"""What the top of a CSV file shows: its separator, titles, header and width."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from ....lang.errors import count_of
from ...frames.casts import MISSING_WORDS, TRUTHS, quoted
from ...frames.frame import Learnt
from ..lines import Block
from ..numerals import is_number
from ..source import Source, extension_of
from .records import BLANKS, Dialect, Record

IMPUTED_MARK, DISTINCT_MARK = "#Meta·MV", "#Meta·ND"

_SEPARATORS = (",", ";", "\t", "|")
_SEP_LINE = re.compile(rb"sep=([,;\t|:])(?:\r\n?|\n)")
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+−($€£]*\.?\d")
_YEAR = re.compile(r"(19|20)\d\d")
# Guesses rest on this many records at most, and on fewer if they are wide.
_SAMPLE_RECORDS, _SAMPLE_CELLS = 100, 2000


@dataclass(frozen=True)
class Layout:
    """`width` cells in each row, from the line `start` on."""

    start: int
    width: int
    header: list[str] | None = None
    learnt: list[Learnt] | None = None
    #: Whether the first row of a frame looks like a header, which nothing declared.
    starts_with_names: bool = False


def choose_dialect(source: Source, top: Block) -> Dialect:
    sep = source.options.sep
    usual = "\t" if extension_of(source.path) == ".tsv" else ","
    if sep is None and (named := _SEP_LINE.match(top.data)):
        sep = named[1].decode()
    elif sep is None:
        sep = _best_separator(source, top, usual)
        if sep != usual:
            source.tell("sep", f"the separator is taken to be {_shown(sep)}; `sep` names another")
    elif (
        sep == "," and b"," not in top.data and (better := _best_separator(source, top, sep)) != sep
    ):
        source.tell("sep", f"`sep` is ',', but the cells seem parted by {_shown(better)}")
    return Dialect(sep, bool(source.options.keep_quotes) and source.wants_frame)


def _shown(sep: str) -> str:
    return {"\t": "a tab", BLANKS: "white space"}.get(sep, f"'{sep}'")


def _best_separator(source: Source, top: Block, usual: str) -> str:
    others = [sep for sep in _SEPARATORS if sep != usual and sep.encode() in top.data]
    if b" " in top.data and not source.wants_frame:
        others.append(BLANKS)
    if not others or source.options.width == 1:
        return usual
    fits = {sep: _fit(source, _sample(Dialect(sep), top)) for sep in (usual, *others)}
    return max(fits, key=fits.__getitem__)


def _fit(source: Source, sample: list[Record]) -> tuple[float, ...]:
    """How much the records look like a table. Zeros mean not at all."""
    rows = [_with_gaps_marked(source, r) for r in sample if any(r.cells) and not _is_comment(r)]
    width = _usual_width(rows)
    full = [row for row in rows if len(row.cells) == width]
    numbers = [[is_number(cell) for cell in row.cells if not _is_gap(cell)] for row in full]
    numeric_rows = 0 if source.wants_frame else sum(map(all, numbers))
    # One column of text may well hold another separator, but then its name does not.
    if width < 2 or (width == 2 and full[0] is not rows[0] and not _heads(full[0], full[1:])):
        return False, numeric_rows, 0, 0
    numeric_share = sum(map(sum, numbers)) / (len(full) * width)
    return width == source.options.width, numeric_rows, len(full) / len(rows), numeric_share


def find_layout(source: Source, dialect: Dialect, top: Block) -> Layout:
    if _SEP_LINE.match(top.data):
        top = top.since(2)
    if top.data.startswith(b"```"):
        raise top.fault(top.line, "this is a Markdown code fence", "remove it and the one below")
    sample = _sample(dialect, top)
    metadata = _metadata_rows(source, [row for row in sample if any(row.cells)])
    cells_at = {row.line: row.cells for row in sample}
    sample = [_with_gaps_marked(source, row) for row in sample if row not in metadata]
    rows = [row for row in sample if any(row.cells)]
    width = len(metadata[0].cells) - 1 if metadata else _likely_width(source, sample, rows)
    if _has_nameless_header(source, sample, rows, width):
        rows.insert(0, sample[0])
    titles, header = (_top_of_frame if source.wants_frame else _top_of_matrix)(source, rows, width)
    above = [*titles, *([header] if header else []), *metadata]
    body = [row for row in sample if not above or row.line > above[-1].line]
    if titles and not header:
        body = list(dropwhile(lambda row: not any(row.cells), body))
    rows = [row for row in body if any(row.cells)]
    _tell_guesses(source, top, titles, header, rows)
    if rows and not metadata:
        width = _width(source, top, header, rows, width)
    elif header:
        width = len(header.cells)
    start = body[0].line if body else top.line + len(top.lines())
    names = cells_at[header.line] if header else None
    starts_with_names = not header and bool(rows) and _heads(rows[0], rows[1:])
    return Layout(start, width, names, _learnt(top, metadata), starts_with_names)


def _tell_guesses(
    source: Source, top: Block, titles: list[Record], header: Record | None, rows: list[Record]
) -> None:
    if titles:
        what = f"{count_of(len(titles), 'line')} above the table skipped, starting with"
        source.tell("title", f"{what} {quoted(titles[0].cells[0])}", top.part.place(titles[0].line))
    if header and not source.options.header:
        what = "this line is taken to be a header; header=TRUE says so"
        source.tell("header", what, top.part.place(header.line))
    if source.wants_frame and len(rows) > 2 and source.options.rows is None:
        names_more = header and _extent(header) < _extent(rows[0]) and _is_names(rows[0])
        if names_more or _heads(rows[0], rows[1:]):
            what = "this line looks like names or units, but is read as a row"
            source.tell(
                "names", what + "; see `header`" * (not header), top.part.place(rows[0].line)
            )


def _likely_width(source: Source, sample: list[Record], rows: list[Record]) -> int:
    known = source.options.width
    if known and any(len(row.cells) == known for row in rows):
        return known
    return _usual_width(rows or [row for row in sample if len(row.cells) > 1]) or 1


def _has_nameless_header(
    source: Source, sample: list[Record], rows: list[Record], width: int
) -> bool:
    """Whether a first line of empty cells is the header, and not a gap above it."""
    if not source.options.header or not sample or sample[0].cells != [""] * width:
        return False
    return source.options.rows is not None or not rows or not _is_words(rows[0])


def _width(
    source: Source, top: Block, header: Record | None, rows: list[Record], usual: int
) -> int:
    if not source.wants_frame:
        width = usual if source.options.width == usual else _usual_width(rows, header or rows[0])
        if header and not _extent(header) <= width <= max(len(header.cells), *map(_gaps, rows)):
            what = f"the header has {len(header.cells)} cells, but the rows have {width}"
            if not source.options.header:
                raise top.fault(header.line, what)
            source.tell("header width", what, top.part.place(header.line))
        return width
    if header is None:
        return usual if source.options.width == usual else len(rows[0].cells)
    width = len(header.cells)
    if all(len(row.cells) == usual and _extent(row) <= width for row in rows):
        return max(width, usual)  # the rows end in a separator, and the header does not
    return width


def _gaps(row: Record) -> int:
    return len(row.cells) if not row.cells[-1] else 0


def _top_of_matrix(
    source: Source, rows: list[Record], width: int
) -> tuple[list[Record], Record | None]:
    """Text cannot be data here, so only a line that mixes it with numbers is in doubt."""
    declared = source.options.header
    titles = _titles(rows, width)
    below = rows[len(titles)] if len(titles) < len(rows) else None
    if below and declared is not False and _is_words(below):
        return titles, below
    if not declared:
        sure = list(takewhile(lambda row: _is_words(row) or _is_comment(row), titles))
        if sure and declared is None and len(sure[-1].cells) == width > 1 < _filled(sure[-1]):
            return sure[:-1], sure[-1]
        return sure, None
    if below and (not titles or _is_label(below.cells[0]) or _is_years(below)):
        return titles, below
    return titles[:-1], titles[-1] if titles else None


def _top_of_frame(
    source: Source, rows: list[Record], width: int
) -> tuple[list[Record], Record | None]:
    """Anything can be data here, so lines are skipped only on evidence."""
    options = source.options
    titles = _titles(rows, width)
    if titles and options.rows is not None and len(titles[0].cells) == source.options.width:
        titles = []
    while titles and not _are_titles(source, titles, rows[len(titles) :], width):
        titles.pop()
    table = rows[len(titles) :]
    if not table:
        return titles, None
    has_header = options.header
    if has_header is None and options.schema:
        cells = zip(table[0].cells, options.types(width), strict=False)
        typed = [cell for cell, type in cells if type.dtype and not _is_gap(cell)]
        has_header = bool(typed) and all(
            _is_label(cell) and cell.lower() not in TRUTHS for cell in typed
        )
    elif has_header is None and not source.is_described:
        has_header = _heads(table[0], table[1:])
    return titles, table[0] if has_header else None


def _are_titles(source: Source, titles: list[Record], table: list[Record], width: int) -> bool:
    if len(table) < 2 or len(table[0].cells) < max(map(_extent, table)):
        return False
    last, options = titles[-1], source.options
    is_narrow = all(len(title.cells) < width for title in titles)
    is_apart = (is_narrow and _is_comment(last)) or table[0].line > last.line + 1
    is_alone = _filled(last) == 1
    if _heads(table[0], table[1:]):
        # A header that leaves columns unnamed must not pass for a title above a row of units.
        may_have_header = options.header or options.schema or not source.is_described
        return is_narrow or bool(may_have_header and _filled(table[0]) > _filled(last))
    if not options.header:
        return is_apart and (is_narrow or is_alone)
    stands_out = (is_alone and (is_narrow or is_apart or width > 2)) or (is_narrow and is_apart)
    return stands_out and _is_names(table[0])


def _titles(rows: list[Record], width: int) -> list[Record]:
    """The first rows that are comments, or start with text and do not fill the table's width."""
    full = max((_filled(row) for row in rows if len(row.cells) == width), default=0)

    def may_be_title(row: Record) -> bool:
        if width == 1 or _filled(row) >= full:
            return _is_comment(row) and len(row.cells) != width
        first = row.cells[0]
        # Alone on its line, text may start with a year or a date.
        is_heading = _filled(row) == 1 and not (_is_gap(first) or is_number(first))
        return _is_comment(row) or _is_label(first) or is_heading

    return list(takewhile(may_be_title, rows))


def _metadata_rows(source: Source, rows: list[Record]) -> list[Record]:
    """The two lines in which SystemDS keeps what `transformencode` learnt."""
    for pair in (rows[:2], rows[1:3]):
        marks = [row.cells[0] for row in pair]
        if source.wants_frame and marks == [IMPUTED_MARK, DISTINCT_MARK]:
            return pair if len(pair[0].cells) != source.options.width else []
    return []


def _learnt(top: Block, metadata: list[Record]) -> list[Learnt] | None:
    if not metadata:
        return None
    imputed, distinct = (row.cells[1:] for row in metadata)
    if len(imputed) != len(distinct) or not all(re.fullmatch(r"-?\d{1,18}", n) for n in distinct):
        raise top.fault(metadata[1].line, "the transform metadata needs a count for each column")
    return [
        Learnt(int(count), None if value in ("", "null") else value)
        for value, count in zip(imputed, distinct, strict=True)
    ]


def _sample(dialect: Dialect, top: Block) -> list[Record]:
    sample: list[Record] = []
    rows = cells = 0
    for record in dialect.records(top):
        sample.append(record)
        rows, cells = rows + any(record.cells), cells + len(record.cells)
        if rows >= _SAMPLE_RECORDS or (rows >= 12 and cells >= _SAMPLE_CELLS):
            break
    return sample


def _with_gaps_marked(source: Source, row: Record) -> Record:
    """The script's own words for a missing value must not pass for names."""
    missing = source.options.missing or ()
    return row._replace(cells=["NA" if cell and cell in missing else cell for cell in row.cells])


def _usual_width(rows: Sequence[Record], model: Record | None = None) -> int:
    """The commonest number of cells. A tie goes to the model, or else to the larger."""
    counts = Counter(len(row.cells) for row in rows)
    favoured = model and len(model.cells)
    return max(counts, key=lambda width: (counts[width], width == favoured, width), default=0)


def _filled(row: Record) -> int:
    return sum(map(bool, row.cells))


def _extent(row: Record) -> int:
    """The number of cells up to the last that is not empty."""
    return max((number for number, cell in enumerate(row.cells, 1) if cell), default=0)


def _is_comment(row: Record) -> bool:
    return row.cells[0].startswith("#") and row.cells[0] not in MISSING_WORDS


def _is_gap(cell: str) -> bool:
    return not cell or cell in MISSING_WORDS


def _is_label(cell: str) -> bool:
    return not (_is_gap(cell) or is_number(cell) or _STARTS_LIKE_A_NUMBER.match(cell))


def _is_words(row: Record) -> bool:
    return any(map(_is_label, row.cells)) and not any(map(is_number, row.cells))


def _is_years(row: Record) -> bool:
    return all(_YEAR.fullmatch(cell) for cell in row.cells)


def _is_names(row: Record) -> bool:
    cells = [cell for cell in row.cells if not _YEAR.fullmatch(cell)]
    return _is_words(row._replace(cells=cells)) and all(row.cells[1 : _extent(row)])


def _heads(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row holds no number, and has a word above a column of numbers."""
    for col, cell in enumerate(row.cells if _is_words(row) else ()):
        column = [other.cells[col] for other in below if col < len(other.cells)]
        values = [value for value in column if not _is_gap(value)]
        if _is_label(cell) and values and all(map(is_number, values)):
            return True
    return False
