"""Random DML expressions whose values do not depend on the order of their sums.

Variables hold small whole numbers, and each expression knows how many bits its value may need. So
all arithmetic is exact, and results can be compared for equality. `smooth` expressions are the
exception: they round, are continuous, and are only ever handed out at the end.
"""

import re
from typing import NamedTuple

TAME_BITS = 4
_MOST_BITS = 20
_BITS_OF_A_SUM = 7
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


class Term(NamedTuple):
    text: str
    bits: int = TAME_BITS
    has_product: bool = False

    def __str__(self):
        return self.text


#: An input that is mostly zeros, and is never assigned.
MASK = Term("W")


class Scope:
    """What an expression may read. A shape is a pair of "n", "m", "k" or "1"; a number has None."""

    def __init__(self, variables=(), terms=(), counters=()):
        #: The shape of each variable that may be assigned.
        self.variables = dict(variables)
        #: Pairs of a shape and a term: temporaries, and earlier expressions to repeat.
        self.terms = list(terms)
        #: Pairs of a loop's variable and the size that it stays within.
        self.counters = list(counters)

    def inner(self):
        return Scope(self.variables, self.terms, self.counters)

    def named(self, shape):
        return [name for name, each in self.variables.items() if each == shape]


def joined(template, *parts, bits=None):
    bits = max(part.bits for part in parts) + 1 if bits is None else bits
    return Term(template.format(*parts), bits, any(part.has_product for part in parts))


