"""Runs a program on the reference path and on the optimised one, and says how they differ."""

import contextlib
import io
import random
import sys
import traceback
import warnings
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse

import dmlrt
from dmlrt.instructions import sparsity
from dmlrt.instructions.builtins import product_parts
from dmlrt.instructions.fused.target import _HostKernel
from dmlrt.instructions.registry import import_all_builtins
from dmlrt.lang import types
from dmlrt.lang.ownership import Ownership
from dmlrt.runtime.engine import Engine
from dmlrt.runtime.fusion.plans import Plan
from dmlrt.runtime.scalar_loops.running import NativeLoop

from ..fusion import RecordingTarget
from ..verifier import verifying


class Way(NamedTuple):
    """How the optimised run is made to do with small matrices what it does with large ones."""

    #: Whether small matrices may be sparse, and small products masked.
    sparse: bool = False
    #: "planned" runs fusion's plans call by call; "native" compiles all that can be compiled.
    fusion: str | None = None
    device: str = "cpu"
    verifies: bool = True
    #: More settings, as pairs.
    settings: tuple = ()


def way_of(seed, native_every, device="cpu"):
    chance = random.Random(f"way {seed}")
    sparse, is_planned, verifies = (chance.random() < share for share in (0.5, 0.5, 0.1))
    fusion = "planned" if is_planned and device == "cpu" else None
    is_native = native_every and seed % native_every == 0
    return Way(sparse, "native" if is_native else fusion, device, verifies)


def on_a_cluster(way, seed, client):
    """The way with all matrices partitioned, or only the larger ones."""
    above = (0, 0, 64, 160)[seed % 4]
    settings = ("dask.address", client), ("dask.partition_above", above)
    return way._replace(fusion=None if way.fusion == "planned" else way.fusion, settings=settings)


class Outcome(NamedTuple):
    printed: str
    values: dict
    error: dmlrt.DMLError | None


def difference(program, way, counts=None):
    """What differs, in words, or None. `counts` is told what fired."""
    counts = Counter() if counts is None else counts
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="error"))
        if way.sparse:
            _lower_thresholds(stack)
        with mock.patch.object(Ownership, "may_write_in_place", lambda *_: False):
            expected = _outcome(program, way, {"optimize": False})
        if way.fusion == "planned" or way.device == "gpu":
            _plan_at_once(stack, way)
        fired = stack.enter_context(verifying(way.verifies))
        _count_calls(stack, fired, Plan, "run", f"a fused plan ran ({way.fusion or way.device})")
        _count_calls(stack, fired, _HostKernel, "_kernel", "a native fused kernel ran")
        _count_calls(stack, fired, NativeLoop, "run", "a native loop ran")
        _count_calls(stack, fired, product_parts, "with_values", "a product was masked")
        try:
            settings = {"device": way.device, "gpu": {"force": True}, **dict(way.settings)}
            found = _outcome(program, way, settings)
        except Exception:  # the verifier's complaint, or a crash of the compiler
            return traceback.format_exc(limit=-4)
    counts.update({*fired, "failed" if expected.error else "ran to the end"})
    return _in_words(program, expected, found)


def _count_calls(stack, fired, owner, method, name):
    original = getattr(owner, method)

    def counted(*arguments):
        fired.append(name)
        return original(*arguments)

    stack.enter_context(mock.patch.object(owner, method, counted))


def _lower_thresholds(stack):
    import_all_builtins()
    stack.enter_context(mock.patch.multiple(sparsity, FEWEST_CELLS=1, DENSEST=0.5, NARROW=1))
    for name, module in list(sys.modules.items()):
        # A module that is imported later takes the true value from `types`, and keeps it.
        is_ours = name.startswith("dmlrt.") and module is not types
        if is_ours and "FEWEST_CELLS_TO_MASK" in vars(module):
            stack.enter_context(mock.patch.object(module, "FEWEST_CELLS_TO_MASK", 4))


def _outcome(program, way, settings):
    inputs = {name: _lent(value, way) for name, value in program.inputs.items()}
    values, error = {}, None
    with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
        if way.fusion == "native" and settings.get("optimize", True):
            runtime._engine.native_mode = "at once"
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                values = runtime.run(program.script, inputs, [*program.exact, *program.rounded])
            except dmlrt.DMLError as failure:
                error = failure
    return Outcome(printed.getvalue(), {"the inputs": list(inputs.values()), **values}, error)


def _plan_at_once(stack, way):
    stack.enter_context(mock.patch.object(Engine, "plans_at_once", True))
    if way.fusion == "planned":
        target = RecordingTarget(most_groups=3)
        stack.enter_context(mock.patch.object(Engine, "fusion_target", lambda *_: target))


def _lent(value, way):
    if not isinstance(value, np.ndarray):
        return value
    is_sparse = way.sparse and sparsity.worth_sparse(*value.shape, np.count_nonzero(value))
    return scipy.sparse.csr_array(value) if is_sparse else value.copy("K")


def _in_words(program, expected, found):
    errors = [each.error for each in (expected, found) if each.error]
    is_internal = any("internal error" in error.message for error in errors)
    # A wrong shape may fit by chance and make several statements fail, in any order.
    places = {_place(error) for error in errors if program.fault != "shape"}
    if len(errors) == 1 or is_internal or len(places) > 1:
        return f"the reference ends with {expected.error}\nbut this with {found.error}"
    if expected.printed != found.printed:
        return f"the reference prints\n{expected.printed}but this prints\n{found.printed}"
    expected.values["the inputs"] = list(program.inputs.values())
    for name, value in expected.values.items():
        if not _agree(value, found.values[name], 1e-9 if name in program.rounded else 0):
            return f"{name}: the reference gives\n{value!r}\nbut this gives\n{found.values[name]!r}"
    return None


def _place(error):
    calls = [note for note in error.diagnostic.notes if note.startswith("in ")]
    return error.message, error.line, *calls


def _agree(a, b, tolerance):
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(_agree(*pair, tolerance) for pair in zip(a, b, strict=True))
    if not hasattr(a, "shape") or not hasattr(b, "shape"):
        return repr(a) == repr(b)
    a, b = (each.toarray() if scipy.sparse.issparse(each) else each for each in (a, b))
    return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def shrunk(program, way):
    """The program without the statements and outputs that it does not need in order to differ."""
    while True:
        smaller = next((each for each in _smaller(program) if difference(each, way)), None)
        if smaller is None:
            return program
        program = smaller


def _smaller(program):
    if len(program.exact) + len(program.rounded) > 1:
        yield from (program._replace(exact=[name], rounded=[]) for name in program.exact)
        yield from (program._replace(exact=[], rounded=[name]) for name in program.rounded)
    lines = program.script.split("\n")
    for start in reversed(range(len(lines))):
        open_braces = 0
        for end in range(start, len(lines)):
            open_braces += lines[end].count("{") - lines[end].count("}")
            if open_braces <= 0:
                break
        if open_braces == 0 and not lines[start].startswith("}"):
            yield program._replace(script="\n".join(lines[:start] + lines[end + 1 :]))


def report(seed, program, way):
    small = shrunk(program, way)
    inputs = "".join(
        f"# {name} = {np.asarray(value).tolist()}\n"
        for name, value in small.inputs.items()
        if name in small.script and np.size(value) <= 40
    )
    return f"seed {seed}, {way}\n{inputs}{small.script}\n{difference(small, way)}\n"
