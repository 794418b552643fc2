"""Writes builtins.md, the reference page, from the table of builtins."""

from collections import defaultdict
from pathlib import Path

from dmlrt.instructions.registry import Builtin, builtin_table

PAGE = Path(__file__).with_name("builtins.md")
INTRODUCTION = """# Builtins

Generated from the builtins' records by `python docs/write_builtins.py`.

Arguments go by position or by name. `int`, `double` and `boolean` take any number, `ints` and
`scalars` are values in brackets, as in `stride=[1, 1]`, and `none` marks what may be left out. A
call may take only the first results.

`ifdef`, `exists`, `eval`, `evalList` and [`grad`](gradients.md) are part of the language. Functions
such as `lm` come from [Apache's library](compatibility.md#apaches-library).
"""


def row(name: str, records: list[Builtin]) -> str:
    def cell(texts: list[str]) -> str:
        return "<br>".join(dict.fromkeys(" ".join(text.split()) for text in texts))

    forms = cell([f"`{record.declaration}`" for record in records])
    aliases = sorted({alias for record in records for alias in record.aliases} - {name})
    meaning = cell([record.doc for record in records])
    if aliases:
        meaning += f" Also {', '.join(f'`{alias}`' for alias in aliases)}."
    cells = (forms, meaning, f"`{records[-1].example}`")
    return "| " + " | ".join(" ".join(text.split()).replace("|", "\\|") for text in cells) + " |"


def page() -> str:
    by_name = defaultdict(list)
    for name, records in builtin_table().items():
        for record in records:
            if record.name == name and record.example:
                by_name[name].append(record)
    for records in by_name.values():
        records.sort(key=lambda record: record.declaration)
    rows = [
        row(name, by_name[name]) for name in sorted(by_name, key=lambda name: (name.lower(), name))
    ]
    return "\n".join(
        [INTRODUCTION, "| forms | meaning | example |", "| --- | --- | --- |", *rows, ""]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
