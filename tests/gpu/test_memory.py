import gc

import numpy as np
import pytest

from dmlrt.gpu import GPUContext, GPUSettings, OutOfDeviceMemory
from dmlrt.gpu.blocks import rounded
from dmlrt.gpu.errors import UseAfterFree

KIB = 1024


def open_gpu(**settings):
    return GPUContext(GPUSettings(**settings))


def matrix(gpu, kibibytes, value=0.0):
    gpu.memory.next_operation()
    return gpu.upload(np.full((kibibytes, 128), value))


def test_lazy_free_reuses_and_trim_gives_back(fake):
    with open_gpu() as gpu:
        address = matrix(gpu, 4).address
        assert matrix(gpu, 4).address == address
        figures = gpu.memory_figures()
        assert (figures.allocations, figures.reuses, figures.lazy_frees) == (1, 1, 2)
        assert (figures.live, figures.kept, fake.used) == (0, 4 * KIB, 4 * KIB)
        gpu.trim()
        assert fake.used == 0


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"free": "eager"}, 0),
        ({"free": {"workspace": "eager"}}, 1 + 4),
        ({"free": {"matrix": "eager", "reserve": "eager"}}, 2),
        ({"eager_above": 2 * KIB}, 1 + 2),
        ({"cache_limit": 6 * KIB}, 2 + 4),
    ],
)
def test_the_settings_decide_what_is_kept(fake, settings, kept):
    with open_gpu(**settings) as gpu:
        for size, kind in (1, "matrix"), (2, "workspace"), (4, "reserve"):
            gpu.allocate(size * KIB, kind).free()
        assert fake.used == gpu.memory_figures().kept == kept * KIB


@pytest.mark.parametrize("free", ["lazy", "eager"])
def test_double_free_and_use_after_free_raise(fake, free):
    with open_gpu(free=free) as gpu:
        array = matrix(gpu, 1)
        view = array.T
        array.to_host(keep=True)
        array.free()
        successor = matrix(gpu, 1, 7.0)
        for misuse in array.free, view.free, array.to_host, array.written, lambda: view.address:
            with pytest.raises(UseAfterFree):
                misuse()
        assert successor.to_host().min() == 7
    with pytest.raises(UseAfterFree):
        successor.to_host()
    with pytest.raises(UseAfterFree):
        gpu.empty((1, 1))


def test_a_view_keeps_its_memory(fake):
    with open_gpu(free="eager") as gpu:
        view = matrix(gpu, 2, 3.0).T.T
        gc.collect()
        assert gpu.memory_figures().live == 2 * KIB
        assert view.to_host().min() == 3


def test_a_small_array_never_takes_a_large_block(fake):
    assert all(n <= rounded(n) <= max(n + 511, n * 1.125) for n in range(1, 2**26, 9973))
    with open_gpu(memory_limit=65 * KIB) as gpu:
        matrix(gpu, 64)
        small = matrix(gpu, 1)
        assert matrix(gpu, 64).block.address and small.block.address


def test_kept_blocks_go_before_the_card_is_called_full(fake):
    fake.capacity = 10 * KIB
    with open_gpu() as gpu:
        matrix(gpu, 4)
        other_program = fake.allocate(4 * KIB)
        assert matrix(gpu, 6, 1.0).to_host().all()
        fake.free(other_program)


def test_pressure_drops_kept_blocks_then_plans_then_matrices(fake):
    class Plan:
        def __init__(self):
            self.close = gpu.allocate(4 * KIB, "workspace").free

    with open_gpu(memory_limit=12 * KIB) as gpu:
        gpu.plans.get("plan", Plan)
        live = [matrix(gpu, 4, 5.0)]
        matrix(gpu, 2)
        steps = []
        for _ in range(3):
            live.append(matrix(gpu, 4))
            figures = gpu.memory_figures()
            steps.append((figures.kept, len(gpu.plans), figures.evictions))
        assert steps == [(0, 1, 0), (0, 0, 0), (0, 0, 1)]
        assert live[0].to_host().min() == 5


@pytest.mark.parametrize(
    ("policy", "victim"), [("lru", "old"), ("mru", "new"), ("lfu", "rare"), ("min_evict", "fit")]
)
def test_each_policy_has_its_victim(fake, policy, victim):
    with open_gpu(memory_limit=19 * KIB, eviction=policy) as gpu:
        arrays = {}
        for name, size, uses in ("old", 5, 3), ("rare", 5, 0), ("fit", 3, 2), ("new", 6, 2):
            arrays[name] = matrix(gpu, size)
            for _ in range(uses):
                arrays[name].to_host()
        matrix(gpu, 2)
        assert [name for name, array in arrays.items() if not array.block.address] == [victim]


def test_pinned_operands_stay_and_the_error_adds_up(fake):
    with open_gpu(memory_limit=10 * KIB) as gpu:
        idle, operand = matrix(gpu, 2, 1.0), matrix(gpu, 6, 2.0)
        expected = "6.0 KiB requested, with 6.0 KiB live, 0 B kept and 6.0 KiB pinned.* 10.0 KiB"
        with pytest.raises(OutOfDeviceMemory, match=expected):
            gpu.empty((6, 128))
        assert matrix(gpu, 6).size
        assert (idle.to_host().min(), operand.to_host().min()) == (1, 2)


def test_kept_blocks_go_before_a_library_is_refused_memory(fake):
    with open_gpu() as gpu:
        matrix(gpu, 4)
        fake.fail_call(1, status=3)
        assert gpu.cublas.version_text
        assert (fake.failed, fake.used) == ("cublasCreate_v2", 0)


def test_a_share_of_the_card_is_a_limit(fake):
    with open_gpu(memory_limit=0.25) as gpu:
        assert gpu.memory_figures().limit == fake.capacity // 4


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_error_releases_what_its_traceback_holds(fake, error):
    def work():
        held = [matrix(gpu, 1), gpu.allocate(KIB, "workspace"), gpu.allocate(KIB, "reserve")]
        raise error(held)

    with open_gpu() as gpu:
        earlier = matrix(gpu, 2)
        with pytest.raises(error), gpu.scope():
            work()
        assert fake.used == earlier.nbytes


def test_eager_free_returns_every_block(any_gpu):
    with open_gpu(free="eager") as gpu:
        for size in range(1, 50):
            matrix(gpu, 100 * size)
        figures = gpu.memory_figures()
        assert figures.live == figures.kept == 0
        assert figures.eager_frees == figures.allocations == 49
