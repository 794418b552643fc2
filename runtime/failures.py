"""From an exception in generated code to an error that points into the script.

Running costs nothing for this: Python's traceback says which generated lines were active, and
their frames still hold the operands.
"""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from types import FrameType
from typing import NamedTuple, cast

from ..gpu.errors import GPUError
from ..instructions.values import Value, type_of
from ..lang import ir
from ..lang.errors import Diagnostic, DMLError, Fault, Span, error_at
from ..lang.misfits import operand_notes
from .calls import FailedAt
from .codegen.functions import Generated
from .control import Cancelled, Stopped

_MOST_CALLS_SHOWN = 12


class _Active(NamedTuple):
    code: Generated
    statement: ir.Statement | None
    frame: FrameType

    @property
    def span(self) -> Span:
        return self.statement.span if self.statement else self.code.function.span


class FailedElsewhere(Exception):
    """A failure in a job on a worker, with the calls that led to it within the job."""

    def __init__(self, problem: Diagnostic, function: str | None = None) -> None:
        #: `function` is the one whose code the job began in.
        self.problem, self.function = problem, function


def explain_for_driver(error: Exception, generated: Mapping[str, Generated]) -> FailedElsewhere:
    names = [each.code.function.name for each in _active(error, generated)]
    problem = explain_failure(error, generated).diagnostic
    return FailedElsewhere(problem, next(filter(None, names), None))


def _active(error: Exception, generated: Mapping[str, Generated]) -> list[_Active]:
    return [
        _Active(code, code.origins[line - 1], frame)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (code := generated.get(frame.f_code.co_filename))
    ]


def explain_failure(error: Exception, generated: Mapping[str, Generated]) -> DMLError:
    """`generated` is keyed by the file names of the code objects."""
    active = _active(error, generated)
    traceback_of_run, operands = error.__traceback__, None
    if isinstance(error, FailedAt):
        active[-1] = active[-1]._replace(statement=error.statement)
        operands, error = error.operands, cast(Exception, error.__cause__)
    # An entry point made for `eval` or for Python has no text of its own.
    active = [each for each in active if each.code.function.name] or active
    called: list[str | None] = [each.code.function.name for each in active[1:]]
    if isinstance(error, FailedElsewhere):
        called.append(error.function)
        error = DMLError(error.problem)
    problem = as_dml_error(error).diagnostic
    if problem.span is None and active:
        problem = replace(problem, span=active[-1].span, notes=_operands(active[-1], operands))
    problem = replace(problem, notes=(*problem.notes, *_call_chain(active, called)))
    failure = (
        Cancelled(problem, error.timed_out) if isinstance(error, Stopped) else DMLError(problem)
    )
    if not isinstance(error, Fault | DMLError | MemoryError | RecursionError):
        failure.__cause__ = error
    traceback.clear_frames(error.__traceback__)
    traceback.clear_frames(traceback_of_run)
    return failure


def as_dml_error(error: Exception) -> DMLError:
    """Any exception in words for the user, without a place unless it has its own."""
    if isinstance(error, DMLError):
        return error
    if isinstance(error, Fault | GPUError):
        return error_at(None, error.message, error.help)
    if isinstance(error, OSError):
        return DMLError(str(error))
    if isinstance(error, MemoryError):
        return DMLError(f"out of memory. {error}".strip())
    if isinstance(error, RecursionError):
        return DMLError("lists or parfor loops are nested too deeply")
    hint = "this is a bug in dmlrt; -debug shows where it happened"
    return error_at(None, f"internal error: {type(error).__name__}: {error}", hint)


def _operands(active: _Active, values: Sequence[Value] | None) -> tuple[str, ...]:
    statement = active.statement
    if statement is None or (isinstance(statement, ir.Apply) and statement.name == "stop"):
        return ()
    if values is None:
        held = active.frame.f_locals
        values = [held.get(active.code.locals.get(operand, "")) for operand in statement.operands]
    types = [
        operand.type if value is None else type_of(value)
        for operand, value in zip(statement.operands, values, strict=True)
    ]
    return operand_notes(statement.labels, types)


def _call_chain(active: list[_Active], called: list[str | None]) -> list[str]:
    """`called` names the function of the frame inside each of these, if there is one."""
    calls: list[tuple[str, str]] = []
    for frame, inner in zip_longest(active, called):
        is_call = isinstance(frame.statement, ir.Call | ir.Eval | ir.Apply)
        if is_call or not inner:  # the others are the frames that run a parfor
            calls += ((name, str(span)) for name, span in reversed(frame.span.callers()))
        if inner and is_call:
            calls.append((inner, str(frame.span)))
    lines = []
    for (name, span), repeats in groupby(reversed(calls)):
        times = len(list(repeats))
        lines.append(f"in {name}(), called from {span}" + f" ({times} times)" * (times > 1))
    if len(lines) > _MOST_CALLS_SHOWN:
        half = _MOST_CALLS_SHOWN // 2
        lines[half:-half] = [f"... {len(lines) - 2 * half} more calls"]
    return lines
