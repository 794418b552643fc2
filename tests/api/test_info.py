import numpy as np
import pytest

from dmlrt import selftest
from dmlrt.cli import main
from dmlrt.gpu import GPUUnavailable
from dmlrt.gpu.nvidia.library import INSTALL_HELP
from dmlrt.runtime.placement.calls import GpuCall

CHECKS = selftest.all_checks()
NEED_FINITE_INPUTS = ("svd", "qr")


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.title)
def test_each_gpu_kernel_runs_and_agrees_with_the_cpu(any_gpu, monkeypatch, check):
    ran, call = [], GpuCall.run

    def watched(self, *arguments):
        made = call(self, *arguments)
        if made is not NotImplemented:
            ran.append(self._record)
        return made

    monkeypatch.setattr(GpuCall, "run", watched)
    monkeypatch.setattr("dmlrt.instructions.gpu.fused.target.GpuTarget.kernel", lambda *_: None)
    with selftest.forced_gpu("double") as gpu:
        assert selftest.what_is_wrong(check, gpu, "double") is None
    assert check.record in ran if check.record else ran


@pytest.mark.parametrize("check", [c for c in CHECKS if c.record], ids=lambda check: check.title)
def test_each_gpu_kernel_agrees_on_awkward_inputs_in_single(any_gpu, monkeypatch, check):
    inputs = {name: np.asfortranarray(X) for name, X in selftest.example_matrices().items()}
    if check.record.name not in NEED_FINITE_INPUTS:
        inputs["X"][[2, 7, 9, 10], [1, 3, 3, 1]] = np.nan, np.inf, -np.inf, -0.0
        inputs["Y"][[2, 5], [2, 3]] = np.inf, np.nan
        inputs["x"][11] = np.nan
    monkeypatch.setattr(selftest, "example_matrices", lambda: inputs)
    with selftest.forced_gpu("single") as gpu:
        assert selftest.what_is_wrong(check, gpu, "single") is None


@pytest.mark.gpu
def test_the_selftest_passes(real_gpu, capsys):
    assert main(["info", "--selftest"]) == 0, capsys.readouterr().out


def test_info_names_the_card_and_each_library(any_gpu, capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    assert all(word in out for word in ("compute capability", "cuDNN             9.", "NumPy"))
    assert "not usable" not in out


def test_info_says_what_to_install(fake, monkeypatch, capsys):
    function = fake.function

    def without_cudnn(library, prototype):
        if library == "cudnn":
            raise GPUUnavailable("cuDNN was not found", INSTALL_HELP)
        return function(library, prototype)

    monkeypatch.setattr(fake, "function", without_cudnn)
    assert main(["info"]) == 0
    assert "cuDNN was not found; install the extra `gpu`: " in capsys.readouterr().out


def test_a_selftest_without_a_gpu_fails(fake, capsys):
    fake.fail_call(1)
    assert main(["info", "--selftest"]) == 1
    assert "finds no usable GPU" in capsys.readouterr().out


def test_the_selftest_finds_a_wrong_kernel(fake, monkeypatch, capsys):
    checks = [check for check in CHECKS if check.title in ("X + Y", "X - Y")]
    monkeypatch.setattr(selftest, "all_checks", lambda: checks)
    monkeypatch.setattr(checks[1].record, "gpu_kernel", checks[0].record.gpu_kernel)
    assert main(["info", "--selftest"]) == 1
    out, err = capsys.readouterr()
    assert "FAILED in double precision: X - Y" in out and "2 of 4 checks passed" in out
    assert err.endswith("#] 4/4\n")
