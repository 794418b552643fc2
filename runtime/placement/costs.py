"""Which device a call is worth running on.

Large work goes to the GPU even if its operands must be uploaded first: the copies stay, and
scripts come back to the same matrices. Small work stays where its operands are. But when only
small work has come for as long as a download would take, it moves to the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...gpu.array import DeviceArray
from ...gpu.sparse import DeviceSparse
from ...instructions.gpu.calling import Deferred, Traits
from ...instructions.values import is_sparse

# The unit is the host's time for one cell of a cell-wise operation, about a nanosecond.
#: From here on the host takes several times as long as a launch of our own.
LARGE = 2**15
#: The same through CuPy, whose calls and solvers take longer to start.
LARGE_FOR_CUPY = 2**20
#: Operands of fewer cells than this are not worth a count of their multiplications.
LARGE_FOR_MULTIPLYING = 2**10
_MULTIPLICATIONS_PER_UNIT = 16
_CELLS_DOWNLOADED_PER_LAUNCH = 10_000
_FEWEST_LAUNCHES_TO_MOVE = 256


class Costs:
    _small_launches = 0

    def reset(self) -> None:
        self._small_launches = 0

    def prefer_gpu(self, arguments: Sequence[Any], traits: Traits, large: int) -> bool:
        cells = only_on_device = 0
        for argument in arguments:
            kind = type(argument)
            if kind is np.ndarray:
                cells += argument.size
            elif kind is DeviceArray:
                cells += argument.size
                only_on_device += argument.size * (argument.block.host is None)
            elif kind is DeviceSparse or kind is Deferred:
                cells += large
            elif kind is not float and is_sparse(argument):
                cells += argument.nnz
        if traits.part is not None and cells >= large:
            cells = traits.part(*arguments)
        if traits.cells is not None:
            cells += traits.cells(*arguments)
        if traits.work is not None:
            cells += int(traits.work(*arguments)) // _MULTIPLICATIONS_PER_UNIT
        return (cells >= large or only_on_device > 0) and self.stays(cells, only_on_device, large)

    def stays(self, cells: int, only_on_device: int, large: int = LARGE) -> bool:
        """Whether work that is large, or whose operands are on the GPU, is to run there."""
        if cells >= large:
            self._small_launches = 0
            return True
        self._small_launches += 1
        patience = _FEWEST_LAUNCHES_TO_MOVE + only_on_device // _CELLS_DOWNLOADED_PER_LAUNCH
        return self._small_launches <= patience
