"""Each parser of users' input, with sound samples, and ways to damage those."""

import re
import struct
from pathlib import Path

import pandas as pd

import dmlrt
from dmlrt.training.config import TrainingConfig
from support.cases import CASES, ROOT

TOKEN = re.compile(rb"[A-Za-z_][\w.]*|\d+(?:\.\d+)?|\s+|.", re.DOTALL)
ODD_TEXT = [
    *b"0 -1 1e999 1e-999 2147483648 99999999999999999999 0.5 NaN null true".split(),
    *b"[] {} \"\" '' \\ \\u".split(),
    *[b"\0", b"\xff\xfe", b"\r", "é\u202e😀".encode(), b"9" * 5000, b"a" * 5000, b"\\ud800"],
]
ODD_BYTES = [
    struct.pack(form, number)
    for form, numbers in [
        (">b", [0, 1, 2, 3, 127, -1, -128]),
        (">i", [0, 1, -1, 1000, 2**16, 2**30, 2**31 - 1, -(2**31)]),
        (">q", [0, -1, 2**31, 2**40, 2**63 - 1]),
    ]
    for number in numbers
]
TABLE = pd.DataFrame(
    {"city": ["a b", "Zürich", None, "a b"], "age": [3, 40, 7, 9], "x": [0.5, None, 2, 1]}
)


def damaged(draw, parser):
    """A sample with a few pieces changed, dropped, repeated or taken from another."""

    def pieces():
        sample = draw.choice(parser.samples)
        return [bytes([each]) for each in sample] if parser.is_binary else TOKEN.findall(sample)

    parts, odd = pieces(), ODD_BYTES if parser.is_binary else ODD_TEXT
    for _ in range(draw.choice([1, 1, 1, 2, 2, 3, 6])):
        # A file's structure is mostly near its start.
        at = draw.randrange(min(len(parts), draw.choice([300, 10**6])) + 1)
        stop, other = at + draw.choice([1, 1, 1, 2, 8]), pieces()
        start = draw.randrange(len(other))
        match draw.randrange(8):
            case 0:
                del parts[at : draw.choice([stop, stop, stop, None])]
            case 1:
                parts[at:stop] = parts[at:stop] * draw.choice([2, 2, 3, 200, 3000])
            case 2:
                parts[at:at] = other[start : start + draw.choice([1, 2, 5, 20])]
            case 3:
                parts[at : at + 1] = [draw.randbytes(1)]
            case 4 | 5:
                word = draw.choice(odd)
                parts[at : at + (len(word) if parser.is_binary else 1)] = [word]
            case _:  # a piece of the same sort keeps the syntax sound, and so reaches further
                sort = _sort(b"".join(parts[at : at + 1]))
                parts[at : at + 1] = [draw.choice([p for p in other if _sort(p) == sort] or odd)]
    return b"".join(parts)


def _sort(piece):
    return piece[:1].isalpha(), piece[:1].isdigit(), piece.isspace()


def _strings_in_cases(pattern):
    texts = (path.read_bytes() for path in sorted(CASES.glob("*/*.dml")))
    quoted = (each for text in texts for each in re.findall(rb'"((?:[^"\\\n]|\\.)*)"', text))
    return sorted({each.replace(b'\\"', b'"') for each in quoted if re.match(pattern, each)})


class Scripts:
    """Compiled but not run, since a script may rightly be endless."""

    is_binary = False

    def __init__(self):
        paths = [path for path in sorted(CASES.glob("*/*.dml")) if path.parent.name != "library"]
        self.samples = [re.sub(rb"(?m)^#.*\n", b"", path.read_bytes()) for path in paths]
        self._runtime = dmlrt.Runtime(dmlrt.Config.from_dict({"allow_io": False}))

    def feed(self, data):
        self._runtime.prepare(data.decode(errors="replace"))


