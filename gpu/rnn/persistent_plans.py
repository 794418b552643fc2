"""The ways to spread a layer over a card, and which should be quickest. Needs no device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..sizes import WARP, pieces

CLUSTER_SIZES = (1, 2, 4, 8, 16)
_LINE = 128
_MOST_THREADS = 1024
_MOST_ROWS = 16
_TENSOR_ROWS = 8
_MOST_WEIGHT_REGISTERS = 160
# Loading the weights for both passes, spread over the steps of a short sequence.
_START_CLOCKS = 500
# Each plan costs a second or two to compile, once.
_MOST_PLANS, _WITHIN_REACH = 4, 1.15


class Card(NamedTuple):
    #: For each of `CLUSTER_SIZES`, the clusters that run side by side, one block to a processor.
    clusters: tuple[int, ...]
    shared_bytes: int
    #: Whether its tensor cores multiply doubles in tiles of 16 x 8 x 8.
    tensor_doubles: bool


class LaunchPlan(NamedTuple):
    """See Note [Clusters] and Note [Roles]. A plan serves any batch and any number of steps."""

    blocks: int
    rows: int
    groups: int
    #: The most warps of a block that multiply, and the columns that each of their threads has.
    warps: int
    spread: int
    tensor: bool

    def __str__(self) -> str:
        product = "tensor" if self.tensor else f"spread {self.spread}"
        sizes = f"{self.blocks} blocks, {self.groups}x{self.rows} rows, {self.warps} warps"
        return f"{sizes}, {product}"

    def clusters(self, batch: int) -> int:
        return pieces(batch, self.rows * self.groups)


class Tiles:
    """The sizes within a block, for one pass of a plan."""

    def __init__(
        self, plan: LaunchPlan, gates: int, hidden: int, itemsize: int, backward: bool
    ) -> None:
        self._plan, self._gates, self._itemsize, self._backward = plan, gates, itemsize, backward
        self.units = units = pieces(hidden, plan.blocks)
        own, whole = gates * units, plan.blocks * units
        columns, depth = (whole, own) if backward else (own, whole)
        chunk = plan.spread * 16 // itemsize
        self.columns = _rounded(columns, WARP)
        self.slices = max(1, min(plan.warps * WARP // self.columns, pieces(depth, chunk)))
        self.depth = _rounded(depth, self.slices * chunk)
        self.multipliers, self.cells = self.columns * self.slices, plan.rows * units
        self.owners = _rounded(self.cells, WARP)
        self.threads = self.multipliers + self.owners
        # A step of one sequence is shorter than a read from memory.
        self.ahead = 4 if plan.rows * plan.groups <= 4 else 2
        # The tensor cores' lanes go down the rows, which must then start in different banks.
        self.operand_width = self.depth + plan.tensor * ((8 - self.depth) % 16)
        self.partial_width = units if backward else self.columns + 2 * plan.tensor
        self.sources = self.slices * (plan.blocks if backward else 1)
        # Each quarter of a processor has 512 registers for a lane of its warps.
        self._registers = min(512 // pieces(self.threads, 4 * WARP) // 8 * 8, 255)
        sums = plan.rows * (1 if plan.tensor else plan.spread) * itemsize // 4
        room = min(self._registers - sums - 16, _MOST_WEIGHT_REGISTERS) // (4 * plan.spread)
        chunks = self.depth // self.slices // chunk
        # Weights from shared memory need registers to land in.
        self.held = chunks if chunks <= room else room - 1
        self._stored_bytes = (chunks - self.held) * plan.spread * self.multipliers * 16

    @property
    def shared_bytes(self) -> int:
        rows, groups = self._plan.rows, self._plan.groups
        buffers = (
            2 * rows * self.operand_width,
            2 * rows * self.sources * self.partial_width,
            self.ahead * (self._gates + 3 * self._backward) * self.owners,
        )
        lines = sum(pieces(groups * cells * self._itemsize, _LINE) for cells in buffers)
        return (lines + 1) * _LINE + self._stored_bytes  # the last line has the mailboxes

    @property
    def defines(self) -> dict[str, Any]:
        names = "units columns slices depth held threads ahead operand_width partial_width"
        own = {name: getattr(self, name) for name in (*names.split(), "shared_bytes")}
        return {name.upper(): value for name, value in {**self._plan._asdict(), **own}.items()}

    def fits(self, card: Card) -> bool:
        words = self._itemsize // 4
        of_units = 24 + 14 * words + self._plan.groups * (14 + 6 * words)
        return (
            self.threads <= _MOST_THREADS
            and self.held > 0
            and of_units <= self._registers
            and self.shared_bytes <= card.shared_bytes
        )

    @property
    def clocks(self) -> float:
        """For one step. The weights were fitted to 125 timings on an H100, within about 10%."""
        plan, words = self._plan, self._itemsize // 4
        warps, owners = (pieces(count, 4 * WARP) for count in (self.multipliers, self.owners))
        products = warps * plan.rows * self.depth // self.slices
        if plan.tensor:
            multiply = 1.75 * products
        else:
            shuffles = warps * plan.rows * (plan.spread - 1)
            multiply = words * (products * (1.4 + 0.7 / plan.spread) + 0.4 * shuffles)
            multiply += 20 * (plan.spread.bit_length() - 2)
        multiply += 10 * warps + self._stored_bytes / 320
        sends = self.sources if self._backward else plan.blocks
        units = 180 + 130 * words + 140 * words * (owners - 1) + 5 * sends
        # Other groups hide the time that mail takes.
        mail = 75 + (plan.groups == 1) * sends * self.cells * self._itemsize / 14
        return plan.groups * (multiply + units) + (plan.blocks > 1) * mail


@functools.lru_cache(maxsize=256)
def launch_plans(
    card: Card, gates: int, hidden: int, itemsize: int, batch: int, directions: int
) -> tuple[LaunchPlan, ...]:
    """The few that are worth timing, the most promising first. Empty for too large a layer."""
    at_once = {size: n for size, n in zip(CLUSTER_SIZES, card.clusters, strict=True) if n}
    clocks = {}
    for plan in _plans(at_once, card.tensor_doubles and itemsize == 8, batch, directions):
        passes = [Tiles(plan, gates, hidden, itemsize, backward) for backward in (False, True)]
        if plan.blocks <= hidden and all(tiles.fits(card) for tiles in passes):
            waves = pieces(directions * plan.clusters(batch), at_once[plan.blocks])
            clocks[plan] = waves * (_START_CLOCKS + sum(tiles.clocks for tiles in passes))
    # Plans that differ only within a block differ little.
    unlike: dict[tuple[int, ...], LaunchPlan] = {}
    for plan in sorted(clocks, key=clocks.__getitem__):
        unlike.setdefault((plan.blocks, plan.rows, plan.groups, plan.tensor), plan)
    best = list(unlike.values())[:_MOST_PLANS]
    return tuple(plan for plan in best if clocks[plan] <= _WITHIN_REACH * clocks[best[0]])


def _plans(
    clusters: dict[int, int], has_tensor: bool, batch: int, directions: int
) -> Iterator[LaunchPlan]:
    products = [(2, False), (4, False), (8, False)]
    if has_tensor:
        products.append((4, True))
    for blocks, at_once in clusters.items():
        for groups in (1, 2, 3) if blocks > 1 else (1,):
            # Rows that share the batch evenly in one wave or a few, or any that suit many waves.
            shares = (pieces(batch, max(waves * at_once // directions, 1)) for waves in (1, 2, 3))
            even = [pieces(share, groups) for share in shares]
            counts = {*even, *(rows for rows in (1, 2, 4, 8) if rows < even[-1])}
            for rows, warps, (spread, tensor) in itertools.product(
                sorted(counts), (4, 8, 16), products
            ):
                rows = _rounded(rows, _TENSOR_ROWS) if tensor else rows
                if rows <= _MOST_ROWS * (1 + tensor) and rows * (groups - 1) < batch:
                    yield LaunchPlan(blocks, rows, groups, warps, spread, tensor)


def _rounded(count: int, step: int) -> int:
    return pieces(count, step) * step