class Expressions:
    def __init__(self, chance, sizes, is_finite):
        self.chance, self.sizes, self.is_finite = chance, sizes, is_finite
        #: The kind of fault that is still to be planted in some expression.
        self.fault = None

    def pick(self, *options):
        return self.chance.choice(options)

    def tamed(self, term, is_matrix=True):
        forms = ["(floor({}) %% 7)"] * 3 + ["min(max(round({}), -5), 6)", "sign({})"] * is_matrix
        return Term(self.pick(*forms).format(term))

    def position(self, scope, size):
        counters = [name for name, within in scope.counters if within == size]
        if counters and self.chance.random() < 0.8:
            return self.pick(*counters)
        computed = f"abs(as.integer({self.pick(*scope.named(None), 3)})) %% {size} + 1"
        return self.pick(self.chance.randint(1, self.sizes[size]), size, computed)

    def cell(self, scope):
        """A variable's cell, if any has cells."""
        filled = [
            (name, shape)
            for name, shape in scope.variables.items()
            if shape and all(map(self.sizes.get, shape))
        ]
        if not filled:
            return "as.matrix(2)"
        name, (rows, cols) = self.pick(*filled)
        return f"{name}[{self.position(scope, rows)}, {self.position(scope, cols)}]"

    def condition(self, scope):
        left, right = self.term(scope, None, 1), self.term(scope, None, 0)
        compared = f"{left} {self.pick(*_COMPARISONS)} {right}"
        return self.pick(*[compared] * 5, f"{compared} | n > m", f"!({compared})", "TRUE", "k < 0")

    def term(self, scope, shape, depth):
        """A matrix of this shape, or a number."""
        if self.fault and self.chance.random() < (0.15 if scope.counters else 0.02):
            return self._faulty(scope, shape, depth)
        earlier = [term for each, term in scope.terms if each == shape]
        if earlier and self.chance.random() < 0.2:
            term = self.pick(*earlier)
            return self.pick(term, term, self.nearly(term))
        if depth <= 0:
            return self._plain_matrix(scope, shape) if shape else self._plain_number(scope)
        fault = self.fault
        term = self._matrix(scope, shape, depth - 1) if shape else self._number(scope, depth - 1)
        term = self.tamed(term, bool(shape)) if term.bits > _MOST_BITS else term
        if fault == self.fault and len(term.text) < 80:
            scope.terms.append((shape, term))
        return term

    def nearly(self, term):
        """What must not be taken for the term itself."""
        old, new = self.pick(*[(r" (\d)\)", r" \1.0)")] * 3, (r"\bmin\b", "max"), (" - ", " + "))
        return term._replace(text=re.sub(old, new, term.text, count=1))

    def any_shape(self, scope):
        return self.pick(*(shape for shape in scope.variables.values() if shape))

    def _plain_number(self, scope):
        odd = [] if self.is_finite else ["NaN", "Inf"]
        names = [*scope.named(None) * 3, *[name for name, _ in scope.counters] * 2]
        return Term(self.pick(*names, "0", "1", "2", "2", "3", "0.5", "(-2.0)", "n", "k", *odd), 7)

    def _number(self, scope, depth):
        kind = self.pick("arithmetic", "arithmetic", "total", "total", "cell", "choice")
        if kind == "cell":
            first, second = self.cell(scope), self.cell(scope)
            cell = self.pick(first, first, f"{first} * {second} - 1", f"{first} > {second}")
            return Term(f"as.scalar({cell})", 9)
        if kind == "total":
            matrix = self._operand(scope, self.any_shape(scope), depth)
            name = self.pick("sum", "sum", "sum", "max", "min", "nrow", "ncol", "length")
            template = self.pick("{}({{}})", "{}({{}})", "{}(t({{}}))").format(name)
            return joined(template, matrix, bits=matrix.bits + 2 * _BITS_OF_A_SUM)
        a, b = self.term(scope, None, depth), self.term(scope, None, self.pick(0, depth))
        if kind == "choice":
            return joined("ifelse({0} > 1, {0}, {1})", a, b)
        return self._arithmetic(a, b)

    def _arithmetic(self, a, b):
        template = self.pick(
            *["({0} + {1})", "({0} - {1})", "({0} * {1})"] * 4,
            "min({0}, {1})", "max({0}, {1})", "abs({0} - {1})", "(-{0} + {1})", "({0} * 2)",
            "({0} / 2 - {1})",
            "floor({0} / (abs({1}) + 1))", "({0} ^ 2 + {1})", "({0} %% 3 - {1} %/% 2)",
        )  # fmt: skip
        bits = a.bits + max(a.bits, b.bits) + 1 if {"*", "^"} & set(template) else None
        return joined(template, a, b, bits=bits or max(a.bits, b.bits) + 3)

    def _plain_matrix(self, scope, shape):
        flipped = [f"t({name})" for name in scope.named(shape[::-1])]
        if known := [*scope.named(shape) * 3, *flipped]:
            return Term(self.pick(*known))
        rows, cols = shape
        if not all(map(self.sizes.get, shape)) or self.chance.random() < 0.4:
            return joined(f"matrix({{}}, {rows}, {cols})", self._plain_number(scope))
        return Term(f"matrix(seq(1, {rows} * {cols}) %% 5 - 1, {rows}, {cols})")

    def _summand(self, term):
        """Products are summed in another order, in which Infinity may meet other terms."""
        return joined("({} + 0)", term) if term.has_product and not self.is_finite else term

    def _operand(self, scope, shape, depth):
        """What a product or an aggregate reads, which is often a product itself."""
        if depth >= 0 and self.chance.random() < 0.2:
            return self._summand(self._product(scope, shape, -1))
        return self._summand(self.term(scope, shape, self.pick(0, depth, depth)))

    def _product(self, scope, shape, depth):
        rows, cols = shape
        inner = self.pick("n", "m", "m", "k", "1")
        left, right = (self._operand(scope, each, depth) for each in ((rows, inner), (inner, cols)))
        flipped = self._plain_matrix(scope, (inner, rows))
        left = self.pick(left, left, left, joined("t({})", flipped), joined("-t({})", flipped))
        if rows == cols and self.chance.random() < 0.3:
            left = joined("t({})", right)
        product = Term(f"({left} %*% {right})", left.bits + right.bits + _BITS_OF_A_SUM, True)
        return product if product.bits <= 2 * _MOST_BITS - 4 else self.tamed(product)

    def _matrix(self, scope, shape, depth):
        rows, cols = shape
        kinds = [*["cells"] * 5, "test", "product", "product", "moved", "stretched"]
        kinds += ["masked"] * (3 if (shape, MASK) in scope.terms else 1)
        kind = self.pick(*kinds, *["aggregate"] * 6 * ("1" in shape))
        if kind == "product":
            return self._product(scope, shape, depth)
        if kind == "masked":
            mask, product = self._plain_matrix(scope, shape), self._product(scope, shape, 0)
            mask = MASK if (shape, MASK) in scope.terms else mask
            template = self.pick("({0} * {1})", "(({0} != 0) * ({1} - {0}))", "({0} + {1})")
            return joined(template, mask, product, bits=product.bits + 9)
        if kind == "aggregate":
            across = self.pick("n", "m", "k")
            side, whole = ("row", (rows, across)) if cols == "1" else ("col", (across, cols))
            matrix = self._operand(scope, whole, depth)
            name = side + self.pick("Sums", "Sums", "Maxs", "Mins")
            return joined(f"{name}({{}})", matrix, bits=matrix.bits + _BITS_OF_A_SUM)
        if kind == "moved":
            return self._moved(scope, shape, depth)
        a = self.term(scope, shape, depth)
        if kind == "stretched":
            column, row = (
                self._plain_matrix(scope, (rows, "1")),
                self._plain_matrix(scope, ("1", cols)),
            )
            texts = f"({column} %*% matrix(1, 1, {cols}))", f"(matrix(1, {rows}, 1) %*% {row})"
            return self._arithmetic(a, Term(self.pick(*texts), 8, True))
        other = self.pick(shape, shape, None, None, (rows, "1"), ("1", cols))
        b = self.term(scope, other, self.pick(0, depth))
        a, b = self.pick((a, b), (a, b), (b, a))
        if kind == "cells":
            return self._arithmetic(a, b)
        tests = [f"({{0}} {symbol} {{1}})" for symbol in [*_COMPARISONS, "&", "|"]]
        return joined(self.pick(*tests, "ifelse({0} > 0, {0}, {1})", "(is.nan({0}) + {1})"), a, b)

    def _moved(self, scope, shape, depth):
        rows, cols = shape
        if self.chance.random() < 0.5:
            template = self.pick("t({})", "t({})", f"matrix({{}}, {rows}, {cols})")
            return joined(template, self.term(scope, shape[::-1], depth))
        parts = [
            f"{name}[{self.position(scope, whole[0])}, ]"
            if rows == "1"
            else f"{name}[, {self.position(scope, whole[1])}]"
            for name, whole in scope.variables.items()
            if whole and all(map(self.sizes.get, whole))
            if shape in (("1", whole[1]), (whole[0], "1")) and shape != ("1", "1")
        ]
        if parts:
            return Term(self.pick(*parts))
        matrix = self.term(scope, shape, depth)
        template = self.pick("rev({})", "cumsum({})", "t(t({}))", "replace({}, NaN, 1)")
        return joined(template, matrix, bits=matrix.bits + _BITS_OF_A_SUM)

    def _faulty(self, scope, shape, depth):
        fault, self.fault = self.fault, None
        if fault == "shape":
            return self.term(scope, shape and self.pick(("m", "n"), ("k", "m"), ("n", "k")), depth)
        number, name = self._plain_number(scope), self.pick(*scope.named(self.any_shape(scope)))
        failing = {
            "overflow": f"sign(as.integer({number}) * 4611686018427387904)",
            "zero": f"sign(7 %/% as.integer({number} > 2))",
            "index": f"as.scalar({name}[{self.pick('n + 1', 'm + 40', 'k - 1')}, 1])",
            "result": f"partial({number})",
            "kind": f"counted(ifelse({number} > 1, 'many', 1))",
        }[fault]
        return joined(f"({{}} + {failing})", self.term(scope, shape, 0), bits=_MOST_BITS)

    def smooth(self, scope, shape, depth):
        """A matrix that rounds, made so that rounding cannot grow."""
        if depth == 0:
            return self.tamed(self.term(scope, shape, self.pick(0, 1)))
        rows, cols = shape
        a, b = self.smooth(scope, shape, depth - 1), self.smooth(scope, shape, 0)
        forms = [
            f"tanh({a})", f"sigmoid({a} * 0.3)", f"exp(-abs({a}))", f"log(abs({a}) + 1)",
            f"sqrt(abs({a}) + 1)", f"({a} / (abs({b}) + 0.7))", f"({a} * 0.1 + {b})",
            f"({a} - rowMeans({b}))", f"({a} - colMeans({b}))", f"sin({a}) * cos({b})",
            f"(exp({b} - rowMaxs({b})) / rowSums(exp({b} - rowMaxs({b}))) + {a})",
        ]  # fmt: skip
        if self.is_finite:
            X, v = (
                self._plain_matrix(scope, ("n", rows)),
                self.smooth(scope, (rows, cols), depth - 1),
            )
            forms += [f"(t({X}) %*% sigmoid({X} %*% {v} / 64) / 64)"] * 3
        return Term(self.pick(*forms))
