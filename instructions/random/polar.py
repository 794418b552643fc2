"""Box and Muller's transform in plain arithmetic, which rounds alike on every machine.

The same text runs on NumPy's arrays and, compiled, on numbers. So a seed gives the same bits
whichever of them draws, and neither waits for the C library's sine and cosine.
"""

from __future__ import annotations

import math
from typing import Any

#: A draw of 0 counts as this, since it has no logarithm.
SMALLEST = 2.0**-53
#: Adding this and taking it away rounds to a whole number.
_ROUNDER = 1.5 * 2**52
#: Each in two pieces, of which the first times a small whole number is exact.
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_HALF_PI = (1.5707963267341256, 6.077100506506192e-11)
_ROOT_OF_HALF = math.sqrt(0.5)
_L = tuple(2 / n for n in range(3, 23, 2))
_S = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 19, 2))
_C = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(2, 18, 2))


def squared_radius(fraction: Any, exponent: Any) -> Any:
    """-2 log(x), from the two parts of `frexp(x)`."""
    is_low = (fraction < _ROOT_OF_HALF) * 1.0
    f, power = fraction + fraction * is_low - 1.0, exponent - is_low
    s = f / (2.0 + f)
    z = s * s
    tail = _L[5] + z * (_L[6] + z * (_L[7] + z * (_L[8] + z * _L[9])))
    series = z * (_L[0] + z * (_L[1] + z * (_L[2] + z * (_L[3] + z * (_L[4] + z * tail)))))
    return -2.0 * (power * _LN2[0] + (f - (s * (f - series) - power * _LN2[1])))


def direction(turns: Any) -> tuple[Any, Any]:
    """The cosine and the sine of 0 to 1 whole turns."""
    quarters = (turns * 4.0 + _ROUNDER) - _ROUNDER
    x = (math.tau * turns - quarters * _HALF_PI[0]) - quarters * _HALF_PI[1]
    z = x * x
    odd = _S[3] + z * (_S[4] + z * (_S[5] + z * (_S[6] + z * _S[7])))
    even = _C[3] + z * (_C[4] + z * (_C[5] + z * (_C[6] + z * _C[7])))
    sine = x + x * z * (_S[0] + z * (_S[1] + z * (_S[2] + z * odd)))
    cosine = 1.0 + z * (_C[0] + z * (_C[1] + z * (_C[2] + z * even)))
    # Those of the whole quarters.
    across = abs(quarters - 2.0) - 1.0
    up = (2.0 - quarters) * (1.0 - abs(across))
    return cosine * across - sine * up, sine * across + cosine * up
