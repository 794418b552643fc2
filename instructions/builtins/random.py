"""Random matrices and samples. With a seed, they are those of SystemDS."""

from __future__ import annotations

import numpy as np

from ...lang.errors import Fault, hint_among
from ...lang.gradients.rules import FLAT, NoGradient
from ...lang.types import Shape, cut_to_int
from ..allocation import LONGEST_SIDE, checked_shape, filled
from ..host_memory import require_bytes, require_matrix
from ..random import blocks, sampling, streams
from ..registry import builtin
from ..session import NO_SEED, Session
from ..spelling import double_text
from ..tuned import normal, uniform
from ..values import Dense, Matrix

_DISTRIBUTIONS = ("uniform", "normal", "poisson", "cb_uniform", "cb_normal")
_LARGEST_POISSON_MEAN = 1e18
# SystemDS gives no larger Poisson count.
_LARGEST_JAVA_INT = 2**31 - 1
# NumPy shuffles the whole population unless it is this many times the size of the sample.
_SHUFFLES_ALL_WITHIN = 50
# A Python int and its place in a list.
_BYTES_PER_SHUFFLED_VALUE = 48


@builtin(
    "rand(int rows = 1, int cols = 1, double min = 0, double max = 1, double sparsity = 1, "
    'string pdf = "uniform", double lambda = 1, int seed = -1) -> matrix',
    aliases=("Rand",),
    shape=lambda rows, cols: checked_shape("rand", rows, cols),
    pure=False,
    fresh=True,
    example="rand(rows=4, cols=3, min=-1, max=1, seed=7)",
    gradient=NoGradient("draw with fixed parameters, then scale and shift the draw"),
)
def rand(
    session: Session,
    rows: int,
    cols: int,
    low: float,
    high: float,
    sparsity: float,
    pdf: str,
    mean: float,
    seed: int,
) -> Matrix:
    """Random cells: `"uniform"` from `min` to `max`, standard `"normal"`, or `"poisson"` with the
    mean `lambda`. `"cb_uniform"` and `"cb_normal"` draw from a counter-based generator.

    `sparsity` is the share of cells that are drawn, and the others are zero. A `seed` other than -1
    gives the same matrix each time.
    """
    if not 0 <= sparsity <= 1:
        raise Fault(f"the sparsity of rand must be from 0 to 1, but is {double_text(sparsity)}")
    stream = value_stream(pdf, low, high, mean, seeded=seed != NO_SEED)
    if (value := constant_value(stream, sparsity) if rows * cols else 0) is not None:
        return filled(np, value, (rows, cols), session.dtype)
    seed = session.next_seed() if seed == NO_SEED else seed
    return drawn_rows(session, 0, (rows, cols), stream, sparsity, seed)


def constant_value(stream: streams.Stream, sparsity: float) -> float | None:
    """What every cell holds, if nothing is left to chance."""
    value = (
        stream.low if isinstance(stream, streams.Uniform) and stream.low == stream.high else None
    )
    return 0.0 if sparsity == 0 or value == 0 else value if sparsity == 1 else None


def drawn_rows(
    session: Session, top: int, shape: Shape, stream: streams.Stream, sparsity: float, seed: int
) -> Matrix:
    """Whole bands of a random matrix's blocks, below its first `top` rows."""
    made = None
    if isinstance(stream, streams.Uniform):
        made = uniform.random_matrix(session, shape, stream.low, stream.high, sparsity, seed, top)
    elif isinstance(stream, streams.Normal) and sparsity == 1:
        made = normal.random_matrix(session, shape, seed, top)
    if made is not None:
        return made
    return blocks.random_matrix(stream, shape, sparsity, seed, session.dtype, session.threads, top)


def value_stream(
    pdf: str, low: float, high: float, mean: float, *, seeded: bool = True
) -> streams.Stream:
    match pdf.lower():
        case "uniform":
            return streams.Uniform(low, high)
        case "normal":
            return streams.Normal()
        case "cb_uniform" | "cb_normal" as name:
            return streams.CounterBased(name == "cb_normal", low, high)
        case "poisson":
            if not 0 < mean <= _LARGEST_POISSON_MEAN:
                raise Fault(
                    f"the lambda of rand must be above 0 and at most 1e18, not {double_text(mean)}"
                )
            return streams.Poisson(mean, of_systemds=seeded and mean < _LARGEST_JAVA_INT)
    raise Fault(f"rand has no pdf '{pdf}'", hint_among(pdf, _DISTRIBUTIONS))


def _sample_shape(size: int) -> Shape:
    return checked_shape("sample", size, 1)


@builtin(
    "sample(int range, int size, number replace = FALSE, int seed = none) -> matrix",
    shape=_sample_shape,
    pure=False,
    fresh=True,
    example="sample(10, 3, FALSE, 7)",
    gradient=FLAT,
)
def sample(session: Session, population: int, size: int, replace: float, seed: int | None) -> Dense:
    """A column of whole numbers from 1 to `range`, all different unless `replace` is TRUE.

    A number in the place of `replace` is the seed.
    """
    if not isinstance(replace, bool):
        if seed is not None or not float(replace).is_integer():
            raise Fault("the third argument of sample must be TRUE or FALSE, or else the seed")
        replace, seed = False, cut_to_int(replace)
    if size == 0:
        return np.zeros((0, 1))
    if population < 1 or (size > population and not replace):
        raise Fault(
            f"cannot draw a sample of {size} from a population of {population}",
            "a sample larger than its population needs replacement" if population > 0 else None,
        )
    require_matrix(size, 1)
    if seed is None or seed == NO_SEED:
        if not replace and size * _SHUFFLES_ALL_WITHIN > population:
            require_bytes(8 * (population + size), f"a sample of {size} from {population}")
        generator = np.random.default_rng(session.next_seed())
        return generator.choice(population, (size, 1), replace) + 1
    if replace:
        return sampling.with_replacement(population, size, seed)[:, None]
    if population > LONGEST_SIDE:
        raise Fault(f"a seeded sample without replacement needs a range of at most {LONGEST_SIDE}")
    require_bytes(size * _BYTES_PER_SHUFFLED_VALUE, f"a seeded sample of {size} values")
    chosen = uniform.without_replacement(session, population, size, seed)
    if chosen is None:
        chosen = sampling.without_replacement(population, size, seed)
    return chosen[:, None]
