"""A transform spec, checked and turned into one plan for each column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...lang.errors import Fault, count_of, hint_among
from ..frames.frame import default_names
from .lax_json import Fields, Json, as_count, as_list, as_word, parse_object

_PLAIN_METHODS = ("recode", "hash", "bag_of_words", "word_embedding")
_KEYS = ("ids", *_PLAIN_METHODS, "dummycode", "bin", "impute", "omit", "udf", "K")
_BINNINGS = ("equi-width", "equi-height", "equi-height-approx")
_IMPUTATIONS = ("global_mean", "global_mode", "constant")


@dataclass
class Plan:
    """What is to be done with one column. With no `method` its numbers pass through."""

    name: str
    method: str | None = None
    dummycode: bool = False
    omit: bool = False
    #: The number of bins or of hash buckets.
    size: int = 0
    equal_widths: bool = True
    impute: str | None = None
    constant: str = ""
    #: The function that is given the encoded column, last of all.
    udf: str | None = None

    def use(self, method: str) -> None:
        if self.method not in (None, method):
            raise Fault(
                f"the spec asks for both {self.method} and {method} on column '{self.name}'"
            )
        self.method = method

    def check(self) -> None:
        is_wide = self.method in ("bag_of_words", "word_embedding")
        if is_wide and (self.dummycode or self.impute):
            other = "dummycode" if self.dummycode else "impute"
            raise Fault(f"the spec asks for both {self.method} and {other} on column '{self.name}'")
        if self.impute == "global_mean" and self.method in ("recode", "hash"):
            raise Fault(
                f"column '{self.name}' holds categories, which have no global_mean",
                "impute it with global_mode or a constant",
            )


class Spec:
    def __init__(self, text: str, names: Sequence[str], warn: Callable[[str], None]) -> None:
        self._fields = Fields(parse_object(text), "the spec", _KEYS)
        self.warn = warn
        self.by_ids = self._fields.flag("ids")
        self.plans = [Plan(name) for name in names]
        self._by_name: dict[str, list[Plan]] = {}
        for plan in self.plans:
            self._by_name.setdefault(plan.name, []).append(plan)
        self._read_methods()
        self._read_bins()
        self._read_imputations()
        self._read_function()
        for plan in self._listed("omit"):
            plan.omit = True
        for plan in self._listed("dummycode"):
            plan.dummycode = True
            plan.method = plan.method or "recode"
        for plan in self.plans:
            plan.check()

    def _read_methods(self) -> None:
        for method in _PLAIN_METHODS:
            for plan in self._listed(method):
                plan.use(method)
                if method == "hash":
                    plan.size = self._fields.count("K")

    def _read_bins(self) -> None:
        for plan, entry in self._described("bin", "numbins"):
            plan.use("bin")
            plan.equal_widths = entry.choice("method", _BINNINGS) == "equi-width"
            plan.size = entry.count("numbins")

    def _read_imputations(self) -> None:
        for plan, entry in self._described("impute", "value"):
            plan.impute = entry.choice("method", _IMPUTATIONS)
            if plan.impute == "constant":
                plan.constant = as_word(entry.get("value"), "'value'")

    def _read_function(self) -> None:
        if "udf" in self._fields:
            entry = Fields(self._fields.get("udf"), "'udf'", ("name", "ids"))
            name = as_word(entry.get("name"), "the name of 'udf'")
            for item in as_list(entry.get("ids"), "the ids of 'udf'"):
                if plan := self._plan_of(item, "udf", by_ids=True):
                    plan.udf = name

    def _listed(self, key: str) -> Iterator[Plan]:
        items, by_ids = self._fields.get(key, []), self.by_ids
        if isinstance(items, dict):
            items, by_ids = Fields(items, f"'{key}'", ("attributes",)).get("attributes"), True
        for item in as_list(items, f"'{key}'"):
            if plan := self._plan_of(item, key, by_ids):
                yield plan

    def _described(self, key: str, detail: str) -> Iterator[tuple[Plan, Fields]]:
        seen = set()
        for item in as_list(self._fields.get(key, []), f"'{key}'"):
            entry = Fields(item, f"an entry of '{key}'", ("id", "name", "method", detail))
            by_ids = "id" in entry and (self.by_ids or "name" not in entry)
            plan = self._plan_of(entry.get("id" if by_ids else "name"), key, by_ids)
            assert plan is not None
            if id(plan) in seen:
                raise Fault(f"the spec has column '{plan.name}' twice under '{key}'")
            seen.add(id(plan))
            yield plan, entry

    def _plan_of(self, item: Json, key: str, by_ids: bool) -> Plan | None:
        if not by_ids:
            return self._named(as_word(item, f"a column under '{key}'"))
        number = as_count(item, f"with ids, a column under '{key}'")
        if number <= len(self.plans):
            return self.plans[number - 1]
        problem = f"the spec has column {number} under '{key}', but the frame has "
        problem += count_of(len(self.plans), "column")
        if key not in ("recode", "dummycode"):
            raise Fault(problem)
        self.warn(f"{problem}; it is ignored")
        return None

    def _named(self, name: str) -> Plan:
        found = self._by_name.get(name, [])
        if len(found) > 1:
            raise Fault(f"{len(found)} columns are named '{name}'", "number them, with ids: true")
        if found:
            return found[0]
        names = [plan.name for plan in self.plans]
        hint = hint_among(name, names)
        if tuple(names) == default_names(len(names)):
            hint = f"if the frame's file has a header, read it with header=TRUE; {hint}"
        if name.isdigit():
            hint = "to number the columns, put ids: true in the spec"
        raise Fault(f"the spec names the column '{name}', which the frame does not have", hint)
