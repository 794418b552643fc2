"""The settings of one GPU context."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .checks import require_choice, whole_number

MEMORY_KINDS = ("matrix", "workspace", "reserve", "dropout")
FREE_POLICIES = ("lazy", "eager")
EVICTION_POLICIES = ("lru", "mru", "lfu", "min_evict")
CONVOLUTIONS = ("auto", "cudnn", "implicit")
RNNS = ("auto", "cudnn", "persistent", "stepwise")
PRECISIONS = ("double", "single", "tf32", "bf16", "half")


@dataclass(frozen=True, kw_only=True)
class GPUSettings:
    """Which card to use, and how to treat its memory. A bad value raises `ValueError`."""

    index: int = 0
    #: "lazy" or "eager", or one of them for each kind of memory; a kind left out is lazy.
    free: str | Mapping[str, str] = "lazy"
    #: Blocks of more bytes than this are freed eagerly, whatever `free` says.
    eager_above: int | None = None
    #: The most bytes that lazy free keeps.
    cache_limit: int | None = None
    #: The most memory to take from the driver: bytes as an int, a share of the card as a float.
    memory_limit: int | float | None = None
    eviction: str = "lru"
    #: Keep to algorithms that repeat bit for bit.
    deterministic: bool = False
    #: Replay hot loops, and cuDNN's recurrent calls, as CUDA graphs.
    graphs: bool = True
    #: "auto" for the fastest convolution, "cudnn" for cuDNN's fastest, or "implicit" for our own.
    convolution: str = "auto"
    #: "auto" for the fastest recurrent algorithm, or the family to keep to.
    rnn: str = "auto"

    def __post_init__(self) -> None:
        for kind in () if isinstance(self.free, str) else self.free:
            require_choice("a kind of memory in free", kind, MEMORY_KINDS)
        for kind in MEMORY_KINDS:
            require_choice("free", self.free_policy(kind), FREE_POLICIES)
        require_choice("eviction", self.eviction, EVICTION_POLICIES)
        require_choice("convolution", self.convolution, CONVOLUTIONS)
        require_choice("rnn", self.rnn, RNNS)
        whole_number("index", self.index, least=0)
        for name in ("eager_above", "cache_limit"):
            if (size := getattr(self, name)) is not None:
                whole_number(f"{name}, in bytes,", size, least=0)
        limit = self.memory_limit
        if not isinstance(limit, float | None):
            whole_number("memory_limit, in bytes,", limit, least=1)
        elif limit is not None and not 0 < limit <= 1:
            raise ValueError(f"memory_limit, as a share, is above 0 and at most 1, not {limit}")

    def free_policy(self, kind: str) -> str:
        return self.free if isinstance(self.free, str) else self.free.get(kind, "lazy")
