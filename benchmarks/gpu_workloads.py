"""Four iterative workloads on the GPU, beside the same algorithms written plainly in CuPy.

    python benchmarks/gpu_workloads.py [--shrink FACTOR] [NAME ...]

The scripts are the conformance cases of `tests/conformance/cases/workloads`, unchanged, in double
precision. CuPy gets the data that a script's first lines make, already on the card, and the two
results must agree. An iteration's time is the difference between a long run and a short one,
each the better of two. It exits with status 1 if results differ.
"""

import argparse
import contextlib
import io
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cupy as cp
import cupyx.scipy.sparse as sparse

import dmlrt

SCRIPTS = Path(__file__).resolve().parents[1] / "tests/conformance/cases/workloads"
SHORT = 2
TINY = 1e-300


def linreg_cg(iters, X, y, reg):
    w, residual = cp.zeros((X.shape[1], 1)), X.T @ y
    direction, size = residual, (residual**2).sum()
    for _ in range(iters):
        curved = X.T @ (X @ direction) + reg * direction
        step = size / cp.maximum((direction * curved).sum(), TINY)
        w = w + step * direction
        residual = residual - step * curved
        previous, size = cp.maximum(size, TINY), (residual**2).sum()
        direction = residual + size / previous * direction
    return w


def kmeans(iters, X, C):
    for _ in range(iters):
        D = X @ (-2 * C.T)
        D += (C**2).sum(axis=1)
        nearest = D.argmin(axis=1)
        counts, sums = cp.bincount(nearest, minlength=len(C))[:, None], cp.zeros_like(C)
        cp.add.at(sums, nearest, X)
        C = (sums + C * (counts == 0)) / cp.maximum(counts, 1)
    return C


def l2svm(iters, X, y, reg, inner):
    y = y.ravel()
    w, score = cp.zeros(X.shape[1]), cp.zeros(len(X))
    descent = direction = X.T @ y
    for _ in range(iters):
        shift = X @ direction
        along, span, step = w @ direction, direction @ direction, 0.0
        signed, squared = y * shift, shift**2
        for _ in range(inner):
            slack = cp.maximum(1 - y * (score + step * shift), 0)
            slope = reg * (along + step * span) - slack @ signed
            bend = reg * span + ((slack > 0) * squared).sum()
            step = step - slope / cp.maximum(bend, TINY)
        w = w + step * direction
        score = score + step * shift
        fresh = X.T @ (cp.maximum(1 - y * score, 0) * y) - reg * w
        keep = cp.maximum(fresh @ (fresh - descent) / cp.maximum(descent @ descent, TINY), 0)
        direction, descent = fresh + keep * direction, fresh
    return w[:, None]


class Ratings:
    """The known cells of a matrix in compressed rows."""

    CELLS_AT_ONCE = 2**24

    def __init__(self, X):
        self.X, self.rows = X, X.tocoo().row

    def sampled(self, U, V):
        """The cells of `U @ V.T` that are known."""
        cells = cp.empty(self.X.nnz)
        for start in range(0, len(cells), self.CELLS_AT_ONCE):
            part = slice(start, start + self.CELLS_AT_ONCE)
            terms = U[self.rows[part]]
            terms *= V[self.X.indices[part]]
            cells[part] = terms @ cp.ones(U.shape[1])
        return cells

    def times(self, cells, V):
        return sparse.csr_matrix((cells, self.X.indices, self.X.indptr), self.X.shape) @ V

    def improved(self, U, V, reg, inner):
        R = -(self.times(self.sampled(U, V) - self.X.data, V) + reg * U)
        S, size = R, (R**2).sum(axis=1, keepdims=True)
        for _ in range(inner):
            H = self.times(self.sampled(S, V), V) + reg * S
            step = size / cp.maximum((S * H).sum(axis=1, keepdims=True), TINY)
            U, R = U + S * step, R - H * step
            previous, size = cp.maximum(size, TINY), (R**2).sum(axis=1, keepdims=True)
            S = R + S * (size / previous)
        return U


def als(iters, X, U, V, reg, inner):
    by_user, by_item = Ratings(X), Ratings(X.T.tocsr())
    for _ in range(iters):
        U = by_user.improved(U, V, reg, inner)
        V = by_item.improved(V, U, reg, inner)
    return V


