"""A random DML program for each seed, with one statement to a line."""

import random
from typing import NamedTuple

import numpy as np

from .expressions import MASK, Expressions, Scope, Term

FAULTS = ["shape", "shape", "overflow", "zero", "index", "result", "kind", "stop", "unset"]
#: How often each kind of statement is written, and how deep its expressions are. A program keeps
#: to one theme, because faults of the optimiser need several statements of a sort to show.
_SIMPLE = ["assignment", "temporary", "printing", "writing", "aliasing", "call"]
_KINDS = [*_SIMPLE, "branch", "loop", "cell_loop", "parfor", "row_loop"]
_THEMES = {
    "everything": ([4, 2, 1, 2, 2, 3, 2, 3, 1, 1, 1], [1, 1, 2, 2, 3]),
    "arithmetic": ([8, 4, 1, 1, 0, 1, 0, 1, 0, 0, 1], [2, 2, 3]),
    "aliases": ([1, 1, 0, 9, 9, 1, 2, 2, 0, 1, 2], [0]),
    "loops": ([3, 2, 4, 1, 0, 1, 1, 9, 0, 0, 1], [0, 1, 1]),
    "numbers": ([2, 1, 6, 0, 0, 5, 2, 1, 3, 0, 1], [1, 1, 2]),
}
_WIDE = ("n", "m")
_SHAPES = [("m", "k"), ("n", "k"), ("n", "1"), ("m", "1"), ("1", "m"), ("m", "m")]
_MATRIX = "matrix[double]"
_HELPERS = {
    "same": f"({_MATRIX} X) return ({_MATRIX} Y) {{ Y = X }}",
    "twice": f"({_MATRIX} X) return ({_MATRIX} P, {_MATRIX} Q) {{ P = X + 0; Q = P }}",
    "poke": f"({_MATRIX} X) return ({_MATRIX} X) {{ if (length(X) > 0) X[1, 1] = sum(X) %% 7 }}",
    "boxed": f"({_MATRIX} X) return (list[unknown] l) {{ l = list(X) }}",
    "again": f"({_MATRIX} X, int d) return ({_MATRIX} X) {{ if (d > 0) X = again(rev(X), d - 1) }}",
    "partial": "(double x) return (double y) { if (x > 1) y = 1 }",
    "counted": "(int x) return (int y) { y = x }",
}


class Program(NamedTuple):
    script: str
    inputs: dict
    #: The variables that must be equal, and those that may differ by rounding.
    exact: list
    rounded: list
    fault: str | None


def random_program(seed):
    return _Writer(random.Random(seed)).program()


