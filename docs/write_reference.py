"""Writes builtins.md and settings.md from the records of the builtins and of the settings."""

from collections import defaultdict
from pathlib import Path

from dmlrt.instructions.registry import Builtin, builtin_table
from dmlrt.runtime.config import Settings
from dmlrt.runtime.config_files import SYSTEMDS_KEYS
from dmlrt.runtime.setting_records import SETTINGS

BUILTINS = """# Builtins

Generated from the builtins' records by `python docs/write_reference.py`.

Arguments go by position or by name. `int`, `double` and `boolean` take any number, `ints` and
`scalars` are values in brackets, as in `stride=[1, 1]`, and `none` marks what may be left out. A
call may take only the first results.

`ifdef`, `exists`, `eval`, `evalList` and [`grad`](gradients.md) are part of the language. Functions
such as `lm` come from [Apache's library](compatibility.md#apaches-library).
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


def builtins_page() -> str:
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
    return "\n".join([BUILTINS, "| forms | meaning | example |", "| --- | --- | --- |", *rows, ""])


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