class Specs:
    is_binary = False
    samples = (
        b"{ids: true, recode: [1], bin: [{id: 2, method: equi-width, numbins: 2}], omit: [3]}",
        b'{"dummycode": ["city"], "impute": [{"name": "x", "method": "global_mean"}]}',
        b"{hash: [city], K: 3, dummycode: [age],"
        b" bin: [{name: age, method: equi-height, numbins: 3}]}",
        b"{recode: [city, age], impute: [{name: city, method: global_mode},"
        b' {name: x, method: constant, value: "7"}]}',
        b"{ids: true, bag_of_words: [1], recode: [3]}",
        b'{"algo": "ngram", "out": "count", "id_cols": [2], "tokenize_col": 1,'
        b' "algo_params": {"min_gram": 1, "max_gram": 2, "regex": "\\\\s+"}}',
        b'{"algo": "split", "out": "hash", "format_wide": true, "id_cols": [2], "tokenize_col": 1,'
        b' "out_params": {"num_features": 8}}',
    )

    def __init__(self):
        script = """if (tokens) R = tokenize(target=F, spec=spec, max_tokens=9) else {
            [X, M] = transformencode(target=F, spec=spec)
            X = transformapply(target=F, spec=spec, meta=M)
            R = transformdecode(target=X, spec=spec, meta=M)
        }"""
        self._script = dmlrt.Runtime().prepare(script, ["F", "spec", "tokens"], ["R"])

    def feed(self, data):
        self._script(F=TABLE, spec=data.decode(errors="replace"), tokens=b"algo" in data)


class MapExpressions:
    is_binary = False

    def __init__(self):
        self.samples = [
            *_strings_in_cases(rb"\(?\w+(, ?\w+\))? ?->"),
            b'x -> x.length() > 2 && !x.isEmpty() ? x.substring(1, 3).toUpperCase() : "no" + 1.5',
            b'x -> x.replaceAll("([a-c]+)\\\\s(?<n>\\\\w)", "$1-").split("-")[0].charAt(0) + 7 % 2',
            b"x -> Math.max(Integer.parseInt(x) * 2, Double.parseDouble(x.trim()) / 0)",
        ]
        self._script = dmlrt.Runtime().prepare("R = map(F, code)", ["F", "code"], ["R"])

    def feed(self, data):
        column = pd.DataFrame({"a": ["12", "345"] if b"parse" in data else ["ab c;d", "Zürich 7"]})
        self._script(F=column, code=data.decode(errors="replace"))


class Configs:
    """Of the runtime, in TOML and XML, and of a training."""

    is_binary = False

    def __init__(self):
        self.samples = [
            *(path.read_bytes() for path in sorted(ROOT.glob("benchmarks/configs/*.toml"))),
            b'device = "auto"\nthreads = 2\n'
            b'[gpu]\nmemory_limit = "8GiB"\nfree = { matrix = "eager" }',
            b'<?xml version="1.0"?><root><sysds.optlevel>2</sysds.optlevel>'
            b"<sysds.gpu.memory.util.factor>0.9</sysds.gpu.memory.util.factor>"
            b"<sysds.gpu.availableGPUs>0-2</sysds.gpu.availableGPUs></root>",
        ]

    def feed(self, data):
        Path("config").write_bytes(data)
        (TrainingConfig if b"layers" in data else dmlrt.Config.from_file)("config")


class BinaryFiles:
    is_binary = True

    def __init__(self):
        values = ["matrix(2.5, 3, 4)", "matrix(0, 1001, 2)", "F"]
        values += [f"rand(rows=1100, cols=1010, sparsity={each}, seed=1)" for each in (1e-5, 1e-3)]
        self.samples = [
            path.read_bytes()
            for path in sorted(CASES.glob("fixtures/files/*.bin"))
            if path.is_file()
        ]
        for value in values:
            dmlrt.run(f'write({value}, "sample", format="binary")', {"F": TABLE})
            self.samples.append(Path("sample").read_bytes())
        script = 'X = read("damaged", format="binary", data_type=kind); n = nrow(X)'
        self._scripts = [
            dmlrt.Runtime().prepare(script.replace("kind", f'"{kind}"'), [], ["n"])
            for kind in ("matrix", "frame")
        ]

    def feed(self, data):
        Path("damaged").write_bytes(data)
        self._scripts[b"Frame" in data[:200]]()


PARSERS = {
    "dml": Scripts,
    "spec": Specs,
    "map": MapExpressions,
    "config": Configs,
    "binary": BinaryFiles,
}
