"""A group's kernel: a loop over the blocks of one part's rows, around the stages."""

from __future__ import annotations

import functools

from ...lang.fusion.groups import Role
from ..native import maths
from ..native.functions import NativeFunction, native_source
from . import folds, products, sparse_products
from .c_expressions import VECTORISED
from .layout import Layout
from .loops import Loop, start_fold
from .nodes import is_sparse_at, node_at, width_of
from .product_calls import product_call
from .writer import Writer

_NAMES = vars(folds) | vars(products) | vars(sparse_products)
_NAMES |= {name: getattr(maths, name) for name in VECTORISED}


def kernel_of(layout: Layout) -> tuple[NativeFunction, tuple[float, ...]]:
    """A function that gives 1 if a product came out as NaN, and its last arguments.

    It takes the threads' buffers, the parts' sums and the rows of a part; then the inputs; then the
    stored outputs. A sparse input is three arrays. In a strided layout, each dense input is
    followed by the distance between its rows.
    """
    out = Writer(layout)
    _write_body(out)
    parameters = ["part: int, parts: int, seat: int, buffers: Array, sums: Array, share: int"]
    for place, form in enumerate(layout.group.inputs):
        if form.sparse:
            parameters.append(f"values{place}: Array, columns{place}: Array, x{place}: Array")
        elif form.shape:
            parameters.append(f"x{place}: Strided" + f", down{place}: int" * layout.strided)
        else:
            parameters.append(f"x{place}: Real")
    parameters += [f"x{place}: Array" for place in layout.stored]
    return _function(out.text(parameters)), tuple(out.settings.values())


@functools.lru_cache(1024)
def _function(text: str) -> NativeFunction:
    return native_source(text, "kernel", _NAMES)


def _write_body(out: Writer) -> None:
    group, layout = out.group, out.layout
    out.line(f"rows = {out.setting(group.rows)}")
    out.line("last = min((part + 1) * share, rows)")
    out.line("aligned = buffers + -address_of(buffers) % 64 * 8 // width_of(buffers)")
    out.line(f"own = aligned + seat * {out.setting(layout.buffer_size)}")
    for place, start in layout.buffers.items():
        out.line(f"m{place} = own + {out.setting(start)}")
    endings = [_start_sums(out, place) for place in layout.sums]
    block = out.setting(layout.block)
    with out.under(f"for top in rolled(part * share, last, {block})"):
        out.line(f"count = min({block}, last - top)")
        for place in (*range(len(group.inputs)), *layout.stored):
            if is_sparse_at(group, place):
                out.line(f"m{place} = x{place} + top")
            elif out.has_rows(place):
                out.line(f"m{place} = x{place} + top * {out.down(place)}")
        for stage in layout.stages:
            if stage.width:
                Loop(out, stage).write()
            else:
                _write_product(out, stage.places[0])
    for ending in endings:
        out.line(ending)
    out.line("return 0")


def _start_sums(out: Writer, place: int) -> str:
    """It gives the line that finishes them."""
    layout = out.layout
    node, sums = node_at(out.group, place), layout.sums[place]
    fold, size = layout.fold(node), out.setting(layout.sums_size)
    out.line(f"s{place} = sums + part * {size} + {out.setting(sums.start)}")
    if layout.is_total(node):
        state = (
            f"total{place}, lost{place}" if layout.adds_by_blocks(node) else f"a{place}, b{place}"
        )
        out.line(start_fold(state, fold, layout.lanes_in(layout.stages[layout.stage_of[place]])))
        return f"s{place}[0] = finish({fold}, {state})"
    out.line(f"size{place} = {out.setting(sums.rows * sums.padded)}")
    out.line(f"start_columns({fold}, s{place}, size{place})")
    return f"finish_columns({fold}, s{place}, size{place})"


def _write_product(out: Writer, place: int) -> None:
    out.line(product_call(out, place))
    if node_at(out.group, place).role is Role.PRODUCT:
        with out.under(f"if has_nan(m{place}, count * {width_of(out.group, place)})"):
            out.line("return 1")