class _Writer:
    def __init__(self, chance):
        self.chance = chance
        usual = [1, 2, 2, 3, 3, 4, 5, 8, 9]
        sizes = {"1": 1, "n": chance.choice([*usual, 17, 37]), "k": chance.choice(usual)}
        sizes["m"] = chance.choice([*usual, 19])
        if chance.random() < 0.06:
            sizes[chance.choice("nmk")] = 0
        self.sizes = sizes
        self.make = Expressions(chance, sizes, chance.random() < 0.75 and all(sizes.values()))
        self.pick = self.make.pick
        self.theme = self.pick(*_THEMES)
        self.weights, self.depths = _THEMES[self.theme]
        self.functions = []
        self.names = (f"v{number}" for number in range(10**6))
        self.statement_fault = None

    def program(self):
        chance, fault = (
            self.chance,
            self.pick(*FAULTS, *[None] * (1 if self.theme == "loops" else 18)),
        )
        if fault in ("stop", "unset"):
            self.statement_fault = fault
        else:
            self.make.fault = fault
        shapes = dict(zip("ABCDEF", [_WIDE] * 3 + chance.sample(_SHAPES, 3), strict=True))
        scope = Scope({**shapes, "x": None, "y": None}, [(_WIDE, MASK)])
        lines = [line for _ in range(self.pick(0, 0, 1, 1, 2)) for line in self.function()]
        length = chance.randint(8, 14) if self.theme == "aliases" else chance.randint(2, 6)
        inputs, start = self.start({**shapes, "W": _WIDE})
        lines += [*start, "kept = list(A, B)", *self.block(scope, 0, length)]
        exact = chance.sample([*scope.variables, "kept"], chance.randint(3, 9))
        rounded = ["R"] * (self.theme in ("everything", "arithmetic"))
        for name in rounded:
            lines.append(f"{name} = {self.make.smooth(scope, self.make.any_shape(scope), 2)}")
        script = "\n".join(lines)
        helpers = [f"{name} = function{text}" for name, text in _HELPERS.items() if name in script]
        return Program("\n".join([*helpers, script]), inputs, exact, rounded, fault)

    def start(self, shapes):
        """Some programs show the compiler their sizes and numbers; others are given them."""
        shown = self.pick(0.0, 0.0, 0.6, 1.0, 1.0)
        numbers = np.random.default_rng(self.chance.getrandbits(32))
        given = {name: self.sizes[name] for name in "nmk"} | {"x": 2, "y": self.pick(-1.0, 3.0)}
        inputs, lines = {}, []
        for name, value in given.items():
            if self.chance.random() < shown:
                lines.append(f"{name} = {value}")
            else:
                inputs[name] = value
        for name, (rows, cols) in shapes.items():
            shape = self.sizes[rows], self.sizes[cols]
            density = 0.3 if name == "W" else self.pick(1, 1, 0.3)
            cells = numbers.integers(-4, 5, shape) * (numbers.random(shape) < density)
            inputs[name] = cells = cells.astype(float, order=self.pick("C", "C", "F"))
            if not self.make.is_finite and cells.size and self.chance.random() < 0.4:
                cells.flat[self.chance.randrange(cells.size)] = self.pick(np.nan, np.inf, -np.inf)
            if self.chance.random() < shown and 0 < cells.size < 100 and name != "W":
                text = " ".join(f"{cell:.0f}" for cell in inputs.pop(name).flat)
                text = text.replace("nan", "NaN").replace("inf", "Infinity")
                lines.append(f"{name} = matrix('{text}', {rows}, {cols})")
            elif self.chance.random() < 0.06:
                lines.append(f"if (nrow({name}) < 0) {name} = list()")  # now its kind is unknown
        return inputs, lines

    def function(self):
        name, kinds = f"f{len(self.functions)}", [self.pick("int", "double") for _ in "sr"]
        shapes = _WIDE, self.pick(_WIDE, *_SHAPES)
        scope = Scope({"P": shapes[0], "Q": shapes[1], "s": None})
        body = self.block(scope, 1, self.chance.randint(1, 3))
        self.functions.append((name, shapes))
        parameters = f"{_MATRIX} P, {_MATRIX} Q, {kinds[0]} s, int n, int m, int k"
        results = f"{_MATRIX} P, {_MATRIX} Q, {kinds[1]} r"
        last = "r = as.integer(s)" if kinds[1] == "int" else "r = s"
        return [f"{name} = function({parameters}) return ({results}) {{", *body, last, "}"]

    def block(self, outer, depth, length=None):
        scope = outer.inner()
        length = length or self.chance.randint(1, 3)
        return [line for _ in range(length) for line in self.statement(scope, depth)]

    def statement(self, scope, depth):
        if self.statement_fault and self.chance.random() < 0.2:
            return self.failing(scope)
        choices = len(_KINDS) if depth < self.pick(1, 1, 2, 3) else len(_SIMPLE)
        [kind] = self.chance.choices(_KINDS[:choices], self.weights[:choices])
        lines = getattr(self, kind)(scope, depth)
        if self.chance.random() < 0.15:  # or much would be overwritten before it is seen
            names = scope.named(self.make.any_shape(scope))
            lines.append(f"print({' + '.join(f'sum(cumsum({name}))' for name in names)})")
            if len(lines) % 2:  # a builtin that takes a view, and gives nothing
                lines.append(f"print(t({names[0]}))")
        return lines

    def tame(self, scope, shape, depth=None):
        depth = self.pick(*self.depths) if depth is None else depth
        return self.make.tamed(self.make.term(scope, shape, depth), bool(shape))

    def assignment(self, scope, depth):
        name, shape = self.pick(*scope.variables.items())
        return [f"{name} = {self.tame(scope, shape)}"]

    def temporary(self, scope, depth):
        """It may be read once, often or never."""
        shape, name = self.pick(*scope.variables.values()), next(self.names)
        term = self.make.term(scope, shape, max(1, self.pick(*self.depths)))
        scope.terms += [(shape, Term(name, term.bits, term.has_product))] * 3
        return [f"{name} = {term}"]

    def printing(self, scope, depth):
        fault, term = self.make.fault, self.make.term(scope, None, self.pick(*self.depths))
        twins = [self.make.nearly(term)] * (fault == self.make.fault and self.theme == "numbers")
        return [f"print('{next(self.names)} ' + {each})" for each in (term, *twins)]

    def filled(self, scope):
        """A variable that has cells, and its shape."""
        found = [
            (name, shape)
            for name, shape in scope.variables.items()
            if shape and all(map(self.sizes.get, shape))
        ]
        found += [each for each in found if each[1] == _WIDE]
        return self.pick(*found) if found else (None, ("1", "1"))

    def writing(self, scope, depth):
        name, (rows, cols) = self.filled(scope)
        i, j = self.make.position(scope, rows), self.make.position(scope, cols)
        place, shape = self.pick(
            *[(f"{i}, {j}", None)] * 3,
            (f"{i}, ", ("1", cols)),
            (f"1:{rows}, {j}", (rows, "1")),
            (", ", (rows, cols)),
        )
        return (
            [f"{name}[{place}] = {self.tame(scope, shape, min(1, self.pick(*self.depths)))}"]
            if name
            else []
        )

    def aliasing(self, scope, depth):
        shape = self.pick(self.make.any_shape(scope), _WIDE, _WIDE)
        if not scope.named(shape):
            return []
        a, b, c = (self.pick(*scope.named(shape)) for _ in range(3))
        options = [
            f"{a} = {b}", f"swap = {a}; {a} = {b}; {b} = swap", f"{a} = t(t({b}))",
            f"{a} = {b}[, ]", f"{a} = matrix({b}, {shape[0]}, {shape[1]})", f"{a} = same({b})",
            f"{b}[, ] = {c}; {a} = {b}[, ]", f"{a} = poke({b})",
            f"[{a}, {b}] = twice({c})", f"{a} = eval('same', {b})",
            f"{a} = again({b}, 2)", f"{a} = as.matrix(as.frame({b}))",
        ]  # fmt: skip
        if shape == _WIDE and "A" in scope.variables:
            options += [
                f"kept = append(kept, {a})", f"kept[1] = {a}", f"{a} = as.matrix(kept[1])",
                f"kept = append(kept, boxed({a}))",
            ]  # fmt: skip
        return [self.pick(*options)]

    def call(self, scope, depth):
        if not self.functions:
            return self.assignment(scope, depth)
        name, shapes = self.pick(*self.functions)
        arguments = [
            self.pick(*scope.named(shape) * 2, self.tame(scope, shape, 1).text)
            for shape in (*shapes, None)
        ]
        targets = [
            self.pick(*scope.named(shape) * 2, next(self.names)) for shape in (*shapes, None)
        ]
        taken = targets[: self.pick(1, 2, 3, 3)]
        shown = [f"print({number})" for number in taken[2:] if self.chance.random() < 0.5]
        return [f"[{', '.join(taken)}] = {name}({', '.join(arguments)}, n, m, k)", *shown]

    def failing(self, scope):
        fault, self.statement_fault = self.statement_fault, None
        name, condition = next(self.names), self.make.condition(scope)
        if fault == "stop":
            return [f"if ({condition}) stop('{name}')"]
        return [f"if ({condition}) {name} = 1", f"{next(self.names)} = {name} + 1"]

    def branch(self, scope, depth):
        lines = [f"if ({self.make.condition(scope)}) {{", *self.block(scope, depth + 1)]
        if self.chance.random() < 0.5:
            lines += ["} else {", *self.block(scope, depth + 1)]
        return [*lines, "}"]

    def loop(self, scope, depth):
        """Some run no round, and some only the run can tell how many."""
        inside, name = scope.inner(), next(self.names)
        inside.counters.append((name, None))
        count = self.pick("2", "3", "0", *[f"as.integer({x}) %% 3" for x in scope.named(None)] * 2)
        body = self.block(inside, depth + 1)
        if self.chance.random() < 0.5:
            steps = self.pick(f"1:({count})", f"seq(1, {count}, 1)", f"seq({count}, 1, -2)")
            return [f"for ({name} in {steps}) {{", *body, "}"]
        more = self.pick("", "", f" & {self.make.term(scope, None, 1)} != 0.25")
        return [f"{name} = 0; while ({name} < {count}{more}) {{ {name} += 1", *body, "}"]

    def cell_loop(self, scope, depth):
        name, (rows, cols) = self.filled(scope)
        inside, i, j = scope.inner(), next(self.names), next(self.names)
        if name is None or depth > 1 or self.sizes[rows] * self.sizes[cols] > 100:
            return []
        inside.counters += [(i, rows), (j, cols)]
        x, cells = self.pick(*scope.named(None)), [self.make.cell(inside) for _ in range(3)]
        steps = [
            f"{name}[{i}, {j}] = floor(as.scalar({cells[0]}) * {x} + {j}) %% 7",
            f"{name}[{i}, {j}] = ({cells[0]} * 2 - {cells[1]}) %% 5",
            f"if (as.scalar({cells[2]}) > 0) {x} = ({x} * 3 + {i}) %% 7",
            f"{x} = {self.tame(inside, None, 1)}",
            f"if ({i} == {j} + 1) print('{i} ' + {x} + ' ' + as.scalar({cells[1]}))",
        ]
        body = self.chance.sample(steps, self.pick(1, 2, 3))
        return [f"for ({i} in 1:{rows}) for ({j} in 1:{cols}) {{", *body, "}"]

    def row_loop(self, scope, depth):
        """Rows, and a cell, that are held while their matrix is written."""
        name, (rows, cols) = self.filled(scope)
        if name is None:
            return []
        inside, (i, row, cell) = scope.inner(), (next(self.names) for _ in range(3))
        inside.counters.append((i, rows))
        inside.variables |= {row: ("1", cols), cell: ("1", "1")}
        steps = [
            f"{row} = {name}[{self.make.position(inside, rows)}, ]",
            f"{row} = {self.tame(inside, ('1', cols), 1)}",
            f"{row}[1, {self.make.position(inside, cols)}] = {cell}",
            f"{name}[{self.make.position(inside, rows)}, ] = {row}",
            f"{cell} = floor({cell} + {self.make.cell(inside)} * 2) %% 7",
            f"if ({self.make.condition(inside)}) {cell} = {self.make.cell(inside)}",
            *self.assignment(inside, depth),
        ]
        start = f"{row} = {name}[1, ]; {cell} = {self.make.cell(scope)}"
        body = self.chance.sample(steps, self.pick(2, 3, 5))
        return [start, f"for ({i} in 1:{rows}) {{", *body, "}", f"print(sum({row}) + sum({cell}))"]

    def parfor(self, scope, depth):
        name, (rows, cols) = self.filled(scope)
        others = {each: shape for each, shape in scope.variables.items() if each != name}
        if name is None or not any(others.values()):
            return []
        counter = next(self.names)
        inside = Scope(others, (), [*scope.counters, (counter, rows)])
        body = [line for _ in range(self.pick(0, 1)) for line in self.temporary(inside, depth)]
        body.append(f"{name}[{counter}, ] = {self.tame(inside, ('1', cols))}")
        return [f"parfor ({counter} in 1:{rows}{self.pick('', ', check=0')}) {{", *body, "}"]
