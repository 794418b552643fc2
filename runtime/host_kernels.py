"""A builtin's record as one callable that runs on the CPU, whatever form its matrices have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..instructions.cell_functions import CELL_FUNCTIONS
from ..instructions.native.errors import Unavailable
from ..instructions.registry import Builtin, Kernel, context_of
from ..instructions.session import Session, Site
from ..instructions.sparsity import dense
from ..instructions.values import is_sparse
from ..lang.types import PYTHON_TYPES, SCALAR_KINDS, Kind

#: Takes the session, then the builtin's arguments.
Instruction = Callable[..., Any]

_NEVER_SPARSE = frozenset([np.ndarray, type(None), tuple, *SCALAR_KINDS])
_SMALL = 2**20


def on_host(record: Builtin, site: Site) -> Instruction:
    main = with_context(record.kernel, site)
    sparse = record.sparse_kernel and with_context(record.sparse_kernel, site)
    finish, gives_matrix = finisher(record.results), record.results == (Kind.MATRIX,)

    def as_they_are(session: Session, *arguments: Any) -> Any:
        return finish(main(session, *arguments), session)

    def by_form(session: Session, *arguments: Any) -> Any:
        try:
            if _NEVER_SPARSE.issuperset(map(type, arguments)) or not any(map(is_sparse, arguments)):
                result = main(session, *arguments)
                is_finished = type(result) is np.ndarray and result.dtype is session.dtype
                return result if is_finished and gives_matrix else finish(result, session)
            result = sparse(session, *arguments) if sparse else NotImplemented
            if result is NotImplemented:
                result = main(session, *map(dense, arguments))
            return finish(result, session)
        except Unavailable:  # The compiler has broken down, and the kernel will now do without.
            return by_form(session, *arguments)

    if function := CELL_FUNCTIONS.get(record):
        return _for_small_cells(function.numpy, by_form)
    return by_form if record.reads_cells else as_they_are


def _for_small_cells(numpy: Kernel, general: Instruction) -> Instruction:
    """On small matrices, the general way would take several times as long as the arithmetic."""

    def cellwise(session: Session, *operands: Any) -> Any:
        for operand in operands:
            kind = type(operand)
            if kind is not float and (kind is not np.ndarray or operand.size > _SMALL):
                return general(session, *operands)
        made = numpy(*operands)
        return made if made.dtype is session.dtype else made.astype(session.dtype, copy=False)

    return cellwise


def with_context(kernel: Kernel, site: Site) -> Instruction:
    asked = context_of(kernel)
    if asked == ("session",):
        return kernel
    if not asked:
        return lambda session, *arguments: kernel(*arguments)
    if asked == ("xp",):
        return lambda session, *arguments: kernel(np, *arguments)

    def call(session: Session, *arguments: Any) -> Any:
        context = {"xp": np, "site": site, "session": session}
        return kernel(*map(context.__getitem__, asked), *arguments)

    return call


def finisher(kinds: tuple[Kind, ...]) -> Callable[[Any, Session], Any]:
    """What converts a kernel's results to the declared kinds and the run's precision."""
    if len(kinds) > 1:
        each = [finisher((kind,)) for kind in kinds]
        return lambda results, session: tuple(
            None if result is None else finish(result, session)
            for finish, result in zip(each, results, strict=False)
        )
    if kinds and (python_type := PYTHON_TYPES.get(kinds[0])):
        return lambda result, session: python_type(result)
    return _plain


def _plain(result: Any, session: Session) -> Any:
    if type(result) is np.ndarray or is_sparse(result):
        return result if result.dtype == session.dtype else result.astype(session.dtype)
    return result.item() if isinstance(result, np.generic) else result
