import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest

from dmlrt.gpu import GPUContext, GPUError, GPUSettings, GPUUnavailable
from dmlrt.gpu.cellwise import map_cells
from dmlrt.gpu.errors import LibraryError, NotSupported, OutOfDeviceMemory, UseAfterFree
from dmlrt.gpu.plans import MOST_PLANS
from dmlrt.gpu.products import matmul


def test_importing_touches_no_cuda():
    code = (
        "import sys, dmlrt.gpu; dmlrt.gpu.GPUContext; "
        "assert not {'cupy', 'cuda'} & set(sys.modules); "
        "assert sys.platform != 'linux' or 'libcuda' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_failure_of_any_call_is_typed_and_leaks_nothing(fake):
    def work():
        with GPUContext() as gpu, gpu.scope(), gpu.cudnn.tensor((1, 2, 2), gpu.dtype):
            square = gpu.upload(np.eye(2))
            gpu.driver.milliseconds(lambda: map_cells(gpu, "a + b", [square, 1.0]))
            matmul(gpu, square, square).to_host()

    work()  # fills the cache of kernels, so that each round makes the same calls
    for number in itertools.count(1):
        fake.fail_call(number)
        try:
            work()
        except GPUError:
            assert fake.failed
        else:
            assert not fake.failed
            break
        assert not fake.alive(), fake.failed
    assert number > 25


def test_closing_a_card_that_has_failed_does_not_hide_the_first_error(fake, monkeypatch):
    def refuse():
        raise LibraryError("cuStreamSynchronize", 702, "the launch timed out")

    with pytest.raises(LibraryError, match="cuMemsetD8Async"), GPUContext() as gpu, gpu.scope():
        cell = gpu.empty((1,))
        monkeypatch.setattr(gpu.driver, "synchronize", refuse)
        fake.fail_call(1)
        gpu.zero(cell)
    assert gpu.closed


@pytest.mark.parametrize(
    ("status", "error"), [(2001, LibraryError), (3007, NotSupported), (4004, OutOfDeviceMemory)]
)
def test_cudnn_statuses_become_their_exceptions(fake, status, error):
    with GPUContext() as gpu:
        cudnn = gpu.cudnn
        fake.fail_call(2, status)
        with pytest.raises(error, match="cudnnSetTensorNdDescriptor"):
            cudnn.tensor((1, 2, 3), gpu.dtype)


@pytest.mark.parametrize("shape", [(2, 2, 1, 2**30), (0, 1, 1)])
def test_tensors_that_cudnn_mishandles_never_reach_it(fake, shape):
    with GPUContext() as gpu, pytest.raises(GPUError, match="elements"):
        gpu.cudnn.tensor(shape, gpu.dtype)
    assert not fake.calls["cudnnSetTensorNdDescriptor"]


def test_a_missing_card_is_named(any_gpu):
    with pytest.raises(GPUUnavailable, match="no GPU 99"):
        GPUContext(GPUSettings(index=99))


@pytest.mark.parametrize(
    "bad",
    [
        {"free": "soon"},
        {"free": {"matrices": "eager"}},
        {"eviction": "fifo"},
        {"memory_limit": 1.5},
        {"memory_limit": 0},
        {"memory_limit": "8GiB"},
        {"cache_limit": -1},
        {"eager_above": 0.5},
        {"index": None},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        GPUSettings(**bad)


def test_a_precision_in_the_place_of_the_settings_is_refused():
    with pytest.raises(TypeError, match="must be a GPUSettings, but is 'single'"):
        GPUContext("single")


def test_closing_twice_is_fine_and_use_afterwards_is_not(gpu):
    descriptor = gpu.plans.get("tensor", lambda: gpu.cudnn.tensor((1, 1, 1), gpu.dtype))
    gpu.close()
    gpu.close()
    for use in lambda: gpu.cudnn, lambda: descriptor.address, gpu.synchronize, gpu.__enter__:
        with pytest.raises(UseAfterFree):
            use()


def test_the_plan_cache_is_bounded_and_keeps_what_is_used(fake):
    with GPUContext() as gpu:
        first = gpu.plans.get(0, lambda: gpu.cudnn.descriptor("Tensor"))
        for key in range(1, 2 * MOST_PLANS):
            gpu.plans.get(key, lambda: gpu.cudnn.descriptor("Tensor"))
            assert gpu.plans.get(0, None) is first
        assert fake.alive()["TensorDescriptor"] == MOST_PLANS


def test_another_thread_may_take_a_turn(gpu):
    results = []

    def work():
        with gpu.scope():
            results.append(map_cells(gpu, "a + b", [gpu.upload([[1.0]]), 2.0]).to_host().item())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert results == [3]