class Workload(NamedTuple):
    peer: object
    #: The variables that the peer is given, and the one that it gives.
    given: str
    result: str
    iters: int
    #: The script's arguments. The first is the one that --shrink divides.
    sizes: dict


WORKLOADS = {
    "linreg_cg": Workload(linreg_cg, "X y reg", "w", 100, {"rows": 10**6, "cols": 1000}),
    "kmeans": Workload(kmeans, "X C", "C", 30, {"rows": 5 * 10**6, "cols": 128, "k": 256}),
    "l2svm": Workload(l2svm, "X y reg inner", "w", 30, {"rows": 5 * 10**7, "cols": 20}),
    "als": Workload(
        als, "X U V reg inner", "V", 4,
        {"users": 500_000, "items": 100_000, "density": 0.002, "rank": 32},
    ),
}  # fmt: skip


def timed(work):
    """The better of two times in seconds, and the result."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        result = work()
        cp.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def per_iteration(prepare, iters):
    """Seconds for an iteration and for the long run, and the result of that."""
    (short, _), (long, result) = timed(prepare(SHORT)), timed(prepare(iters))
    return (long - short) / (iters - SHORT), long, result


def compare(name, workload, sizes):
    text = (SCRIPTS / f"{name}.dml").read_text()
    config = dmlrt.Config.from_dict({"device": "gpu"})
    with dmlrt.Runtime(config) as runtime, contextlib.redirect_stdout(io.StringIO()):

        def ours(iters):
            script = runtime.prepare(text, [], [workload.result], args={**sizes, "iters": iters})
            return lambda: script()[workload.result]

        each, whole, found = per_iteration(ours, workload.iters)
        # With an input on the card, dense results stay there too.
        first_lines = f"{text[: text.index('for (i in')]}\nsame = anchor"
        data = runtime.run(first_lines, {"anchor": cp.zeros(1)}, workload.given.split(), args=sizes)
    data = {key: sparse.csr_matrix(X) if hasattr(X, "nnz") else X for key, X in data.items()}
    peer_each, peer_whole, expected = per_iteration(
        lambda iters: lambda: workload.peer(iters, **data), workload.iters
    )
    error = float(cp.linalg.norm(cp.asarray(found) - expected) / cp.linalg.norm(expected))
    return each, peer_each, whole, peer_whole, error


def copy_bandwidth():
    """Bytes read and written in a second."""
    source = cp.random.random(2**28)
    target = cp.empty_like(source)
    seconds, _ = timed(lambda: [cp.copyto(target, source) for _ in range(20)])
    return 40 * source.nbytes / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--shrink", type=int, default=1, help="divide the number of rows by this")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    bandwidth, agree = copy_bandwidth(), True
    print(f"a copy on the card moves {bandwidth / 1e9:.0f} GB/s")
    print(
        f"{'':<11}{'an iteration, ms':>25}{'':>8}{'all iterations, s':>33}",
        f"{'':<11}{'dmlrt':>15}{'CuPy':>10}{'ratio':>8}"
        f"{'dmlrt, making the data':>25}{'CuPy':>8}{'difference':>12}",
        sep="\n",
    )
    for name in options.names or WORKLOADS:
        workload = WORKLOADS[name]
        (first, count), *_ = workload.sizes.items()
        sizes = {**workload.sizes, first: count // options.shrink}
        cp.get_default_memory_pool().free_all_blocks()
        each, peer_each, whole, peer_whole, error = compare(name, workload, sizes)
        agree &= error < 1e-6
        print(
            f"{name:<11}{each * 1e3:>15.2f}{peer_each * 1e3:>10.2f}{peer_each / each:>8.2f}"
            f"{whole:>25.2f}{peer_whole:>8.2f}{error:>12.1e}",
            flush=True,
        )
        if name == "linreg_cg":
            rate = 8 * sizes["rows"] * sizes["cols"] / each
            print(
                f"  reads X at {rate / 1e9:.0f} GB/s, {rate / bandwidth:.0%} of a copy", flush=True
            )
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
