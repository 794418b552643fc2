import importlib
import pkgutil

import numpy as np
import pytest

import dmlrt.gpu
import dmlrt.instructions.gpu
from dmlrt.gpu import GPUContext
from dmlrt.gpu.array import BFLOAT16
from dmlrt.gpu.cellwise import ALIGNED, NUMBER, STRIDED, cell_kernel
from dmlrt.gpu.copying import converted
from dmlrt.gpu.errors import LibraryError
from dmlrt.gpu.kernels import C_TYPES, Kernel, cached_binary
from dmlrt.gpu.nvidia.hopper import HOPPER_SOURCE
from dmlrt.instructions.cell_functions import CELL_FUNCTIONS
from dmlrt.instructions.registry import import_all_builtins

TURING, HOPPER = (7, 5), (9, 0)


def declared_kernels():
    names = {}
    for package in dmlrt.gpu, dmlrt.instructions.gpu:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, Kernel):
                    names[value] = f"{module.name}.{name}"
    return [pytest.param(kernel, id=name) for kernel, name in names.items()]


@pytest.mark.parametrize("kernel", declared_kernels())
def test_nvrtc_compiles_each_kernel(nvrtc, kernel):
    oldest = HOPPER if HOPPER_SOURCE in kernel.source else TURING
    for dtype, capability in zip(C_TYPES, (HOPPER, oldest), strict=True):
        assert kernel.formats(dtype)
        assert kernel.name.encode() in nvrtc.compile(kernel.text(dtype, {}), capability)


@pytest.mark.parametrize("dtype", C_TYPES)
def test_nvrtc_compiles_each_cell_function(nvrtc, dtype):
    import_all_builtins()
    total = " + ".join(f"real({function.cuda})" for function in CELL_FUNCTIONS.values())
    assert nvrtc.compile(cell_kernel(total, ALIGNED + STRIDED + NUMBER).text(dtype, {}), HOPPER)


@pytest.mark.parametrize("narrow", [np.dtype("f2"), BFLOAT16], ids=["half", "bf16"])
def test_nvrtc_compiles_the_conversions(nvrtc, fake, monkeypatch, tmp_path, narrow):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with GPUContext(precision="single") as gpu:
        compile_for_host = gpu.compiler.compile
        gpu.compiler.compile = lambda *given: nvrtc.compile(*given) and compile_for_host(*given)
        there_and_back = converted(gpu, converted(gpu, gpu.upload([[1.5]]), narrow), gpu.dtype)
        assert there_and_back.to_host() == 1.5
    assert fake.calls["nvrtcCompileProgram"] == 2


def test_nvrtc_knows_the_cards_that_it_compiles_for(nvrtc):
    assert {TURING, HOPPER} < set(nvrtc.capabilities())


def test_a_faulty_kernel_gives_the_compilers_words(nvrtc):
    with pytest.raises(LibraryError, match='"missing" is undefined'):
        nvrtc.compile(cell_kernel("missing", ALIGNED).text(np.dtype("f8"), {}), HOPPER)


def test_the_cache_is_read_and_damage_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached_binary("key", lambda: b"first") == b"first"
    assert cached_binary("key", lambda: b"second") == b"first"
    (stored,) = (path for path in tmp_path.rglob("*") if path.is_file())
    stored.write_bytes(stored.read_bytes()[:-1])
    assert cached_binary("key", lambda: b"third") == b"third"
    assert cached_binary("key", lambda: b"fourth") == b"third"


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cached_binary("key", lambda: b"made") == b"made"
