"""`dmlrt info`: what this installation can use, and what it lacks."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata

from dmlrt.gpu import GPUContext, GPUError
from dmlrt.gpu.extras import install_advice
from dmlrt.gpu.nvidia.driver import capability_text
from dmlrt.gpu.sizes import bytes_text
from dmlrt.instructions.blas_threads import usable_cores
from dmlrt.instructions.native.toolchain import why_unavailable
from dmlrt.runtime.library import find_library

from .version import __version__


def show_info(selftest: bool) -> int:
    """The status is 1 only if a self-test was asked for and did not pass."""
    _show(_host_facts())
    try:
        with GPUContext() as gpu:
            _show(_gpu_facts(gpu))
    except GPUError as failure:
        _show([("GPU", f"not usable: {failure}")])
        if selftest:
            print("the self-test needs a GPU")
        return int(selftest)
    if not selftest:
        return 0
    from .selftest import run_selftest

    return 0 if run_selftest() else 1


def _show(facts: Iterable[tuple[str, str]]) -> None:
    for name, fact in facts:
        print(f"{name:<18}{fact}")


def _host_facts() -> Iterator[tuple[str, str]]:
    yield "dmlrt", __version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "cores", str(usable_cores())
    for package in ("NumPy", "SciPy", "lark"):
        yield package, metadata.version(package)
    if fault := why_unavailable():
        yield "llvmlite", f"not usable, so CPU kernels are not compiled: {fault}"
    else:
        yield "llvmlite", metadata.version("llvmlite")
    library = find_library(None)
    if library is None:
        yield "Apache's library", f"not found; {install_advice('apache')}"
    else:
        yield "Apache's library", f"{library}{'' if library.exists() else ' (which is missing)'}"


def _gpu_facts(gpu: GPUContext) -> Iterator[tuple[str, str]]:
    driver = gpu.driver
    free, total = map(bytes_text, driver.memory_info())
    capability = capability_text(driver.capability)
    yield "GPU", f"{driver.card_name}, compute capability {capability}, {free} free of {total}"
    yield "driver", f"for CUDA {driver.version_text}"
    yield "NVRTC", gpu.compiler_version
    yield "cuBLAS", _or_why_not(lambda: gpu.cublas.version_text)
    yield "cuDNN", _or_why_not(lambda: gpu.cudnn.version_text)
    yield "CuPy", _or_why_not(lambda: gpu.arrays.module.__version__)


def _or_why_not(version: Callable[[], str]) -> str:
    try:
        return version()
    except GPUError as failure:
        return f"not usable: {failure}"
