"""What all the public algorithm objects share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from .owner import Owner

if TYPE_CHECKING:
    from .context import GPUContext


class Algorithm(Owner):
    """An owner of resources in a context. Any thread may make it, use it or close it."""

    def __init__(self, gpu: GPUContext) -> None:
        self._gpu = gpu

    @contextmanager
    def acquiring(self) -> Iterator[ExitStack]:
        with self._gpu.turn():
            self._gpu.require_open()
            with super().acquiring() as stack:
                yield stack

    def require_open(self) -> ExitStack:
        owned = super().require_open()
        self._gpu.require_open()
        return owned

    def close(self) -> None:
        if not self.closed:
            with self._gpu.turn():
                super().close()
