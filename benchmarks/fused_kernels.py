"""Times lines that the CPU fuses, beside the same lines unfused (`optimize = false`).

Each time is the best of several prepared calls, and includes the checking of their inputs.

python benchmarks/fused_kernels.py [NAME ...] [--threads N] [--precision single]
"""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse

import dmlrt

#: A script that sets R, and the shapes of its inputs. A third number is the share of non-zeros.
CASES: dict[str, tuple[str, dict[str, tuple[Any, ...]]]] = {
    "normal_equations": ("R = t(X) %*% (X %*% v)", {"X": (100_000, 250), "v": (250, 1)}),
    "logistic": (
        "R = t(X) %*% (1 / (1 + exp(-(X %*% v))) - y)",
        {"X": (8000, 200), "v": (200, 1), "y": (8000, 1)},
    ),
    "hinge_gradient": (
        "R = t(X) %*% (max(1 - y * (X %*% v), 0) * y)",
        {"X": (900_000, 20), "v": (20, 1), "y": (900_000, 1)},
    ),
    "sparse_hessian": (
        "R = t(X) %*% (y * (X %*% v))",
        {"X": (180_000, 10_000, 0.002), "v": (10_000, 1), "y": (180_000, 1)},
    ),
    "multinomial_hessian": (
        "Q = P * (X %*% V); R = t(X) %*% (Q - P * rowSums(Q))",
        {"X": (140_000, 101), "V": (101, 7), "P": (140_000, 7)},
    ),
    "nearest_centre": (
        "R = rowIndexMin(-2 * (X %*% t(C)) + c)",
        {"X": (200_000, 50), "C": (32, 50), "c": (1, 32)},
    ),
    "line_search": (
        "S = max(1 - y * (s + 0.3 * d), 0); R = sum(S * y * d) / sum((S > 0) * d ^ 2)",
        dict.fromkeys("ysd", (900_000, 1)),
    ),
    "softmax": ("E = exp(X - rowMaxs(X)); R = E / rowSums(E)", {"X": (100_000, 10)}),
    "adam": (
        "R = W - 0.01 * (0.9 * M + 0.1 * G) / (sqrt(0.999 * V + 0.001 * G ^ 2) + 1e-6)",
        dict.fromkeys("WMGV", (784, 256)),
    ),
    "narrow_rows": ("R = colSums(X * y + c)", {"X": (200_000, 6), "y": (200_000, 1), "c": (1, 6)}),
    "small": ("R = X * 0.9 + Y * 0.1 - X ^ 2", dict.fromkeys("XY", (10, 10))),
    **{
        name: (f"R = {name}(X)", {"X": (1000, 500)})
        for name in ("exp", "log", "tanh", "sin", "sum", "rowSums", "colSums", "rowIndexMax")
    },
    "power": ("R = X ^ 1.7", {"X": (1000, 500)}),
}


def matrix(shape: tuple[Any, ...], dtype: type) -> Any:
    generator = np.random.default_rng(1)
    if len(shape) == 2:
        return generator.random(shape, dtype)
    rows, cols, density = shape
    places = [generator.integers(0, size, int(rows * cols * density)) for size in (rows, cols)]
    cells = generator.random(len(places[0]), dtype), [each.astype(np.int32) for each in places]
    return scipy.sparse.csr_array(cells, (rows, cols))


def best_seconds(script: str, inputs: dict[str, Any], settings: dict[str, Any]) -> float:
    with dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as runtime:
        if settings["optimize"]:
            runtime._engine.native_mode = "at once"
        call = runtime.prepare(script, inputs=list(inputs), outputs=["R"])
        call(**inputs)
        times, deadline = [], time.perf_counter() + 0.3
        while (start := time.perf_counter()) < deadline or len(times) < 3:
            call(**inputs)
            times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(CASES))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--precision", choices=["double", "single"], default="double")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no case is named {min(unknown)}; there are {', '.join(CASES)}")
    settings = {"precision": options.precision}
    settings |= {"threads": options.threads} if options.threads else {}
    dtype = np.float64 if options.precision == "double" else np.float32
    print(f"{'':22}{'unfused ms':>12}{'fused ms':>10}{'ratio':>8}{'GB/s read':>11}")
    for name in options.names:
        script, shapes = CASES[name]
        inputs = {each: matrix(shape, dtype) for each, shape in shapes.items()}
        size = sum(
            X.data.nbytes + X.indices.nbytes if scipy.sparse.issparse(X) else X.nbytes
            for X in inputs.values()
        )
        fused, plain = (
            best_seconds(script, inputs, {**settings, "optimize": on}) for on in (True, False)
        )
        figures = f"{plain * 1e3:12.3f}{fused * 1e3:10.3f}{plain / fused:8.1f}"
        print(f"{name:22}{figures}{size / fused / 1e9:11.1f}")


if __name__ == "__main__":
    main()
