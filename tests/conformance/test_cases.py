import pytest

from dmlrt.cli import main
from dmlrt.runtime.library import find_library
from support.cases import DATA, all_cases, lines_agree
from support.replay import replay_at_once

CASES = all_cases()


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(case, *more_words):
        if case.needs_data and not DATA.is_dir():
            pytest.skip("needs the public data sets; DMLRT_TEST_DATA names their folder")
        if case.directive("apache-library") and find_library(None) is None:
            pytest.skip("needs Apache's library: the extra apache, or DMLRT_LIBRARY")
        case.prepare_folder(tmp_path)
        monkeypatch.chdir(tmp_path)
        status = main([*more_words, *case.words])
        case.verify(status, *capsys.readouterr())

    return run


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(check, case):
    check(case)


# The workloads are sized for the optimiser: without it, als alone forms every masked product whole.
@pytest.mark.parametrize("case", [case for case in CASES if case.area != "workloads"], ids=str)
def test_case_on_the_reference_path(check, case):
    check(case, "--set", "optimize=false", "--set", "threads=1")


@pytest.mark.parametrize(
    ("want", "got", "agree"),
    [
        ("8", "8.0", False),
        ("1.0E10", "10000000000.0", False),
        ("x 0.123", "x 0.124", True),
        ("x 0.123", "x 0.125", False),
        ("x 0.5", "y 0.5", False),
        ("0.000", "-0.000", True),
    ],
)
def test_the_comparison_tells_results_apart(want, got, agree):
    assert lines_agree(want, got, 1e-9) is agree


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_on_the_gpu(check, real_gpu, case):
    check(case, "-gpu", "force", "--set", "gpu.graphs=false")


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_on_the_gpu_with_graphs(check, real_gpu, monkeypatch, case):
    replay_at_once(monkeypatch)
    check(case, "-gpu", "force")


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in CASES if "lstm" in case.path.stem], ids=str)
def test_case_on_the_gpu_under_eager_free(check, real_gpu, case):
    check(case, "-gpu", "force", "--set", "gpu.free=eager")


COMPUTING_AREAS = ("autodiff", "dnn", "language", "matrix", "operators", "random", "recurrent")


@pytest.mark.parametrize("case", [case for case in CASES if case.area in COMPUTING_AREAS], ids=str)
def test_case_on_the_fake_gpu(check, fake, monkeypatch, case):
    replay_at_once(monkeypatch)
    check(case, "-gpu", "force")
