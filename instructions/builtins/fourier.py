"""Discrete Fourier transforms. A complex matrix is two matrices, its real and imaginary parts."""

from __future__ import annotations

import numpy as np

from ...lang.types import Shape
from ..registry import builtin
from ..shapes import Shaped, require_shape
from ..values import Dense


def _shapes(re: Shaped, im: Shaped | None) -> list[Shape]:
    if im is not None:
        require_shape("the imaginary part", im, re.shape, "it must be as large as the real part")
    return [re.shape, re.shape]


def _declare(name: str, transform: str, adjoint: str, scale: str, doc: str) -> None:
    @builtin(
        f"{name}(matrix re, matrix im = none) -> matrix re, matrix im",
        doc=doc,
        shape=_shapes,
        fresh=True,
        example=f"{name}(X)",
        gradient=f"[dre, dim] = {adjoint}(g1, g2); dre = dre {scale}; dim = dim {scale}",
    )
    def _(re: Dense, im: Dense | None) -> tuple[Dense, Dense]:
        cells = re.astype(np.complex128)
        if im is not None:
            cells.imag = im
        if cells.size:
            cells = getattr(np.fft, transform)(cells)
        # Adding zero drops the sign of a zero, and makes each part a matrix of its own.
        return cells.real + 0.0, cells.imag + 0.0


_declare("fft", "fft2", "ifft", "* length(re)", "The Fourier transform along both axes.")
_declare("ifft", "ifft2", "fft", "/ length(re)", "The inverse Fourier transform along both axes.")
_declare(
    "fft_linearized", "fft", "ifft_linearized", "* ncol(re)", "The Fourier transform of each row."
)
_declare(
    "ifft_linearized",
    "ifft",
    "fft_linearized",
    "/ ncol(re)",
    "The inverse Fourier transform of each row.",
)
