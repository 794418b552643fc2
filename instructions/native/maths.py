"""Elementary functions of floats or vectors of them, named as in C.

The C library's take one number at a time. These have no tables and hardly a branch, and stay
within about two units of the last place. A lane's result never depends on its neighbours.
"""

from __future__ import annotations

import math

from .functions import native
from .language import (
    Constant,
    Constants,
    Lanes,
    any_of,
    bits_of,
    cast,
    fma,
    from_bits,
    fuses,
    lanes_of,
    splat,
    unrolled,
    where,
    width_of,
)

# Pairs are for single and for double precision.
_FRACTION_BITS, _BIAS = (23, 52), (127, 1023)
#: Adding this rounds to a whole number, which then stands in the lowest bits.
_ROUNDER = (1.5 * 2**23, 1.5 * 2**52)
#: ln 2 in two pieces, of which the first times any exponent is exact.
_LN2_HIGH = (0.693359375, 0.6931471803691238)
_LN2_LOW = (-2.1219444005469057e-4, 1.9082149292705877e-10)
#: Beyond this, exp is 0 or Infinity.
_EXP_LIMIT = (110.0, 750.0)
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_TWO_THIRDS_LOW = 3.700743415417188e-17
_LARGEST_ANGLE = 1e6

# Taylor's series, without their first terms.
_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
_ATANH = tuple(2 / n for n in range(3, 29, 2))
_SIN = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 19, 2))
_COS = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(2, 18, 2))


@native
def _series(x: Lanes, factors: Constants, first: Constant, stop: Constant) -> Lanes:
    """Odd and even powers go side by side, which halves the wait. Their number must be even."""
    square = x * x
    even = splat(cast(factors[stop - 2], x), lanes_of(x))
    odd = splat(cast(factors[stop - 1], x), lanes_of(x))
    for n in unrolled(stop - 4, first - 1, -2):
        even, odd = fma(even, square, factors[n]), fma(odd, square, factors[n + 1])
    return fma(odd, x, even)


