"""What can be reached along the edges of a graph."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def reachable(
    starts: Iterable[T], edges: Mapping[T, Iterable[T]], ends: Container[T] = ()
) -> set[T]:
    """The starts and all that they lead to. No path goes on from one of the `ends`."""
    seen, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += () if node in ends else edges.get(node, ())
    return seen


def inverted(edges: Mapping[T, Iterable[T]]) -> dict[T, list[T]]:
    """The same graph, with each edge turned round."""
    sources: dict[T, list[T]] = {}
    for node, others in edges.items():
        for other in others:
            sources.setdefault(other, []).append(node)
    return sources
