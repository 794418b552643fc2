"""Writes builtins.md and settings.md from the records of the builtins and of the settings."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from dmlrt.instructions.registry import Builtin, builtin_table
from dmlrt.lang.types import Kind
from dmlrt.runtime.config import Settings
from dmlrt.runtime.config_files import SYSTEMDS_KEYS
from dmlrt.runtime.setting_records import SETTINGS

BUILTINS = """# Builtins

Generated from the builtins' records by `python docs/write_reference.py`.

Arguments go by position or by name, and a call may take only the first of several results.

| in a form | means |
| --- | --- |
| `int`, `double`, `boolean` | any number or boolean, converted to that |
| `number`, `scalar`, `any` | a number or a boolean; those or a string; any value |
| `ints`, `scalars` | values in brackets, as in `stride=[1, 1]` |
| `matrix\\|double` | either. Cell by cell, a number, a row or a column stretches to fit a matrix |
| `matrix...` | any number of further arguments |
| `= none` | may be left out |

A *gap* is a cell of a frame that has no value. In the examples `X` and `Y` are 12x8 matrices, `A`
is 8x8, symmetric and positive definite, `x` and `y` are columns of 12, `g` and `h` are such columns
of the numbers 1 to 4, `F` is a frame, and `L` is `list(a=1, b=X)`.

`ifdef`, `exists`, `eval`, `evalList` and [`grad`](gradients.md) are part of the language. Functions
such as `lm` come from [Apache's library](compatibility.md#apaches-library). There is more on
[files](files.md), [frames](frames.md), [networks](networks.md) and
[`paramserv`](compatibility.md#paramserv).
"""
OPERATORS = """## Operators

Each is shown as a function of its operands. [The language](language.md) says how they are written.
"""
HOW_TO_SET = """# Settings

Generated from the settings' records by `python docs/write_reference.py`.

```toml
device = "auto"
precision = "single"

[gpu]
free = "eager"
memory_limit = "8GiB"
```

`-config FILE` takes TOML like this, or SystemDS's XML, whose keys that mean nothing here are named
once and ignored. Flags override the file, and `--set KEY=VALUE` overrides both. From Python, see
`Config` in [Embedding](embedding.md).
"""


def row(forms: list[Builtin]) -> str:
    """Forms of one name that have the same meaning."""
    last = forms[-1]
    aliases = ", ".join(f"`{alias}`" for alias in last.aliases)
    cells = (
        "<br>".join(f"`{form.declaration}`" for form in forms),
        last.doc + (f" Also called {aliases}." if aliases else ""),
        f"`{last.example}`" if last.example else "",
    )
    return "| " + " | ".join(" ".join(text.split()).replace("|", "\\|") for text in cells) + " |"


def table_of(names: Iterable[str]) -> list[str]:
    by_meaning = defaultdict(list)
    for name in sorted(names, key=str.lower):
        for form in sorted(builtin_table()[name], key=is_for_containers):
            if form.name == name and not form.refusal:
                by_meaning[name, form.doc].append(form)
    return ["| forms | meaning | example |", "| --- | --- | --- |", *map(row, by_meaning.values())]


def is_for_containers(form: Builtin) -> bool:
    return any(each.accepts.within(Kind.FRAME | Kind.LIST) for each in form.parameters[:1])


def builtins_page() -> str:
    functions = [name for name in builtin_table() if name[0].isalpha()]
    operators = [
        name
        for name, forms in builtin_table().items()
        if forms[0].example and name not in functions
    ]
    sections = "## Functions", "", *table_of(functions), "", OPERATORS, *table_of(operators), ""
    return "\n".join([BUILTINS, *sections])


def default_of(key: str) -> str:
    value: object = Settings()
    for part in {"gpu.force": "force_gpu"}.get(key, key).split("."):
        value = getattr(value, part, None)
    return SETTINGS[key].otherwise if value is None else f"`{str(value).lower()}`"


def settings_page() -> str:
    theirs = {ours: f"`{key}`" for key, ours in SYSTEMDS_KEYS.items()}
    rows = [
        f"| `{key}` | {each.values} | {default_of(key)} | {each.meaning} | {theirs.get(key, '')} |"
        for key, each in SETTINGS.items()
    ]
    head = "| key | values | default | meaning | SystemDS's key |", "| --- " * 5 + "|"
    return "\n".join([HOW_TO_SET, *head, *rows, "", "`sysds.optlevel` from 2 up means `true`.", ""])


PAGES = {"builtins.md": builtins_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
