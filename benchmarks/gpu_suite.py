"""Everything that needs a real GPU: tests, conformance cases, the sanitizer and benchmarks.

    python benchmarks/gpu_suite.py [--logs FOLDER] [PART ...]

With no part named, all run. Checks run side by side; then each benchmark has the card to itself.
It needs the extras `gpu` and `dev`, PyTorch for the benchmarks' peers, and the CUDA toolkit's
`compute-sanitizer`. It exits with status 1 if any part fails or cannot run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dmlrt.gpu import GPUContext, GPUUnavailable

ROOT = Path(__file__).resolve().parents[1]
WORKERS = str(max(1, min(8, (os.cpu_count() or 1) // 2)))
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
# The tests of our own kernels, which have odd sizes.
KERNEL_TESTS = [
    "tests/gpu/images",
    *(f"tests/gpu/test_{name}.py" for name in ("arithmetic", "copying")),
    *(
        f"tests/runtime/placement/test_placement.py::test_{name}"
        for name in (
            "sparse_matrices_give_the_hosts_results",
            "sparse_work_and_det_stay_on_the_gpu",
            "a_mask_that_stores_zeros_is_counted_alike_in_each_step",
            "a_zero_adds_nothing_to_a_product",
        )
    ),
    "tests/instructions/gpu",
    "tests/runtime/replay/test_loops.py::test_an_error_keeps_its_place_and_its_order_among_prints",
    "tests/gpu/rnn/test_kernels.py",
    "tests/gpu/rnn/test_algorithm.py::test_digests_are_alike_on_both_devices",
]
# Here our kernels run between cuDNN's, whose races are not ours to judge.
RECURRENT_TESTS = [
    "tests/instructions/test_recurrent.py::test_lstm_and_its_gradients",
    "tests/gpu/rnn/test_algorithm.py::test_results_and_gradients_are_right",
    "tests/gpu/rnn/test_algorithm.py::test_each_pass_draws_new_masks_and_a_seed_repeats_the_series",
]


def sanitized(tool, tests):
    sanitizer = f"compute-sanitizer --tool {tool} --error-exitcode 1 --report-api-errors no".split()
    left_out = "cudnn or cupy or billion or many_sizes"
    chosen = ["-p", "support.tight_memory", "-k", f"not ({left_out})"]
    return [*sanitizer, *PYTEST, *chosen, *tests]


CHECKS = {
    "tests": [*PYTEST, "-n", WORKERS, "--ignore", "tests/conformance"],
    "conformance": [*PYTEST, "-n", WORKERS, "tests/conformance"],
    **{tool: sanitized(tool, KERNEL_TESTS) for tool in ("memcheck", "racecheck", "initcheck")},
    "memcheck_rnn": sanitized("memcheck", RECURRENT_TESTS),
}
BENCHMARKS = {
    **{
        name: [sys.executable, f"benchmarks/{name}.py"]
        for name in (
            *("gpu_steps", "gpu_process", "gpu_workloads", "gpu_memory", "gpu_placement"),
            *("image_kernels", "rnn_kernels", "rnn_rounds"),
        )
    },
    **{
        name: [sys.executable, f"benchmarks/{name}.py", "--device", "gpu"]
        for name in ("grad_step", "embedding_load")
    },
}
PARTS = CHECKS | BENCHMARKS


def run_part(name, logs):
    log, start = logs / f"{name}.log", time.perf_counter()
    with log.open("w") as file:
        try:
            status = subprocess.run(PARTS[name], cwd=ROOT, stdout=file, stderr=file).returncode
        except OSError as failure:
            status = 1
            print(failure, file=file)
    verdict = "FAILED" if status else "passed"
    lines = log.read_text().splitlines()
    shown = lines if name in BENCHMARKS else lines[-(20 if status else 2) :]
    heading = f"== {name} {verdict} in {time.perf_counter() - start:.0f} s ({log})"
    print("\n".join([heading, *shown]), flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--logs", type=Path, help="the folder for each part's full output")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    try:
        with GPUContext() as gpu:  # or every test would be skipped, and that would pass
            print(gpu.driver.card_name)
    except GPUUnavailable as failure:
        sys.exit(str(failure))
    chosen = options.parts or list(PARTS)
    logs = options.logs or Path(tempfile.mkdtemp(prefix="dmlrt-gpu-"))
    logs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        passed = list(
            pool.map(lambda name: run_part(name, logs), [n for n in chosen if n in CHECKS])
        )
    passed += [run_part(name, logs) for name in chosen if name in BENCHMARKS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