@native
def _rounded(x: Lanes) -> Lanes:
    rounder = _ROUNDER[width_of(x) // 64]
    return x + rounder - rounder


@native
def _two_to(whole: Lanes) -> Lanes:
    wide = width_of(whole) // 64
    return from_bits(bits_of(whole + (_ROUNDER[wide] + _BIAS[wide])) << _FRACTION_BITS[wide])


@native
def _scaled(x: Lanes, whole: Lanes) -> Lanes:
    """x * 2 ** whole, in two steps so that it may overflow or be subnormal."""
    half = _rounded(0.5 * whole)
    return x * _two_to(half) * _two_to(whole - half)


@native
def _reduced(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """k, and x - k ln 2 as an exact piece and a small one."""
    wide = width_of(x) // 64
    k = _rounded(x * 1.4426950408889634)
    return k, fma(k, -_LN2_HIGH[wide], x), k * -_LN2_LOW[wide]


@native
def _exp_beyond_linear(r: Lanes) -> Lanes:
    return r * r * _series(r, _EXP, 0, 12 if width_of(r) == 64 else 6)


@native
def exp(x: Lanes) -> Lanes:
    limit = _EXP_LIMIT[width_of(x) // 64]
    k, high, low = _reduced(max(-limit, min(limit, x)))
    return _scaled(1 + (high + (low + _exp_beyond_linear(high + low))), k)


@native
def tanh(x: Lanes) -> Lanes:
    k, high, low = _reduced(min(40.0, 2 * abs(x)))
    scale = _two_to(k)
    less_one = fma(scale, high + (low + _exp_beyond_linear(high + low)), scale - 1)
    return math.copysign(less_one / (less_one + 2), x)


@native
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(-x))


@native
def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and f with x = 2 ** k * (1 + f), where 1 + f is within a factor of sqrt(2) of 1."""
    wide = width_of(x) // 64
    shift, bias = _FRACTION_BITS[wide], _BIAS[wide]
    is_subnormal = x < 2.0 ** (1 - bias)
    lowest = bits_of(cast(0.7071067811865476, x))
    bits = bits_of(where(is_subnormal, x * 2.0**shift, x)) + ((bias << shift) - lowest)
    biased = from_bits((bits >> shift & 2 * bias + 1) | bits_of(cast(_ROUNDER[wide], x)))
    k = biased - (_ROUNDER[wide] + bias) - where(is_subnormal, cast(shift, x), 0)
    return k, from_bits((bits & (1 << shift) - 1) + lowest) - 1


@native
def log(x: Lanes) -> Lanes:
    wide = width_of(x) // 64
    k, f = _split(x)
    # log(1 + f) is 2 atanh(s). It is arranged so that f, the largest term, is added unrounded.
    s, half_square = f / (2 + f), 0.5 * f * f
    rest = s * s * _series(s * s, _ATANH, 0, 10 if wide else 4)
    small = fma(s, half_square + rest, k * _LN2_LOW[wide])
    result = fma(k, _LN2_HIGH[wide], f - (half_square - small))
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


@native
def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@native
def _two_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    product = a * b
    return product, fma(a, b, -product)


@native
def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a positive double in two pieces, since a power magnifies its error."""
    k, f = _split(x)
    divisor = 2 + f
    inverse = 1 / divisor
    s = f * inverse
    s_low = (fma(-s, divisor, f) - s * (f - (divisor - 2))) * inverse
    square, square_low = _two_product(s, s)
    cube, cube_low = _two_product(square, s)
    cube_low += fma(square_low, s, 3 * square * s_low)
    third, low = _two_product(cube, _ATANH[0])
    low += fma(cube_low, _ATANH[0], cube * _TWO_THIRDS_LOW)
    low += fma(cube * square, _series(square, _ATANH, 1, 13), 2 * s_low)
    high, lost = two_sum(2 * s, third)
    high, lost_too = two_sum(k * _LN2_HIGH[1], high)
    return two_sum(high, fma(k, _LN2_LOW[1], low + lost) + lost_too)


@native
def _power_of_doubles(x: Lanes, y: Lanes) -> Lanes:
    logarithm, logarithm_low = _long_log(abs(x))
    power, power_low = _two_product(y, logarithm)
    limit = _EXP_LIMIT[1]
    k, high, low = _reduced(max(-limit, min(limit, power)))
    r, r_low = two_sum(high, low + where(abs(power) < limit, fma(y, logarithm_low, power_low), 0))
    # One rounding at the end, so that a power that a double can hold comes out exactly.
    leading, lost = two_sum(1.0, r)
    size = _scaled(leading + (lost + fma(r_low, leading, _exp_beyond_linear(r))), k)
    size = where(x == 0, where(y == 0, 1.0, where(y > 0, 0.0, math.inf)), size)
    is_whole = math.floor(y) == y
    result = where(is_whole & (math.floor(0.5 * y) != 0.5 * y), math.copysign(size, x), size)
    result = where((x < 0) & ~is_whole, math.nan, result)
    is_special = ~(math.isfinite(x) & math.isfinite(y))
    return where(is_special, math.pow(x, y), result) if any_of(is_special) else result


@native
def pow(x: Lanes, y: Lanes) -> Lanes:
    lanes = max(lanes_of(x), lanes_of(y))
    base = splat(x, lanes)
    if lanes_of(y) == 0:
        if y == 0.5:
            return where(base == -math.inf, math.inf, math.sqrt(base))
        if y == 1 or y == -1:
            return base if y == 1 else 1 / base
        if y == 3:
            return base * base * base
    if not fuses():
        return math.pow(base, y)
    return cast(_power_of_doubles(float(base), splat(float(y), lanes)), x)


@native
def _sine(given: Lanes, quarter_turns: Constant) -> Lanes:
    x = float(given)
    k = _rounded(x * 0.6366197723675814)
    r = fma(k, -_HALF_PI[2], fma(k, -_HALF_PI[1], fma(k, -_HALF_PI[0], x)))
    square, terms = r * r, 8 if width_of(given) == 64 else 6
    sine = fma(r * square, _series(square, _SIN, 0, terms), r)
    cosine = fma(square, _series(square, _COS, 0, terms), 1)
    quarter = bits_of(k + (_ROUNDER[1] + quarter_turns))
    size = where(quarter & 1 != 0, cosine, sine)
    return cast(where(quarter & 2 != 0, -size, size), given)


@native
def sin(x: Lanes) -> Lanes:
    if not fuses():
        return math.sin(x)
    result, is_large = where(x == 0, x, _sine(x, 0)), abs(x) > _LARGEST_ANGLE
    return where(is_large, math.sin(x), result) if any_of(is_large) else result


@native
def cos(x: Lanes) -> Lanes:
    if not fuses():
        return math.cos(x)
    result, is_large = _sine(x, 1), abs(x) > _LARGEST_ANGLE
    return where(is_large, math.cos(x), result) if any_of(is_large) else result


@native
def fmin(a: Lanes, b: Lanes) -> Lanes:
    return where((a < b) | (b != b), a, b)


@native
def fmax(a: Lanes, b: Lanes) -> Lanes:
    return where((a > b) | (b != b), a, b)
