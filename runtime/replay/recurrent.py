"""What `rnn` and `rnn_backward` do on the host, done in a way that a graph can repeat."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from ...gpu.errors import NotCapturable
from ...gpu.rnn.lengths import whole_lengths
from ...instructions.builtins.recurrent import rnn, rnn_backward
from ...instructions.recurrent.seeds import seed_for_replay
from ...instructions.registry import Builtin
from ...instructions.session import NO_SEED, Site
from ...lang.errors import Fault
from .recording import Recorder
from .stagings import check_cells, dense_operand
from .symbols import Symbol, Traced, value_of

RECURRENT = (rnn, rnn_backward)
_GRADIENTS = ("dY", "dhn", "dcn")


class RecurrentCalls:
    """The recurrent calls of one round.

    Outside a graph, a backward pass finds its seed by the arguments' cells. Here it finds it by
    their symbols, and so both passes have to be in the round.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seeds: dict[Hashable, Symbol] = {}
        self._lengths: dict[Hashable, Symbol] = {}
        #: Symbols are known by their identity, which lasts only as long as they do.
        self._seen: list[Traced] = []

    def prepared(self, record: Builtin, site: Site, arguments: list[Traced]) -> list[Traced]:
        """The arguments with a seed, if they need one, and with lengths that are checked."""
        recorder = self._recorder
        given = {record.parameter_at(slot).name: each for slot, each in enumerate(arguments)}
        self._seen += arguments
        if recorder.constant(given["dropout"]) and recorder.constant(given["layers"]) > 1:
            given["seed"] = self._seed(record, site, given)
        if given["lengths"] is not None:
            key = id(given["lengths"]), recorder.constant(given["steps"])
            if key not in self._lengths:
                self._lengths[key] = self._checked(given["lengths"], key[1])
            given["lengths"] = self._lengths[key]
        return list(given.values())

    def finish(self) -> None:
        if self._seeds:
            raise NotCapturable("an rnn_backward may need its dropout mask in a later round")

    def _seed(self, record: Builtin, site: Site, given: dict[str, Traced]) -> Traced:
        recorder, seed = self._recorder, given["seed"]
        is_given = value_of(seed) != NO_SEED
        if type(seed) is Symbol:
            recorder.require("({0} != {1}) == {2}", seed, NO_SEED, is_given)
        if is_given:
            return seed
        key = tuple(
            id(each) if hasattr(each, "shape") else recorder.constant(each)
            for name, each in given.items()
            if name not in _GRADIENTS
        )
        if (key in self._seeds) != (record is rnn_backward):
            raise NotCapturable("it does not pair with one other pass that has its dropout mask")
        if record is rnn_backward:
            return self._seeds.pop(key)
        seed, recorder.draws_seeds = recorder.compute(0, "{0}(s)", seed_for_replay), True
        if site.followed_by("rnn_backward"):
            self._seeds[key] = seed
        return seed

    def _checked(self, lengths: Traced, steps: int) -> Symbol:
        recorder = self._recorder
        lengths = dense_operand(recorder, lengths)
        check_cells(recorder, partial(_refuse, steps), steps + 1, lengths, whole=True)
        [made] = recorder.launch(
            lambda _, of: [whole_lengths(recorder.gpu, of[0], steps)], [lengths]
        )
        return made


def _refuse(steps: int, wrong: Any) -> None:
    raise Fault(f"lengths must be whole numbers from 1 to {steps}, but one is {wrong.item():g}")
